"""Guards: the strategies that keep a delete from losing an object that was overwritten after revalidation."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import ClassVar

from asyncret.collector.model import DeletionUnit
from asyncret.coordination.attempts import AttemptRegistration
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.target import Target
from asyncret.coordination.wave_state import VERSIONED_GUARD_NAME
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.single_flight import SingleFlight
from asyncret.sources.bucket.delete_markers import (
    MARKER_CLOCK_MARGIN_SECONDS,
    find_wrong_markers,
    is_overwritten,
    is_version_of,
    is_versioned,
)
from asyncret.sources.bucket.guard_probe import ProbeResult, probe_conditional_delete
from asyncret.sources.bucket.recovery import find_conflicting_versions
from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.types import XML_UNSAFE_CHARACTER, DeleteResult, ObjectInfo, Removal, Version

VersionLister = Callable[[Collection[str]], Awaitable[dict[str, list[Version]]]]


class Guard(ABC):
    """Deletes current objects for the waves of one attempt. `select_guard` chooses the subclass."""

    name: ClassVar[str]  # stored in journals, reports and wave records
    wave_size: ClassVar[int] = 3000
    wave_concurrency: ClassVar[int] = 32
    can_hide_writes: ClassVar[bool] = False  # so a wave needs a record from which others can repair it
    detects_overwrites: ClassVar[bool] = True  # if not, a wave lists its keys just before it deletes them
    weakness: ClassVar[str | None] = None  # what it does not protect against

    def __init__(self, target: Target, *, keeps_versions: bool) -> None:
        self.target = target
        self.keeps_versions = keeps_versions

    async def check_wave(self, registration: AttemptRegistration, units: Sequence[DeletionUnit]) -> set[str]:
        """Return the keys of an announced wave that the guard cannot protect at present.

        Raises:
            RetentionRefused: If it can no longer protect any.
        """
        return set()

    @abstractmethod
    async def delete(
        self, entries: Sequence[ObjectInfo], *, opened_at: float, deadline: float
    ) -> DeleteResult:
        """Delete `entries` for the wave that was announced at `opened_at`."""


class EtagGuard(Guard):
    """Deletes each object on the condition that it still has its planned ETag."""

    name = "etag"

    def __init__(self, target: Target, control: ControlDirectory, *, keeps_versions: bool) -> None:
        super().__init__(target, keeps_versions=keeps_versions)
        self._control = control
        self._guards_single_deletes: bool | None = None  # None: not probed yet

    async def delete(
        self, entries: Sequence[ObjectInfo], *, opened_at: float, deadline: float
    ) -> DeleteResult:
        unguarded_keys = await self._find_unguarded_keys(entries)
        if unguarded_keys:
            entries = [entry for entry in entries if entry.key not in unguarded_keys]
        result = await self.target.store.remove(entries, conditional=True, deadline=deadline)
        for key in unguarded_keys:
            error = StoreError("this store cannot delete a key with control characters under a condition")
            result.record_failure(key, error)
        return result

    async def _find_unguarded_keys(self, entries: Sequence[ObjectInfo]) -> set[str]:
        """The keys that need a single delete, if the store enforces conditions only in batch requests."""
        joined_keys = "".join([entry.key for entry in entries])
        if joined_keys.isprintable() or not XML_UNSAFE_CHARACTER.search(joined_keys):
            return set()
        if self._guards_single_deletes is None:
            probe = await probe_conditional_delete(self._control.files, key_suffix="\x01")
            self._guards_single_deletes = probe.enforces_condition
        if self._guards_single_deletes:
            return set()
        return {entry.key for entry in entries if XML_UNSAFE_CHARACTER.search(entry.key)}


class VersionedGuard(Guard):
    """Deletes unconditionally in a versioned bucket, then removes each marker that hid a newer write."""

    name = VERSIONED_GUARD_NAME
    can_hide_writes = True

    def __init__(self, target: Target, list_versions: VersionLister | None) -> None:
        super().__init__(target, keeps_versions=True)
        self._versioning = target.store.require_versioning()
        self._list_versions = list_versions or self._versioning.list_versions
        # By key, the versions in other attempts' open waves. Read once, before the first revalidation.
        self._conflicting_versions: dict[str, list[ObjectInfo]] | None = None
        self._check = SingleFlight()

    async def check_wave(self, registration: AttemptRegistration, units: Sequence[DeletionUnit]) -> set[str]:
        """Return the keys of the units of which another attempt's open wave planned other versions.

        A delete marker does not identify its author. A repair of that wave would remove this wave's markers
        as its own wrong ones, and so restore a part of a checkpoint.
        """
        await self._check.run(lambda: self._check_store(registration))
        conflicts = self._conflicting_versions
        contested_keys: set[str] = set()
        if conflicts:
            for unit in units:
                if any(other != entry for entry in unit.entries for other in conflicts.get(entry.key, ())):
                    contested_keys.update(entry.key for entry in unit.entries)
        return contested_keys

    async def _check_store(self, registration: AttemptRegistration) -> None:
        if not await is_versioned(self.target):
            raise RetentionRefused(
                RefusalReason.NO_GUARD, f"versioning of {self.target.url} was turned off; turn it on again"
            )
        if self._conflicting_versions is None:
            prefix = registration.control.relativize_key(self.target.prefix)
            self._conflicting_versions = await find_conflicting_versions(registration, prefix)

    async def delete(
        self, entries: Sequence[ObjectInfo], *, opened_at: float, deadline: float
    ) -> DeleteResult:
        store = self.target.store
        result = await store.remove(entries, conditional=False, deadline=deadline)
        lapses_at = store.get_lapse_time(deadline)
        histories = await self._list_versions([entry.key for entry in entries])
        if wrong_markers := find_wrong_markers(histories, entries, since=opened_at, until=lapses_at):
            await self._versioning.remove_versions(wrong_markers)
        has_lapsed = store.now() + MARKER_CLOCK_MARGIN_SECONDS >= lapses_at
        for entry in entries:
            reported = result.outcomes[entry.key]
            actual = _correct_outcome(entry, histories.get(entry.key, []), reported, has_lapsed=has_lapsed)
            if actual is not reported:
                result.outcomes[entry.key] = actual
                result.errors.pop(entry.key, None)
        return result


def _correct_outcome(
    entry: ObjectInfo, history: Sequence[Version], reported: Removal, *, has_lapsed: bool
) -> Removal:
    """Derive the outcome of a delete from what lies directly above the planned version in `history`.

    The top markers cannot show it: another attempt's delayed delete can add one, and a repair remove ours.
    """
    # After the wave has lapsed, a purge can remove the version, and with it the evidence of who hid it.
    if has_lapsed and not any(is_version_of(entry, version) for version in history):
        return Removal.ABSENT
    if not is_overwritten(entry, history):
        return reported
    successor = next((newer for newer, older in pairwise(history) if is_version_of(entry, older)), None)
    if not (successor and successor.is_marker):
        return Removal.CHANGED
    return Removal.REPLACED if reported is Removal.DELETED else reported


class RecheckGuard(Guard):
    """Deletes unconditionally, relying on revalidation alone. It is used only if the operator allows it."""

    name = "recheck"
    # An overwrite is lost between a wave's listing and its deletes. Few, small waves keep that window short.
    wave_size = 1000
    wave_concurrency = 2
    detects_overwrites = False
    weakness = "an object overwritten at the last instant is lost"

    async def delete(
        self, entries: Sequence[ObjectInfo], *, opened_at: float, deadline: float
    ) -> DeleteResult:
        return await self.target.store.remove(entries, conditional=False, deadline=deadline)


async def select_guard(
    target: Target,
    control: ControlDirectory,
    *,
    allow_recheck: bool,
    list_versions: VersionLister | None = None,
    probe: ProbeResult | None = None,
) -> Guard:
    """Probe the store unless `probe` is given, and return the strongest guard that it supports.

    `list_versions` replaces the store's own listing when the versioned guard checks its deletes.

    Raises:
        RetentionRefused: If only the recheck guard is possible, and not `allow_recheck`.
    """
    probe = probe or await probe_conditional_delete(control.files)
    if probe.enforces_condition:
        return EtagGuard(target, control, keeps_versions=probe.keeps_versions)
    if probe.keeps_versions and await is_versioned(target):
        return VersionedGuard(target, list_versions)
    if allow_recheck:
        return RecheckGuard(target, keeps_versions=False)
    raise await _build_no_guard_refusal(target)


async def can_enable_versioning(target: Target) -> bool:
    """Whether the bucket supports versioning and has it off. A list of excluded prefixes is not replaced."""
    versioning = target.bucket.capabilities.versioning
    return versioning is not None and not (await versioning.get_versioning_status()).enabled


async def _build_no_guard_refusal(target: Target) -> RetentionRefused:
    lines = [
        f"this store ignores ETag conditions on deletes and {target.url} is not versioned, so an object "
        "overwritten at the last instant could be lost; nothing was deleted."
    ]
    with suppress(AccessDenied):  # credentials that cannot read the setting cannot use it either
        if await can_enable_versioning(target):
            lines += [
                "Enable versioning on the whole bucket, where everyone's deletes then free space only when "
                "they are purged (repeat any --config and --endpoint-url):",
                f"  asyncret init {shlex.quote(target.url)} --enable-versioning",
            ]
    lines.append(
        'To accept that risk, repeat this command with --guard recheck, or set guard = "recheck" at the top '
        "of the configuration"
    )
    return RetentionRefused(RefusalReason.NO_GUARD, "\n".join(lines))
