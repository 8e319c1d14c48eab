"""Runs the conformance suite in a new scratch prefix, and removes that prefix."""

import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

from asyncret.collector.kill_switch import destructive_enabled, require_destructive
from asyncret.config.location import BucketLocation, parse_location
from asyncret.conformance.collector_process import CollectionJob
from asyncret.conformance.contract import CONTRACT_CHECKS, Requirement
from asyncret.conformance.expectations import ConformanceFailure
from asyncret.conformance.kill_and_resume import MIN_CHECKPOINT_COUNT, KillAndResumeCheck
from asyncret.conformance.scratch import (
    SCRATCH_NAME_PREFIX,
    ScratchStore,
    list_scratch_versions,
    open_parent,
    remove_scratch,
)
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.operations.diagnostics.capabilities import (
    CONDITIONAL_DELETES,
    CREATE_ONLY_WRITES,
    probe_capabilities,
)
from asyncret.operations.diagnostics.checks import Checks, CheckStatus
from asyncret_backends.errors import AsyncretError
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.tasks import open_task_group
from asyncret_backends.types import NULL_VERSION_ID, Version, VersioningStatus

CLEANUP_TIMEOUT_SECONDS = 600
COLLECTION_PREFIX = "collect/"


async def run_conformance_suite(
    url: str,
    connection: Mapping[str, Any],
    *,
    checkpoint_count: int,
    on_progress: Callable[[str], None],
    stop: anyio.Event,
) -> Checks:
    """Test the store at `url`. No bucket setting is changed, and no key outside a new prefix is accessed.

    Args:
        url: The `s3://bucket/prefix` under which to create the scratch prefix.
        connection: Keyword arguments of `asyncret.open`. They must be JSON data, for a child process.
        checkpoint_count: How many checkpoints to write for the collection run.
        on_progress: Receives a description of each stage.
        stop: Set it to skip to the cleanup.

    Raises:
        InvalidInput: An argument is invalid, or the bucket has Object Lock.
        RetentionRefused: Deletion is disabled.
        StoreError: The credentials cannot list or delete there. Nothing was written.
    """
    if not isinstance(parse_location(url), BucketLocation):
        raise InvalidInput(f"{url!r} is not s3://bucket/prefix; the conformance suite tests S3 servers")
    if checkpoint_count < MIN_CHECKPOINT_COUNT:
        raise InvalidInput(f"--checkpoints: {checkpoint_count} is less than {MIN_CHECKPOINT_COUNT}")
    require_destructive(destructive_enabled())
    async with open_parent(url, connection) as parent:
        scratch = ScratchStore(parent, f"{SCRATCH_NAME_PREFIX}{secrets.token_hex(8)}/")
        job = CollectionJob(
            parent_url=url, connection=dict(connection), prefix=scratch.prefix + COLLECTION_PREFIX
        )
        suite = _Suite(scratch, job, checkpoint_count, on_progress)
        await suite.run(stop)
        return suite.checks


class _Suite:
    """One execution of the suite."""

    def __init__(
        self,
        scratch: ScratchStore,
        job: CollectionJob,
        checkpoint_count: int,
        on_progress: Callable[[str], None],
    ) -> None:
        self.checks = Checks(scratch.url.removesuffix("/"))
        self._scratch = scratch
        self._job = job
        self._checkpoint_count = checkpoint_count
        self._on_progress = on_progress

    async def run(self, stop: anyio.Event) -> None:
        status = await self._check_removability()
        has_versions = status.was_ever_enabled
        self._on_progress(f"testing in {self._scratch.url}")
        try:
            async with open_task_group() as group:

                async def cancel_on_stop() -> None:
                    await stop.wait()
                    self.checks.add_result("interrupted", "problem", "the remaining checks did not run")
                    group.cancel_scope.cancel()

                group.start_soon(cancel_on_stop)
                with self._record_failure("probes"):
                    await self._run_contract(await self._probe_requirements(status))
                    await self._run_collection()
                group.cancel_scope.cancel()
        finally:
            await self._clean_up(has_versions=has_versions)

    async def _check_removability(self) -> VersioningStatus:
        """Raise, before any object is written, if the scratch objects could not be removed again."""
        scratch = self._scratch
        await scratch.list_prefix("", limit=1)
        versioning = scratch.capabilities.versioning
        status = await versioning.get_versioning_status() if versioning else VersioningStatus()
        locking = scratch.capabilities.object_locking
        if status.enabled and locking and await locking.has_object_lock():
            raise InvalidInput(
                f"{self._job.parent_url} has Object Lock, which could make the scratch objects permanent; "
                "name a bucket without it on the same endpoint"
            )
        if status.was_ever_enabled:  # an ordinary delete would leave a marker
            await list_scratch_versions(scratch)
            absent_version = Version("absent", NULL_VERSION_ID, "", 0, 0, is_marker=True, is_current=False)
            await scratch.require_versioning().remove_versions([absent_version])
        else:
            await scratch.discard(["absent"])
        return status

    async def _probe_requirements(self, status: VersioningStatus) -> set[Requirement]:
        """Fill in the capability table, and return the requirements that the store meets."""
        target = Target(PrefixedStore(self._scratch, "capabilities/"), "")
        self.checks.capabilities = await probe_capabilities(
            target, await target.get_or_create_control_directory()
        )
        supported = {row.name: row.supported for row in self.checks.capabilities}
        is_met = {
            Requirement.CREATE_ONLY_WRITES: supported[CREATE_ONLY_WRITES] is not False,
            Requirement.CONDITIONAL_DELETES: supported[CONDITIONAL_DELETES] is not False,
            Requirement.VERSIONING: status.enabled,
            Requirement.NO_VERSIONING: not status.was_ever_enabled,
        }
        return {requirement for requirement in Requirement if is_met[requirement]}

    async def _run_contract(self, met_requirements: Collection[Requirement]) -> None:
        self._on_progress("checking the backend contract")
        for index, check in enumerate(CONTRACT_CHECKS):
            if missing := [item.value for item in check.requirements if item not in met_requirements]:
                self.checks.add_result(check.name, "skipped", f"needs {' and '.join(missing)}")
                continue
            with self._record_failure(check.name, "warning" if check.is_advisory else "problem"):
                await check.run(PrefixedStore(self._scratch, f"contract-{index}/"))
                self.checks.add_result(check.name, "ok", "")

    async def _run_collection(self) -> None:
        self._on_progress(f"collecting {self._checkpoint_count:,} checkpoints, with SIGKILL and a resume")
        with TemporaryDirectory(prefix=SCRATCH_NAME_PREFIX) as directory, self._record_failure("collect"):
            await KillAndResumeCheck(
                PrefixedStore(self._scratch, COLLECTION_PREFIX),
                self._job,
                self.checks,
                checkpoint_count=self._checkpoint_count,
                journal_path=Path(directory, "journal.jsonl"),
            ).run()

    async def _clean_up(self, *, has_versions: bool) -> None:
        url = self._scratch.url
        self._on_progress(f"removing {url}")
        try:
            with anyio.fail_after(CLEANUP_TIMEOUT_SECONDS, shield=True):
                await remove_scratch(self._scratch, has_versions=has_versions)
        except (ConformanceFailure, AsyncretError, TimeoutError) as error:
            cause = str(error) or f"timed out after {CLEANUP_TIMEOUT_SECONDS} s"
            self.checks.add_result("cleanup", "problem", f"remove {url} yourself: {cause}")
        else:
            self.checks.add_result("cleanup", "ok", "the scratch prefix is empty")

    @contextmanager
    def _record_failure(self, name: str, status: CheckStatus = "problem") -> Iterator[None]:
        try:
            yield
        except (ConformanceFailure, AsyncretError) as error:
            self.checks.add_result(name, status, error)
