"""`Store`, the public facade. Each method documents one operation and delegates to it."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any, Literal, Never, NoReturn

import anyio

from asyncret.artifacts.checkpoints.reader import RestoredCheckpoint, restore_checkpoint
from asyncret.artifacts.checkpoints.writer import CheckpointWriter, write_checkpoint
from asyncret.artifacts.file_history.store import DEFAULT_KEEP, History
from asyncret.artifacts.named_data.store import NamedData
from asyncret.artifacts.read_back import query_target, summarize_target
from asyncret.collector.explanation import Explanation
from asyncret.coordination.consistency import set_consistency_assumed
from asyncret.coordination.control_creation import create_control_directory
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS, HoldManager
from asyncret.coordination.hold_records import Hold
from asyncret.coordination.lease import Lease
from asyncret.coordination.pinned_write import PIN_TTL_SECONDS
from asyncret.core.model import Checkpoint
from asyncret.core.quantities import Duration, parse_duration_argument
from asyncret.core.report import Report
from asyncret.operations.audit.log_events import Log
from asyncret.operations.audit.run_report import RunReport, read_run_report
from asyncret.operations.audit.summary import Summary
from asyncret.operations.audit.timeline import read_log
from asyncret.operations.collect import collect_target, delete_object, explain_object, plan_target
from asyncret.operations.context import TargetContext
from asyncret.operations.diagnostics.checks import Checks
from asyncret.operations.diagnostics.damaged_records import RepairReport, repair_control
from asyncret.operations.diagnostics.doctor import Doctor
from asyncret.operations.diagnostics.verify import verify_target
from asyncret.operations.discovery.tasks import Task, TaskManager
from asyncret.operations.holds import add_hold, commit_objects, lease_keys, parse_hold_label
from asyncret.operations.initialize import InitResult, initialize_target
from asyncret.operations.inspection.comparison import compare_configurations
from asyncret.operations.inspection.comparison_report import Comparison
from asyncret.operations.inspection.latest import find_latest
from asyncret.operations.inspection.usage import measure_usage
from asyncret.operations.inspection.usage_report import UsageReport
from asyncret.operations.past_runs import abandon_run
from asyncret.operations.periodic import collect_periodically
from asyncret.operations.query.result import QueryResult
from asyncret.operations.undo.command import undo_run
from asyncret.operations.undo.hold import DEFAULT_HOLD_FOR
from asyncret.operations.undo.report import UndoReport
from asyncret.operations.user_keys import relativize_location
from asyncret.sources.scopes.job_registry import RunLookup

DEFAULT_LEASE_TTL = "2m"


class Store:
    """An open target, as `asyncret.open` yields it. It can do everything that the command line does.

    A key is relative to the target, or is the full URL or path of something in it. A duration is a number of
    seconds, or a string such as `"30d"`.

    Besides the errors that each method lists, any may raise `StoreError` or `JournalError` if a request
    fails, and `InvalidInput` for an invalid argument. An inventory document supports only `plan`,
    `explain`, `query`, `collect`, `delete`, `log`, `summary`, `report`, `abandon_run`, `verify` and
    `repair_control`.

    Attributes:
        context: The resolved target and settings, for asyncret's own modules. Not a stable interface.
    """

    def __init__(self, context: TargetContext) -> None:
        self.context = context

    @property
    def target(self) -> str:
        """The target's URL or path."""
        return self.context.target

    # Inspecting

    async def latest(self, *, task: str | None = None) -> str | None:
        """Return the URL or path of the checkpoint to resume from, or None. Writes nothing to the target.

        The target is the training run's directory, and no policy is needed. The result is what the
        framework's resume pointer names, or else the newest save that is finished and has full content.
        For a native task it is the manifest. Skipped saves are logged as warnings on `asyncret.latest`.

        Args:
            task: The training run, if the target contains several: its directory, or a unique suffix of it.

        Raises:
            InvalidInput: The target contains several training runs, and `task` does not name one.
            RetentionRefused: A native manifest is unreadable.
        """
        return await find_latest(self.context, task)

    async def usage(self, *, depth: int = 1, price: float | None = None) -> UsageReport:
        """Report bytes and monthly cost by prefix, from one listing. Needs no policy, and writes nothing.

        A listing shows neither old versions nor the optimizer state that is inside weight files or shards.

        Args:
            depth: The number of directory levels to group by. A checkpoint is never split between groups.
            price: The price of 10^9 bytes for one month, in any currency. Defaults to 0.023.
        """
        return await measure_usage(self.context, depth=depth, price=price)

    async def compare(
        self, other_config: str | os.PathLike[str] | Mapping[str, Any], *, at: Duration | None = None
    ) -> Comparison:
        """Report what only this configuration, or only another, would delete. Writes nothing to the target.

        Both are decided for the same listing and the same instant.

        Args:
            other_config: A TOML file, or a mapping of the same shape.
            at: Evaluate as if this much time had passed.

        Raises:
            InvalidInput: A configuration is invalid, has no policy, or is for another target.
            RetentionRefused: The target cannot be evaluated safely, such as with an unreadable manifest.
        """
        time_offset_seconds = 0.0 if at is None else parse_duration_argument("at", at)
        return await compare_configurations(
            self.context, other_config, time_offset_seconds=time_offset_seconds
        )

    async def query(
        self,
        condition: str = "true",
        *,
        select: str | Sequence[str] | None = None,
        limit: int | None = None,
        data: bool = False,
        history: bool = False,
        on_batch: Callable[[dict[str, list[Any]]], None] | None = None,
    ) -> QueryResult:
        """List the objects or the named data that match an expression. Writes nothing to the target.

        Args:
            condition: A CEL predicate, such as `reason == "eligible" && size > 1e9`.
            select: The columns: variables or expressions. Defaults to those of `asyncret query`.
            limit: Stop after this many rows.
            data: Query the latest versions of named data, which needs no policy.
            history: Query every version of named data.
            on_batch: Gets the rows as they are found, as a list of values for each column. The result then
                has no rows, so that memory stays bounded.

        Raises:
            InvalidInput: An expression is invalid, or objects are queried with no layout or no policy.
        """
        return await query_target(
            self.context, condition, select=select, limit=limit, data=data, history=history, on_batch=on_batch
        )

    # Planning and collecting

    async def plan(self, *, details: bool = False, at: Duration | None = None) -> Report:
        """Report what a run would delete. Writes nothing to the target.

        Args:
            details: Include the decision for each key in the report.
            at: Evaluate as if this much time had passed.

        Raises:
            InvalidInput: No layout or no policy is configured.
            RetentionRefused: The target cannot be evaluated safely, such as with an unreadable manifest.
        """
        time_offset_seconds = 0.0 if at is None else parse_duration_argument("at", at)
        return await plan_target(self.context, details=details, time_offset_seconds=time_offset_seconds)

    async def explain(self, key: str) -> Explanation:
        """Explain why an object is kept or eligible, and when that changes. Writes nothing to the target.

        Args:
            key: An object, or a framework's checkpoint.

        Raises:
            InvalidInput: The target has no such key, or `key` is a prefix with mixed verdicts.
        """
        return await explain_object(self.context, key)

    async def collect(
        self,
        run_id: str | None = None,
        *,
        resume: bool = False,
        details: bool = False,
        stop: anyio.Event | None = None,
        confirm: Callable[[Report], Awaitable[bool]] | None = None,
    ) -> Report:
        """Journal a plan and execute it. Failed deletes are not raised: see `Report.needs_resume`.

        Args:
            run_id: The run to start, or to resume if it exists. Defaults to a new id.
            resume: First finish the target's unfinished runs.
            details: Include the decision and the outcome for each key in the report.
            stop: When set, the run ends as soon as its open waves have closed.
            confirm: An async function that gets the report of a new plan, if that deletes anything. Unless it
                returns True, nothing is deleted, no run is left to resume, and `Report.declined` is set.

        Raises:
            InvalidInput: `run_id` is malformed, or no layout or no policy is configured.
            RetentionRefused: The run would be unsafe: for example, the plan exceeds `max_delete`, the store
                supports no guard, or the configuration has changed since `run_id` was planned.
        """
        return await collect_target(
            self.context, run_id, resume=resume, details=details, stop=stop, confirm=confirm
        )

    def collect_every(self, interval: Duration) -> Callable[[], Coroutine[Any, Any, NoReturn]]:
        """Return a function for `start_soon` that collects periodically until it is cancelled.

        Args:
            interval: The period. Of all the replicas that call this, one collects in each.

        Raises:
            InvalidInput: `interval` or the configuration is invalid. The returned function only logs errors.
        """
        interval_seconds = parse_duration_argument("interval", interval)
        self.context.settings.require_policies()
        return partial(collect_periodically, self.context, interval_seconds)

    async def delete(self, key: str) -> Report:
        """Delete one eligible object, as a run of its own.

        Args:
            key: An object, or a framework's checkpoint.

        Raises:
            RetentionRefused: `key` is not eligible, or deleting is disabled.
        """
        return await delete_object(self.context, key)

    # Past runs

    async def log(
        self, *, since: Duration | None = None, key: str | None = None, by: str | None = None
    ) -> Log:
        """List who deleted or held what, when, and under which policy. Writes nothing.

        Args:
            since: Only this far back.
            key: Only the events of this object, checkpoint or prefix.
            by: Only those of this `user`, `user@host` or `@host`, or of one process, as in `LogEvent.by`.
        """
        return await read_log(self.context, since=since, key=key, by=by)

    async def summary(self, *, since: Duration | None = None, limit: int | None = 10) -> Summary:
        """Total the past runs and holds, and the named data that is stored now. Writes nothing.

        Args:
            since: Only this far back. Unfinished runs are always included.
            limit: The number of runs to list, or None for all. It changes no total.
        """
        return await summarize_target(self.context, since=since, limit=limit)

    async def report(self, run_id: str | None = None) -> RunReport:
        """Return the report of a past run. Writes nothing.

        Args:
            run_id: Defaults to the newest run that planned a delete in the target or had one waiting for its
                grace period, and if there is none, to the newest run.

        Raises:
            NotFound: There is no such run, or no run at all.
            RetentionRefused: The run has expired, or its summary or report is unreadable.
        """
        return await read_run_report(self.context, run_id)

    async def abandon_run(self, run_id: str) -> Report:
        """End an unfinished run or a dry run. Its pending objects are kept.

        Args:
            run_id: A run of this target.

        Raises:
            InvalidInput: The journal has no such run.
            RetentionRefused: The run uses another journal, has expired, or is being resumed.
        """
        return await abandon_run(self.context, run_id)

    async def undo(
        self,
        run_id: str,
        *,
        key: str | Iterable[str] | None = None,
        details: bool = False,
        wait: float | None = None,
        hold_for: Duration = DEFAULT_HOLD_FOR,
    ) -> UndoReport:
        """Restore what a run deleted, from old versions or from its archive.

        An unfinished run is stopped and, unless `key` is given, abandoned.

        Args:
            run_id: A run of this target.
            key: Restore only this checkpoint, object or prefix, or these. A file selects its checkpoint.
            details: Include the result for each key in the report.
            wait: Seconds to wait for the run's open waves; by default, until their deadline. The checkpoints
                of a wave that is still open are not restored: repeat the call after `repeat_after`.
            hold_for: How long the restored objects are held.

        Raises:
            InvalidInput: The journal has no such run, or the run did not plan `key`.
            RetentionRefused: There are neither versions nor an archive, or the run uses another journal or
                has expired.
            HoldPending: Another run may be deleting objects that the undo needs.
        """
        return await undo_run(self.context, run_id, key=key, details=details, wait=wait, hold_for=hold_for)

    # Holds

    def hold(
        self,
        *keys: str,
        ttl: Duration = DEFAULT_LEASE_TTL,
        wait: float = HANDSHAKE_TIMEOUT_SECONDS,
        reason: str | None = None,
        owner: str | None = None,
    ) -> AbstractAsyncContextManager[Lease]:
        """Place a restore hold for the duration of an `async with` block, and keep renewing it.

        Args:
            *keys: Objects, checkpoints or prefixes.
            ttl: How long the hold outlasts its last renewal.
            wait: Seconds to wait for a wave that is deleting these keys.
            reason: Why the keys are held. `holds` and `explain` show it.
            owner: Whom to ask about the hold. Defaults to this user, host and process.

        Raises:
            RetentionRefused: A key does not exist, or its checkpoint is being deleted.
            HoldPending: An overlapping wave did not close within `wait`.
            HoldLost: The lease ended, and the block was cancelled.
        """
        return lease_keys(self.context, keys, ttl=ttl, wait=wait, label=parse_hold_label(reason, owner))

    async def add_hold(
        self,
        *keys: str,
        kind: Literal["restore", "evidence"],
        ttl: Duration | None = None,
        wait: float = HANDSHAKE_TIMEOUT_SECONDS,
        reason: str | None = None,
        owner: str | None = None,
    ) -> Hold:
        """Place a hold that outlives this process.

        Args:
            *keys: Objects, checkpoints or prefixes.
            kind: A restore hold is for reading a checkpoint, and an evidence hold for keeping any key.
            ttl: The hold's duration. By default a restore hold lasts 24 hours, and an evidence hold until
                it is released.
            wait: Seconds to wait for a wave that is deleting these keys.
            reason: Why the keys are held. `holds` and `explain` show it.
            owner: Whom to ask about the hold. Defaults to this user, host and process.

        Raises:
            RetentionRefused: A key does not exist, or its checkpoint is being deleted.
            HoldPending: An overlapping wave did not close within `wait`. An evidence hold stays recorded.
        """
        label = parse_hold_label(reason, owner)
        return await add_hold(self.context, keys, kind=kind, ttl=ttl, wait=wait, label=label)

    async def holds(self) -> list[Hold]:
        """List the holds on the target, oldest first.

        Raises:
            RetentionRefused: A hold's record is unreadable.
        """
        return await HoldManager(self.context.bucket_target).list_holds()

    async def renew_hold(
        self, hold_id: str, *, ttl: Duration | None = None, wait: float = HANDSHAKE_TIMEOUT_SECONDS
    ) -> Hold:
        """Renew a restore hold, or an evidence hold that has a `ttl`.

        Args:
            hold_id: The hold's `id`.
            ttl: Its new duration, from now. Defaults to its previous one.
            wait: Seconds to wait for a wave that is deleting its keys.

        Raises:
            InvalidInput: There is no such hold, or it lasts until it is released.
            HoldPending: An overlapping wave did not close within `wait`.
            HoldLost: The hold has ended, and cannot be granted again.
        """
        ttl_seconds = None if ttl is None else parse_duration_argument("ttl", ttl)
        return await HoldManager(self.context.bucket_target).renew_hold(hold_id, ttl_seconds, wait=wait)

    async def release_hold(self, hold_id: str) -> None:
        """Release a hold, even one whose record is damaged.

        Args:
            hold_id: The hold's `id`.

        Raises:
            InvalidInput: There is no such hold.
        """
        await HoldManager(self.context.bucket_target).release_hold(hold_id)

    # Checkpoints, file history and named data

    async def commit(
        self,
        task_id: str,
        objects: Mapping[str, bytes | None] | Iterable[str],
        *,
        corpus: str = "swarm",
        sequence: int | None = None,
        metrics: Mapping[str, float] | None = None,
        ttl: Duration = PIN_TTL_SECONDS,
        wait: float = HANDSHAKE_TIMEOUT_SECONDS,
    ) -> Checkpoint:
        """Commit a native checkpoint: pin its objects, upload the missing ones, and write its manifest.

        Args:
            task_id: The task that the checkpoint belongs to.
            objects: A mapping from keys to their content, or keys that already exist.
            corpus: The corpus of the manifest.
            sequence: The checkpoint's number. Defaults to the task's next.
            metrics: Values that `keep_best` can rank by.
            ttl: How long the pin outlasts its last renewal.
            wait: Seconds to wait for a wave that is deleting these objects.

        Raises:
            RetentionRefused: An object is missing or is stored with other bytes, or `sequence` is taken.
            HoldPending: An overlapping wave did not close within `wait`.
            HoldLost: The pin ended before the manifest was written.
        """
        return await commit_objects(
            self.context,
            task_id,
            objects,
            corpus=corpus,
            sequence=sequence,
            metrics=metrics,
            ttl=ttl,
            wait=wait,
        )

    def checkpoint(
        self,
        task_id: str,
        *,
        corpus: str = "swarm",
        metrics: Mapping[str, float] | None = None,
        repair: bool = False,
        ttl: Duration = PIN_TTL_SECONDS,
        wait: float = HANDSHAKE_TIMEOUT_SECONDS,
    ) -> AbstractAsyncContextManager[CheckpointWriter]:
        """Commit what an `async with` block writes as the task's next checkpoint, unless the block raises.

        Args:
            task_id: The task that the checkpoint belongs to.
            corpus: The corpus of the checkpoint.
            metrics: Values that `keep_best` can rank by.
            repair: Read back the files that are already stored, and upload the damaged ones again.
            ttl: How long the pin outlasts its last renewal.
            wait: Seconds to wait for a wave that is deleting the same content.

        Raises:
            HoldPending: An overlapping wave did not close within `wait`.
            HoldLost: The pin ended before the manifest was written.
        """
        return write_checkpoint(
            self.context.native_target,
            task_id,
            corpus=corpus,
            metrics=metrics or {},
            repair=repair,
            ttl=parse_duration_argument("ttl", ttl),
            wait=wait,
        )

    def restore(
        self,
        task_id: str,
        sequence: int | None = None,
        *,
        corpus: str = "swarm",
        ttl: Duration = DEFAULT_LEASE_TTL,
        wait: float = HANDSHAKE_TIMEOUT_SECONDS,
    ) -> AbstractAsyncContextManager[RestoredCheckpoint]:
        """Hold a native checkpoint for reading, for the duration of an `async with` block.

        Args:
            task_id: The task that the checkpoint belongs to.
            sequence: The checkpoint's number. Defaults to the latest complete one.
            corpus: The corpus of the checkpoint.
            ttl: How long the hold outlasts its last renewal.
            wait: Seconds to wait for a wave that is deleting the checkpoint.

        Raises:
            NotFound: There is no such checkpoint.
            HoldPending: An overlapping wave did not close within `wait`.
            HoldLost: The lease ended, and the block was cancelled.
        """
        return restore_checkpoint(
            self.context.native_target,
            task_id,
            sequence,
            corpus=corpus,
            ttl=parse_duration_argument("ttl", ttl),
            wait=wait,
        )

    def history(
        self, /, *, keep: int | Literal["unbounded"] = DEFAULT_KEEP, corpus: str = "swarm", **unknown: Never
    ) -> History:
        """Return the target's file histories, to be opened with `async with`.

        Args:
            keep: The number of newest boundaries to which each history is trimmed after a commit.
            corpus: The corpus that contains the histories.
            **unknown: Rejected, with an error that explains the valid options.

        Raises:
            InvalidInput: `keep` is malformed or out of range, or an option is unknown.
        """
        return History(self.context, keep=keep, corpus=corpus, **unknown)

    def data(
        self,
        /,
        *,
        lifetime: Duration | None = None,
        history: str | int | None = None,
        run_exists: RunLookup | None = None,
        registry: str | None = None,
        corpus: str = "swarm",
        **unknown: Never,
    ) -> NamedData:
        """Return the target's versioned, named items, to be opened with `async with`.

        Args:
            lifetime: The default lifetime of new items.
            history: The default policy for how many versions of a new item are kept.
            run_exists: Reports whether a job or workflow of the host still exists, for those lifetimes.
            registry: The name of the registry that `run_exists` consults.
            corpus: The corpus that contains the items.
            **unknown: Rejected, with an error that explains the valid options.

        Raises:
            InvalidInput: A policy is malformed or out of range, or an option is unknown.
        """
        return NamedData(
            self.context,
            lifetime=lifetime,
            history=history,
            run_exists=run_exists,
            registry=registry,
            corpus=corpus,
            **unknown,
        )

    # Tasks

    async def tasks(self) -> list[Task]:
        """List the target's tasks, with their states."""
        return await self._create_task_manager().list_tasks()

    async def finish_task(self, name: str) -> Task:
        """Mark a task as finished, so that its latest checkpoint can expire.

        Args:
            name: The task's prefix, or a suffix of it that no other task has.

        Raises:
            InvalidInput: `name` matches no task, or several.
            RetentionRefused: The task is still being written to.
        """
        return await self._create_task_manager().finish_task(relativize_location(self.context, name))

    async def reopen_task(self, name: str) -> Task:
        """Reverse `finish_task`.

        Args:
            name: The task's prefix, or a suffix of it that no other task has.

        Raises:
            InvalidInput: `name` matches no task, or several.
        """
        return await self._create_task_manager().reopen_task(relativize_location(self.context, name))

    def _create_task_manager(self) -> TaskManager:
        settings = self.context.settings
        return TaskManager(self.context.bucket_target, settings.rules, settings.policies)

    # Setup and diagnostics

    async def init(
        self,
        path: str | os.PathLike[str],
        *,
        enable_versioning: bool = False,
        guard: Literal["auto", "recheck"] | None = None,
        purge_after: Duration | None = None,
    ) -> InitResult:
        """Test the store's guard, detect the target's layouts, and write a conservative configuration.

        Args:
            path: The TOML file to create. If it exists, the other arguments only set the values that an
                earlier call wrote as comments.
            enable_versioning: Enable versioning on the whole bucket, which gives it an exact guard. Deletes
                and overwrites by all its users then keep old versions.
            guard: `"recheck"` writes that setting, which accepts the weaker guard if there is no exact one.
            purge_after: How long deleted checkpoints are kept as old versions. Defaults to 7 days if
                `enable_versioning` versions the bucket for the first time, and otherwise to no purging.

        Raises:
            InvalidInput: `path` exists or is inside a task, or versioning cannot be enabled for the target.
        """
        return await initialize_target(
            self.context,
            Path(path),
            enable_versioning=enable_versioning,
            guard=guard,
            purge_after=purge_after,
        )

    async def create_control(self) -> list[str]:
        """Give the target a control directory of its own, or adopt a copied one. Returns warnings.

        Raises:
            RetentionRefused: A hold or a run in an outer control directory covers the target.
        """
        target = self.context.bucket_target
        return [str(warning) for warning in await create_control_directory(target.bucket, target.prefix)]

    async def assume_consistent(self, *, clear: bool = False) -> str:
        """Record that all clients get consistent reads, where the server does not guarantee that.

        Returns the URL that the record applies to, which is all that the control directory governs.

        Args:
            clear: Remove the record instead.
        """
        control = await self.context.bucket_target.get_or_create_control_directory()
        await set_consistency_assumed(control, is_assumed=not clear)
        return control.governed_store.url

    async def repair_control(self, *, release_holds: bool = False) -> RepairReport:
        """Remove the control records that cannot be parsed.

        Args:
            release_holds: Also remove damaged holds, which otherwise block every run.
        """
        return await repair_control(self.context.base_location, release_holds=release_holds)

    async def verify(self) -> Checks:
        """Check that what manifests and holds name exists, and that journals are intact. Writes nothing."""
        return await verify_target(self.context)

    async def doctor(self) -> Checks:
        """Check the credentials, each permission, the guard, the clock and the bucket's settings."""
        return await Doctor(self.context.bucket_target, self.context.settings).run_checks()
