"""The end-to-end check: a collection run is killed with SIGKILL in a wave, and then resumed."""

import signal
import sys
from itertools import count
from pathlib import Path

import anyio
import msgspec

from asyncret.conformance import collector_process
from asyncret.conformance.collector_process import MAX_AGE_SECONDS, CollectionJob, JobError, open_collector
from asyncret.conformance.contract import WRITE_CONCURRENCY, get_keys, read_body
from asyncret.conformance.expectations import ConformanceFailure, expect_equal, expect_error
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import is_control_key
from asyncret.operations.diagnostics.checks import Checks
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

MARKER_NAME = ".metadata"
FILE_NAMES = ("__0_0.distcp", "__1_0.distcp", "__2_0.distcp", MARKER_NAME)
EXPIRY_SECONDS = MAX_AGE_SECONDS + 2  # modification times and the store's clock are known to a second
HELD_STEP = 1
OVERWRITTEN_STEP = 2
MIN_CHECKPOINT_COUNT = 4  # those two, one that is deleted whole, and the newest
OVERWRITTEN_BODY = b"written after the plan"


class KillAndResumeCheck:
    """Runs the check in `store`, which is the empty prefix of `job`, and adds its results to `checks`."""

    def __init__(
        self,
        store: ObjectStore,
        job: CollectionJob,
        checks: Checks,
        *,
        checkpoint_count: int,
        journal_path: Path,
    ) -> None:
        self._store = store
        self._job = job
        self._checks = checks
        self._steps = range(1, checkpoint_count + 1)
        self._journal_path = journal_path  # used only if the store cannot hold the journal
        self._initial_keys = _get_checkpoint_keys(*self._steps)

    async def run(self) -> None:
        """Raises `ConformanceFailure` or an `AsyncretError` at the first failure."""
        await map_concurrently(self._write_checkpoint, self._steps[:-1], limit=WRITE_CONCURRENCY)
        await self._write_checkpoint(self._steps[-1])  # last, since the latest write is kept too
        async with open_collector(self._store, self._job) as collector:
            await collector.add_hold(_get_checkpoint_path(HELD_STEP), kind="evidence")
        await anyio.sleep(EXPIRY_SECONDS)
        for number in count(1):
            self._job.run_id = f"conformance-{number}"
            error = await self._run_collector_process()
            if error is None:
                break
            await self._apply_remedy(error)
        await self._check_after_kill()
        await self._check_resume()

    async def _write_checkpoint(self, step: int) -> None:
        for name in FILE_NAMES:
            await self._store.put(f"{_get_checkpoint_path(step)}/{name}", name.encode())

    async def _run_collector_process(self) -> JobError | None:
        """Return None if the process was killed as intended."""
        # With -P, no module is imported from the working directory.
        command = [sys.executable, "-P", "-m", collector_process.__name__]
        process = await anyio.run_process(command, input=msgspec.json.encode(self._job), check=False)
        if process.returncode == -signal.SIGKILL:
            return None
        if process.returncode:
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ConformanceFailure(f"the collector exited with status {process.returncode}: {last_line}")
        return msgspec.json.decode(process.stdout, type=JobError)

    async def _apply_remedy(self, error: JobError) -> None:
        """Check that a refused run deleted nothing, and apply the remedy that its message names."""
        job = self._job
        reason = error.refusal_reason
        if reason == RefusalReason.NO_CREATE_ONLY and job.journal is None:
            job.journal = str(self._journal_path)
            remedy = "--journal FILE"
        elif reason == RefusalReason.NO_GUARD and job.guard is None:
            job.guard = "recheck"
            remedy = "--guard recheck"
        elif reason == RefusalReason.EVENTUAL_CONSISTENCY:
            async with open_collector(self._store, job) as collector:
                await collector.assume_consistent()
            remedy = "control assume-consistent"
        else:
            raise ConformanceFailure(error.message)
        expect_equal(
            "the keys that a refused run deleted", self._initial_keys - await self._list_keys(), set()
        )
        message = f"collect is refused as {reason}, and deletes nothing; continuing with {remedy}"
        self._checks.add_result("refusal", "warning", message)

    async def _check_after_kill(self) -> None:
        expired_steps = self._steps[HELD_STEP:-1]
        deleted_keys = self._initial_keys - await self._list_keys()
        expect_equal("whether the killed run deleted anything", bool(deleted_keys), True)
        expect_equal(
            "other keys than expired markers", deleted_keys - _get_marker_keys(*expired_steps), set()
        )
        partial_checkpoint = min(deleted_keys).removesuffix(f"/{MARKER_NAME}")
        async with open_collector(self._store, self._job) as collector:
            with expect_error("a hold on a partly deleted checkpoint", RetentionRefused):
                async with collector.hold(partial_checkpoint, wait=0):
                    pass
        message = f"in a wave, after {len(deleted_keys):,} markers and no shard; a hold there is refused"
        self._checks.add_result("SIGKILL", "ok", message)

    async def _check_resume(self) -> None:
        overwritten_keys = _get_checkpoint_keys(OVERWRITTEN_STEP)
        overwritten_key = max(overwritten_keys)
        await self._store.put(overwritten_key, OVERWRITTEN_BODY)
        kept_keys = _get_checkpoint_keys(HELD_STEP, self._steps[-1])
        async with open_collector(self._store, self._job) as collector:
            report = await collector.collect(self._job.run_id)
            expect_equal("whether the resumed run is unfinished", report.needs_resume, False)
            expect_equal(
                "the overwritten shard", await read_body(self._store, overwritten_key), OVERWRITTEN_BODY
            )
            await self._store.discard(overwritten_keys)
            keys = await self._list_keys()
            expect_equal("the protected keys that are missing", kept_keys - keys, set())
            expect_equal("the expired keys that remain", keys - kept_keys, set())
            problems = [
                check.message for check in (await collector.verify()).checks if check.status == "problem"
            ]
            expect_equal("the problems that verify found", problems, [])
            expect_equal("the objects in a second plan", (await collector.plan()).totals.eligible, 0)
        message = (
            f"finished on {len(self._initial_keys):,} objects under the {report.guard} guard; the newest "
            "checkpoint, a held one and an overwritten shard remain, and the journal is intact"
        )
        self._checks.add_result("resume", "ok", message)

    async def _list_keys(self) -> set[str]:
        return {key for key in get_keys(await self._store.list_prefix("")) if not is_control_key(key)}


def _get_checkpoint_path(step: int) -> str:
    return f"run/step-{step}"


def _get_checkpoint_keys(*steps: int) -> set[str]:
    return {f"{_get_checkpoint_path(step)}/{name}" for step in steps for name in FILE_NAMES}


def _get_marker_keys(*steps: int) -> set[str]:
    return {f"{_get_checkpoint_path(step)}/{MARKER_NAME}" for step in steps}
