"""Prints holds."""

from collections.abc import Sequence
from dataclasses import asdict

from asyncret.cli.logs import print_stderr
from asyncret.cli.output.console import print_json, print_table
from asyncret.coordination.hold_records import Hold
from asyncret.core.quantities import format_time
from asyncret.operations.reports.formatting import format_first_keys

INTERNAL_FIELDS = ("record_key", "covers", "is_inherited")


def print_granted_hold(hold: Hold, *, as_json: bool) -> None:
    """Print the id alone on stdout, for scripts, and a description on stderr."""
    if as_json:
        print_json(_convert_to_json(hold))
    else:
        print(hold.id, flush=True)
    print_stderr(f"{hold.kind} hold on {format_first_keys(hold.keys)}; it ends {_format_expiry(hold)}")


def print_holds(holds: Sequence[Hold], *, as_json: bool) -> None:
    if as_json:
        print_json({"holds": [_convert_to_json(hold) for hold in holds]})
    elif holds:
        rows = (
            (hold.id, hold.kind, _format_expiry(hold), hold.owner, format_first_keys(hold.keys), hold.reason)
            for hold in holds
        )
        print_table(("id", "kind", "ends", "owner", "keys", "reason"), rows)
    else:
        print_stderr("no holds")


def _convert_to_json(hold: Hold) -> dict[str, object]:
    return {name: value for name, value in asdict(hold).items() if name not in INTERNAL_FIELDS}


def _format_expiry(hold: Hold) -> str:
    if hold.ends_at is None:
        return "when released"
    return f"at {format_time(hold.ends_at)}" + ("" if hold.in_force else " (ended)")
