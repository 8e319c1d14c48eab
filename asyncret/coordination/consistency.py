"""Refusing to delete in a store that is known to serve stale reads, which no probe can detect."""

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.state_flags import clear_flag, has_flag, set_flag
from asyncret.coordination.target import format_control_command
from asyncret.core.errors import RefusalReason, RetentionRefused

CONSISTENT_STORE_FLAG = "consistent/"


async def is_consistency_assumed(control: ControlDirectory) -> bool:
    """Whether an operator has recorded that all users of `control` get consistent reads."""
    return await has_flag(control, CONSISTENT_STORE_FLAG, "")


async def set_consistency_assumed(control: ControlDirectory, *, is_assumed: bool) -> None:
    """Set or clear that record. It describes the bucket, so it is stored where every collector reads it."""
    await (set_flag if is_assumed else clear_flag)(control, CONSISTENT_STORE_FLAG, "")


async def require_consistency(control: ControlDirectory) -> None:
    """Raise `RetentionRefused` if the server is known to serve stale reads, unless consistency is assumed."""
    probing = control.bucket.capabilities.server_probing
    limit = probing and probing.get_consistency_limit()
    if limit and not await is_consistency_assumed(control):
        raise RetentionRefused(
            RefusalReason.EVENTUAL_CONSISTENCY,
            f"{limit}, so a run could miss a hold or a manifest from another region; nothing was deleted.\n"
            "If the bucket is single-region or multi-region, or all its clients are in one region, record "
            f"that once: {format_control_command('assume-consistent', control)}",
        )
