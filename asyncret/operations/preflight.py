"""Predicts how a run on a target would behave, so that the output gives only advice that applies."""

from asyncret.core.errors import RetentionRefused
from asyncret.core.report import Report
from asyncret.core.run_warnings import WarningCode
from asyncret.operations.context import TargetContext
from asyncret.operations.discovery.guard_check import check_guard_support
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret_backends.errors import StoreError

# A plan only warns of these, and a run is refused.
BLOCKING_WARNING_CODES = (
    WarningCode.CONTROL_DIRECTORY_DENIED,
    WarningCode.CONTROL_DIRECTORY_COPIED,
    WarningCode.TARGET_IN_BIND_MOUNT,
)


async def detect_versioning(context: TargetContext) -> bool | None:
    """Return whether the target is versioned, or None if the store does not say."""
    try:
        return await is_versioned(context.base_location)
    except (StoreError, RetentionRefused):
        return None


async def may_lack_guard(context: TargetContext, *, can_probe: bool = False) -> bool:
    """Whether `select_guard` could refuse a run. Only a probe can tell for certain, and that writes."""
    if context.settings.guard == "recheck" or context.base_location.store.capabilities.file_system:
        return False
    if can_probe:
        return not (await check_guard_support(context.base_location)).has_exact_guard
    return not await detect_versioning(context)


def has_blocking_warning(plan: Report) -> bool:
    return any(warning.code in BLOCKING_WARNING_CODES for warning in plan.typed_warnings)
