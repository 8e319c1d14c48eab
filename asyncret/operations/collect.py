"""The operations `plan`, `explain`, `collect` and `delete` on an open target."""

from dataclasses import replace

import anyio

from asyncret.collector.explanation import Explanation
from asyncret.collector.kill_switch import destructive_enabled, require_destructive
from asyncret.collector.metric_warnings import iter_best_checkpoint_warnings
from asyncret.collector.run_executor import Confirmation
from asyncret.collector.run_ids import validate_run_id
from asyncret.collector.shard_ids import reject_shard_run_id
from asyncret.coordination.control_versions import purge_control_versions
from asyncret.core.report import Report
from asyncret.operations.audit.log_retention import apply_log_retention
from asyncret.operations.collector_factory import create_planner, create_run_executor
from asyncret.operations.context import TargetContext
from asyncret.operations.distributed.dispatch import dispatch_plan
from asyncret.operations.notifications.run_notifications import RunNotifications
from asyncret.operations.resume import RunSequence
from asyncret.operations.user_keys import resolve_key
from asyncret.sources.bucket.guard import select_guard


async def plan_target(context: TargetContext, *, details: bool, time_offset_seconds: float) -> Report:
    """Report what a run would delete after `time_offset_seconds`. Writes nothing."""
    planner = await create_planner(context)
    report = await dispatch_plan(context, planner, details=details, time_offset_seconds=time_offset_seconds)
    report.typed_warnings += iter_best_checkpoint_warnings(report.checkpoints, planner.policies)
    return report


async def explain_object(context: TargetContext, key: str) -> Explanation:
    planner = await create_planner(context)
    return await planner.explain(resolve_key(context, key))


async def collect_target(
    context: TargetContext,
    run_id: str | None = None,
    *,
    resume: bool = False,
    details: bool = False,
    stop: anyio.Event | None = None,
    confirm: Confirmation | None = None,
) -> Report:
    """Start or resume the run `run_id`, and then bound the control directory. See `Store.collect`."""
    if run_id is not None:
        reject_shard_run_id(validate_run_id(run_id))
    notifications = await RunNotifications.create(context)
    try:
        return await _collect_and_notify(
            context, run_id, notifications, resume=resume, details=details, stop=stop, confirm=confirm
        )
    except Exception as error:
        await notifications.handle_error(error, run_id)
        raise


async def _collect_and_notify(
    context: TargetContext,
    run_id: str | None,
    notifications: RunNotifications,
    *,
    resume: bool,
    details: bool,
    stop: anyio.Event | None,
    confirm: Confirmation | None,
) -> Report:
    executor, index = await create_run_executor(context)
    if confirm and context.options.scheduler and executor.destructive:
        # Shards select their guard only when they delete, and a refusal must precede the confirmation.
        await select_guard(
            context.bucket_target, index.control, allow_recheck=context.settings.guard == "recheck"
        )
    executor = replace(executor, confirm=confirm)
    runs = RunSequence(context, executor, index, details=details, stop=stop or anyio.Event())
    report = await runs.execute(run_id, resume=resume)
    if warnings := await notifications.handle_report(report, index.control):
        report.typed_warnings += warnings
        if not (report.already_finished or report.declined):
            await index.record_end(report, executor.planner.digest.value)
    if not report.destructive:
        report.typed_warnings += iter_best_checkpoint_warnings(report.checkpoints, executor.planner.policies)
    await apply_log_retention(context, index, report)
    if report.destructive and not (report.interrupted or report.already_finished or report.declined):
        await purge_control_versions(index.control)
    return report


async def delete_object(context: TargetContext, key: str) -> Report:
    """Delete one eligible object or checkpoint. Raises `RetentionRefused` for any other."""
    object_id = resolve_key(context, key)
    require_destructive(destructive_enabled(context.options.destructive))
    executor, _ = await create_run_executor(context)
    return await executor.delete(object_id)
