"""Generates and validates run ids."""

import re
import secrets
from datetime import UTC, datetime

from asyncret.core.errors import InvalidInput

RUN_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:+=@-]{0,99}")


def generate_run_id(now: float) -> str:
    """Return a unique id that sorts by `now`, to the millisecond."""
    timestamp = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%S.%f}"[:-3]
    return f"{timestamp}Z-{secrets.token_hex(3)}"


def validate_run_id(run_id: str) -> str:
    """Return `run_id`. Raises `InvalidInput` unless it matches `RUN_ID_PATTERN`."""
    if not RUN_ID_PATTERN.fullmatch(run_id):
        raise InvalidInput(
            f"{run_id!r} is not a run id: use up to 100 letters, digits and . _ - : + = @, "
            "starting with a letter or digit"
        )
    return run_id
