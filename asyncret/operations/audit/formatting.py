"""Formats the record of a past run: its outcome, its policies and its resume command."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from asyncret.config.policy_options import format_flag
from asyncret.core.notify_urls import redact_url
from asyncret.core.quantities import SECONDS_PER_UNIT
from asyncret.core.rule_corpus import is_rule_corpus
from asyncret.operations.reports.cost import DEFAULT_PRICE
from asyncret.operations.reports.formatting import (
    format_deletes,
    format_nonzero_counts,
    format_size,
    format_undeleted_counts,
)
from asyncret.operations.reports.savings import RemovedBytes, get_planned_bytes, get_removed_bytes
from asyncret.operations.run_index import TRIM_SUFFIX, RunRecord

DURATION_FIELDS = (
    "settle",
    "idle_after",
    "drop_optimizer_after",
    "purge_after",
    "abort_uploads_after",
    "grace",
)


def get_deleted_bytes(run: RunRecord) -> int:
    """The bytes freed, plus those that remain as noncurrent versions."""
    return int(run.report["totals"]["freed_bytes"] + run.report.get("hidden_bytes", 0))


def format_run_outcome(run: RunRecord) -> str:
    totals = run.report["totals"]
    if run.state == "dry run":
        if run.shard_count and not totals["scanned"]:
            return "its plan was not completed or not confirmed, so nothing was deleted"
        return (
            f"{totals['eligible']:,} would be deleted, {format_size(totals['eligible_bytes'])}"
            + _format_breakdown(get_planned_bytes(run.report))
        )
    deletes = format_deletes(totals["deleted"], get_deleted_bytes(run)) + _format_breakdown(
        get_removed_bytes(run.report)
    )
    if run.may_be_behind:
        uncounted = f"up to {run.pending:,} deletes that are not counted yet"
        return f"{deletes}, then {uncounted}" if totals["deleted"] else uncounted
    other_counts = {"not done": run.pending, "restored": sum(undo.restored for undo in run.undoings)}
    return ", ".join([deletes, *format_undeleted_counts(run.report), *format_nonzero_counts(other_counts)])


def _format_breakdown(removed: RemovedBytes) -> str:
    return "" if removed.is_only_deleted else ": " + ", ".join(removed.format_parts(DEFAULT_PRICE))


def format_policies(policies: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yield one line for the policy of each corpus."""
    for corpus, policy in policies.items():
        terms = []
        for data_class, max_age in policy["max_age_seconds"].items():
            if max_age:
                label = "max_age" if is_rule_corpus(corpus) else f"{data_class} expires at"
                terms.append(f"{label} {_format_exact_duration(max_age)}")
        for name, value in policy.items():
            if name in DURATION_FIELDS:
                terms.append(f"{name} {_format_exact_duration(value)}")
            elif name not in ("corpus", "version", "max_age_seconds"):
                terms.append(f"{name} {_format_option_value(value)}")
        yield f"policy of {corpus}, version {policy['version']}: {', '.join(terms)}"


def format_resume_command(run: RunRecord, endpoint_url: str | None = None) -> str | None:
    """Return the command that resumes an unfinished run or executes a dry run, if there is one."""
    if run.state not in ("unfinished", "dry run") or not run.pending:
        return None
    if run.is_log_retention or run.run_id.endswith(TRIM_SUFFIX):  # its successor replans what is pending
        return None
    options = run.options | {"journal": run.journal, "endpoint_url": endpoint_url, "run_id": run.run_id}
    return format_command(["collect", run.target], options)


def convert_run_to_json(run: RunRecord, endpoint_url: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(run)
    del fields["key_filter"]
    return fields | {"state": run.state, "resume": format_resume_command(run, endpoint_url)}


def format_command(positional_arguments: Sequence[str], options: Mapping[str, Any]) -> str:
    """Return a shell command line. `options` has flags' values by keyword. None and False are unset."""
    arguments = ["asyncret", *positional_arguments]
    for name, value in options.items():
        if value is True:
            arguments.append(format_flag(name))
        elif name == "protect":  # its flag is repeated
            arguments += [part for location in value or () for part in (format_flag(name), location)]
        elif name == "notify":
            arguments += [part for url in value or () for part in (format_flag(name), redact_url(url))]
        elif value is not None and value is not False:
            arguments += [format_flag(name), _format_option_value(value)]
    return shlex.join(arguments)


def _format_option_value(value: Any) -> str:
    if isinstance(value, Mapping):  # keep_best
        return f"{value.get('metric')}:{value.get('mode')}:{value.get('count', 1)}"
    return str(value)


def _format_exact_duration(seconds: float) -> str:
    """Use the largest unit that divides `seconds`, so that nothing is rounded."""
    unit = next((unit for unit in ("d", "h", "min") if not seconds % SECONDS_PER_UNIT[unit]), "s")
    return f"{seconds / SECONDS_PER_UNIT[unit]:g}{unit}"
