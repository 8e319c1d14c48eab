"""Collecting on an interval inside a host service. One replica claims each interval.

Claims only avoid duplicate work. Concurrent collectors are safe, so no safety property depends on them.
"""

import logging
import secrets
from typing import NoReturn

import anyio

from asyncret.collector.kill_switch import destructive_enabled
from asyncret.coordination import records
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.heartbeat import send_heartbeats
from asyncret.coordination.state_flags import get_flag_key
from asyncret.core.process import get_process_identity
from asyncret.core.report import Report
from asyncret.events import RunFailed, RunFinished, notify_listener
from asyncret.operations.collect import collect_target
from asyncret.operations.context import TargetContext
from asyncret_backends.errors import AlreadyExists, CreateOnlyUnsupported
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import open_task_group

CLAIMS_PREFIX = "turns/"
HEARTBEAT_NAME = "busy"
HEARTBEAT_INTERVAL_SECONDS = 30
HEARTBEAT_TIMEOUT_SECONDS = 4 * HEARTBEAT_INTERVAL_SECONDS
SHUTDOWN_TIMEOUT_SECONDS = 10  # for open waves to close after cancellation
logger = logging.getLogger("asyncret.periodic")


class IntervalClaim(records.Record, kw_only=True):
    """The record of the replica that collects in one interval."""

    owner: str
    token: str


async def collect_periodically(context: TargetContext, interval_seconds: float) -> NoReturn:
    """Try to claim and collect each interval until cancelled. Failures are logged and sent as events."""
    now = context.bucket_target.bucket.now
    while True:
        try:
            report = await _collect_if_claimed(context, interval_seconds)
            if report:
                _log_report(report)
                notify_listener(context.options.listener, RunFinished(report))
        except Exception as error:
            logger.error("collecting %s failed: %s", context.target, error, exc_info=error)
            notify_listener(context.options.listener, RunFailed(error))
        await anyio.sleep(interval_seconds - now() % interval_seconds)


def _log_report(report: Report) -> None:
    level = logging.WARNING if report.needs_resume else logging.INFO
    logger.log(level, "run %s on %s: %s", report.run_id, report.target, report.totals)
    for warning in report.warnings:
        logger.warning("%s", warning)


async def _collect_if_claimed(context: TargetContext, interval_seconds: float) -> Report | None:
    """Collect, unless another replica has claimed the current interval or is still collecting."""
    target = context.bucket_target
    control = await target.get_or_create_control_directory()
    store = control.files
    # A dry-run replica has separate claims, so that it never displaces one that deletes.
    suffix = "/" if destructive_enabled(context.options.destructive) else "-dry/"
    prefix = get_flag_key(CLAIMS_PREFIX, control.relativize_key(target.prefix)) + suffix
    now = store.now()
    interval_start_ms = round(now // interval_seconds * interval_seconds * 1000)
    claim_key = f"{prefix}{interval_start_ms:016d}"
    heartbeat_key = prefix + HEARTBEAT_NAME

    claims = {entry.key: entry for entry in await store.list_prefix(prefix)}
    heartbeat = claims.pop(heartbeat_key, None)
    if heartbeat and now - heartbeat.modified < HEARTBEAT_TIMEOUT_SECONDS:
        return None
    if any(key >= claim_key for key in claims) or not await _try_claim(store, claim_key):
        return None
    try:
        body = records.encode(records.Record())
        await store.put(heartbeat_key, body)
        # The newest earlier claim is kept, for a replica whose listing is already in progress.
        await store.discard(sorted(claims)[:-1])
        async with send_heartbeats(store, heartbeat_key, body, interval_seconds=HEARTBEAT_INTERVAL_SECONDS):
            return await _collect_with_graceful_shutdown(context)
    finally:
        async with shielded_cleanup():
            await store.discard([heartbeat_key])


async def _try_claim(store: ObjectStore, key: str) -> bool:
    claim = IntervalClaim(owner=get_process_identity(), token=secrets.token_hex(8))
    try:
        await store.put(key, records.encode(claim), create_only=True)
    except AlreadyExists:
        return False
    except CreateOnlyUnsupported:
        logger.debug("%s cannot be claimed exclusively, so another replica may collect too", key)
    return True


async def _collect_with_graceful_shutdown(context: TargetContext) -> Report:
    """Collect. On cancellation, let the open waves close, so that none blocks a restore until it lapses."""
    stop = anyio.Event()
    shield = anyio.CancelScope(shield=True)
    reports: list[Report] = []

    async def collect_shielded() -> None:
        with shield:
            reports.append(await collect_target(context, resume=True, stop=stop))
        stop.set()

    async with open_task_group() as group:
        group.start_soon(collect_shielded)
        try:
            await stop.wait()
        finally:
            stop.set()
            shield.deadline = anyio.current_time() + SHUTDOWN_TIMEOUT_SECONDS
    return reports[0]
