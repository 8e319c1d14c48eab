"""`doctor`: checks whether a store and these credentials support collecting. Writes only scratch keys."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from asyncret.config.loader import Settings
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.consistency import require_consistency
from asyncret.coordination.control_directory import PROBES_PREFIX, ControlDirectory, ControlLookup
from asyncret.coordination.control_versions import count_noncurrent_versions
from asyncret.coordination.create_only import probe_create_only
from asyncret.coordination.target import Target
from asyncret.core.errors import RetentionRefused
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.operations.diagnostics.capabilities import probe_capabilities
from asyncret.operations.diagnostics.checks import Checks, CheckStatus
from asyncret.operations.diagnostics.damaged_records import RECORDS_CHECK_NAME, check_records
from asyncret.operations.diagnostics.lifecycle import iter_lifecycle_findings
from asyncret.policy.model import Policies
from asyncret.sources.bucket.guard import select_guard
from asyncret.sources.bucket.guard_probe import PROBE_TIMEOUT_SECONDS
from asyncret.sources.bucket.noncurrent_scan import has_abort_policy, has_purge_policy
from asyncret_backends.errors import ClockSkew, ObjectOffline, StoreError, TooLarge
from asyncret_backends.types import (
    NULL_VERSION_ID,
    DeleteResult,
    ObjectInfo,
    Upload,
    Version,
    wall_clock,
)

SKEW_WARNING_SECONDS = 30


class Doctor:
    """One execution of the checks on a target.

    Each `_check_*` method returns the message of an "ok" result, or None if it has added its own results.
    """

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target = target
        self._store = target.store
        self._settings = settings
        self._policies = settings.policies or Policies()
        self._checks = Checks(target.url)
        # No object has this key, so a request for it tests a permission and changes nothing.
        self._scratch_key = f".asyncret-doctor-{secrets.token_hex(8)}"
        self._control: ControlDirectory | None = None
        self._is_versioned = False

    async def run_checks(self) -> Checks:
        """Run every check whose prerequisites passed."""
        if not await self._run_check("credentials", self._check_credentials):
            return self._checks
        await self._run_check("clock", self._check_clock)
        await self._run_check("read", self._check_read)
        is_writable = await self._run_check("control folder", self._check_control_directory)
        if is_writable and self._control:
            await self._run_check("create-only writes", partial(self._check_create_only, self._control))
            await self._run_check("guard", partial(self._check_guard, self._control))
            await self._run_check("consistency", partial(require_consistency, self._control))
            await self._run_check(RECORDS_CHECK_NAME, partial(check_records, self._target, self._checks))
        if self._store.capabilities.file_system is None:
            await self._run_bucket_checks()
        control = self._control if is_writable else None
        self._checks.capabilities = await probe_capabilities(self._target, control)
        return self._checks

    async def _run_bucket_checks(self) -> None:
        await self._run_check("versioning", self._check_versioning, failure_status="warning")
        await self._run_check("delete", self._check_delete)
        if self._is_versioned:
            await self._run_check("versions", self._check_versions)
            if self._control:
                check = partial(self._check_control_versions, self._control)
                await self._run_check("control versions", check, failure_status="warning")
            await self._run_check("object lock", self._check_object_lock, failure_status="warning")
        if self._store.capabilities.multipart_uploads and has_abort_policy(self._policies):
            await self._run_check("uploads", self._check_uploads)
        await self._run_check("lifecycle", self._check_lifecycle, failure_status="warning")

    async def _run_check(
        self,
        name: str,
        check: Callable[[], Awaitable[str | None]],
        *,
        failure_status: CheckStatus = "problem",
    ) -> bool:
        """Record the message or the error of `check`. Returns False if it raised."""
        try:
            message = await check()
        except ClockSkew as error:
            self._checks.add_result("clock", "problem", error)
            return False
        except (StoreError, RetentionRefused) as error:
            self._checks.add_result(name, failure_status, error)
            return False
        if message:
            self._checks.add_result(name, "ok", message)
        return True

    async def _check_credentials(self) -> str:
        await self._store.list_prefix("", limit=1)
        return "accepted, and they may list the target"

    async def _check_clock(self) -> None:
        skew_seconds = abs(self._store.now() - wall_clock())
        status: CheckStatus = "warning" if skew_seconds > SKEW_WARNING_SECONDS else "ok"
        message = f"{skew_seconds:.0f} s from the store's; over 5 minutes is refused"
        self._checks.add_result("clock", status, message)

    async def _check_read(self) -> str:
        await self._store.get(self._scratch_key)
        # A missing key proves neither s3:GetObject nor kms:Decrypt.
        for entry in await self._store.list_prefix("", limit=1):
            if not (self._store.has_links or entry.key.endswith("/")):
                with suppress(TooLarge, ObjectOffline):
                    await self._store.get(entry.key, limit=0)
        return "may read objects"

    async def _check_control_directory(self) -> str:
        control = await self._target.get_or_create_control_directory()
        self._control = control
        for warning in await self._target.list_warnings(ControlLookup(control, None)):
            self._checks.add_result("control location", "warning", warning)
        key = PROBES_PREFIX + secrets.token_hex(8)
        await control.files.put(key, b"{}")
        await control.files.get(key)
        await control.files.discard([key])
        return f"may write, read and delete in {control.files.url}"

    async def _check_create_only(self, control: ControlDirectory) -> str:
        await probe_create_only(control)
        return "enforced: only one writer can create a key"

    async def _check_guard(self, control: ControlDirectory) -> str | None:
        guard = await select_guard(self._target, control, allow_recheck=self._settings.guard == "recheck")
        if not guard.weakness:
            return guard.name
        self._checks.add_result("guard", "warning", f"{guard.name}: {guard.weakness}")
        return None

    async def _check_versioning(self) -> str | None:
        versioning = self._store.capabilities.versioning
        if versioning:
            self._is_versioned = (await versioning.get_versioning_status()).enabled
        if not self._is_versioned:
            return "off: a delete frees its bytes, and cannot be undone"
        if has_purge_policy(self._policies):
            return "on: a run can be undone until purge_after has passed"
        message = "on, and no policy has purge_after: deletes free no bytes"
        self._checks.add_result("versioning", "warning", message)
        return None

    async def _check_delete(self) -> str:
        entry = ObjectInfo(self._scratch_key, self._store.non_matching_etag, size=0, modified=0)
        result = await self._store.remove([entry], conditional=False, deadline=self._get_deadline())
        _raise_on_error(result, "delete")
        if self._is_versioned:
            async with shielded_cleanup():
                await self._store.require_versioning().remove_versions(await self._list_scratch_markers())
        return "may delete objects"

    async def _check_versions(self) -> str:
        absent_version = Version(
            self._scratch_key, NULL_VERSION_ID, "", 0, 0, is_marker=True, is_current=False
        )
        versions = [*await self._list_scratch_markers(), absent_version]
        await self._store.require_versioning().remove_versions(versions)
        return "may list and delete versions, as the versioned guard, undo and purge_after need"

    async def _check_control_versions(self, control: ControlDirectory) -> str:
        count = await count_noncurrent_versions(control)
        return f"{count:,} old versions and delete markers; collect removes those that are not locked"

    async def _check_object_lock(self) -> str:
        locking = self._store.capabilities.object_locking
        if locking and await locking.has_object_lock():
            return "on: locked objects are kept, at one request for each expired object"
        return "off"

    async def _check_uploads(self) -> str:
        multipart = self._store.require_multipart_uploads()
        uploads = await multipart.list_uploads("", lambda key: True)
        result = await multipart.abort_upload(
            Upload(self._scratch_key, "none"), deadline=self._get_deadline()
        )
        _raise_on_error(result, "abort")
        return f"may list and abort uploads; {len(uploads):,} are unfinished"

    async def _check_lifecycle(self) -> str | None:
        # Rules are relative to the whole bucket, which also contains the control directory.
        lifecycle = self._target.bucket.capabilities.lifecycle
        rules = await lifecycle.list_lifecycle_rules() if lifecycle else []
        control_prefix = (self._control.root if self._control else "") + CONTROL_PREFIX
        findings = list(iter_lifecycle_findings(rules, self._target.prefix, control_prefix))
        for status, message in findings:
            self._checks.add_result("lifecycle", status, message)
        return None if findings else "no rule deletes or transitions in the target or its control directory"

    async def _list_scratch_markers(self) -> list[Version]:
        histories = await self._store.require_versioning().list_versions([self._scratch_key])
        return histories.get(self._scratch_key, [])

    def _get_deadline(self) -> float:
        return self._store.now() + PROBE_TIMEOUT_SECONDS


def _raise_on_error(result: DeleteResult, operation: str) -> None:
    if result.errors:
        raise StoreError(f"may not {operation} in the target: {next(iter(result.errors.values()))}")
