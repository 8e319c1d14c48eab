"""The environment variable that disables all deletion. It is read at each use, so it applies at once."""

import os

from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused

KILL_SWITCH_VARIABLE = "SWARM_RETENTION_DESTRUCTIVE"


def destructive_enabled(destructive: bool | None = None) -> bool:
    """Return whether runs delete objects.

    Args:
        destructive: The result, unless it is None. Then `SWARM_RETENTION_DESTRUCTIVE` decides, and
            deletion is enabled if that is unset.

    Raises:
        InvalidInput: If `destructive` is not a bool or None, or the variable is neither on nor off.
    """
    if isinstance(destructive, bool):
        return destructive
    if destructive is not None:
        raise InvalidInput(f"destructive: {destructive!r} is not True, False or None")
    value = os.environ.get(KILL_SWITCH_VARIABLE, "on")
    normalized_value = value.strip().lower()
    if normalized_value in ("on", "1", "true", "yes"):
        return True
    if normalized_value in ("off", "0", "false", "no"):
        return False
    raise InvalidInput(f"{KILL_SWITCH_VARIABLE} is {value!r}; set it to on or off, or unset it")


def require_destructive(destructive: bool) -> None:
    """Raise `RetentionRefused` unless `destructive`."""
    if not destructive:
        raise RetentionRefused(
            RefusalReason.DESTRUCTIVE_DISABLED,
            f"deleting is switched off, by {KILL_SWITCH_VARIABLE} or for a dry run",
        )
