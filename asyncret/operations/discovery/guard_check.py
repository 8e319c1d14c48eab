"""Finds out whether a target has an exact guard, without creating a control directory."""

from contextlib import suppress
from dataclasses import dataclass

from asyncret.coordination.control_directory import PROBES_PREFIX, ControlDirectory
from asyncret.coordination.target import Target
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret.sources.bucket.guard import can_enable_versioning
from asyncret.sources.bucket.guard_probe import probe_conditional_delete
from asyncret_backends.errors import AccessDenied, StoreError


@dataclass(frozen=True, kw_only=True)
class GuardSupport:
    """What a store offers against the loss of an object that is overwritten just before its delete.

    Args:
        has_exact_guard: Whether a run needs no `guard="recheck"`. None if the store could not be tested.
        is_versioned: Versioning is enabled for the whole target.
        may_have_old_versions: The bucket's versioning is enabled or suspended.
        can_enable_versioning: The target is not versioned, and enabling versioning would cover it.
        error: Why the store could not be tested, such as read-only credentials.
    """

    has_exact_guard: bool | None
    is_versioned: bool = False
    may_have_old_versions: bool = False
    can_enable_versioning: bool = False
    error: str | None = None


async def check_guard_support(target: Target) -> GuardSupport:
    """Test the store. An unversioned bucket gets one scratch object, which is removed again."""
    capabilities = target.bucket.capabilities
    if capabilities.file_system:  # its deletes always check their condition
        return GuardSupport(has_exact_guard=True)
    try:
        # The probe is skipped if possible, since Object Lock could make its version permanent.
        if await is_versioned(target):
            return GuardSupport(has_exact_guard=True, is_versioned=True, may_have_old_versions=True)
        status = await capabilities.versioning.get_versioning_status() if capabilities.versioning else None
        # A run would probe at the same location, so this needs no other permission.
        control = (await target.find_control_directory()).control or ControlDirectory(target.bucket, "")
        probe = await probe_conditional_delete(control.files)
        if status and status.suspended:
            await _remove_probe_markers(control)
        return GuardSupport(
            has_exact_guard=probe.enforces_condition,
            may_have_old_versions=status is not None and status.was_ever_enabled,
            can_enable_versioning=await can_enable_versioning(target),
        )
    except StoreError as error:
        return GuardSupport(has_exact_guard=None, error=str(error).partition("\n")[0])


async def _remove_probe_markers(control: ControlDirectory) -> None:
    """While versioning is suspended, deleting a scratch object leaves a delete marker."""
    versioning = control.files.require_versioning()
    with suppress(AccessDenied):
        histories = await versioning.list_versions([PROBES_PREFIX])
        await versioning.remove_versions(
            [history[0] for history in histories.values() if len(history) == 1 and history[0].is_marker]
        )
