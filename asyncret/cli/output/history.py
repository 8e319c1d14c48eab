"""Prints past runs, the timeline and period summaries."""

from collections.abc import Mapping, Sequence

from asyncret.cli.logs import print_stderr
from asyncret.cli.output.console import print_json, print_lines, print_table
from asyncret.core.quantities import format_time
from asyncret.core.sanitize import escape_control_characters
from asyncret.operations.audit.formatting import convert_run_to_json, format_policies, format_run_outcome
from asyncret.operations.audit.log_events import Log, LogEvent
from asyncret.operations.audit.summary import Summary
from asyncret.operations.reports.cost import DEFAULT_PRICE
from asyncret.operations.reports.formatting import format_deletes, format_first_keys, format_size
from asyncret.operations.reports.savings import RemovedBytes
from asyncret.operations.run_index import RunRecord


def print_runs(
    runs: Sequence[RunRecord], target: str, endpoint_url: str | None, *, is_truncated: bool, as_json: bool
) -> None:
    if as_json:
        print_json(
            {"runs": [convert_run_to_json(run, endpoint_url) for run in runs], "truncated": is_truncated}
        )
    elif not runs:
        print_stderr("no runs")
    else:
        _print_run_table(runs, target)
        if is_truncated:
            print("Older runs are left out; raise --limit to see them.")


def print_run(run: RunRecord, endpoint_url: str | None, *, as_json: bool) -> None:
    if as_json:
        print_json(convert_run_to_json(run, endpoint_url))
        return
    journal = run.journal or "in the control directory"
    lines = [
        f"run {run.run_id} on {run.target}: {run.state}",
        f"planned {format_time(run.planned_at)} by {run.planned_by}",
        f"updated {format_time(run.updated_at)} by {run.owner}",
        *format_policies(run.policies),
        f"guard: {run.report['guard'] or 'none needed'}; journal: {journal}",
        f"kept: {_format_counts(run.report['retention_protected_objects'])}",
        f"result: {format_run_outcome(run)}",
    ]
    lines += (f"by {process}: {deletes}" for process, deletes in _format_deletes_by_process(run).items())
    lines += (f"failed: {key}: {error}" for key, error in run.report.get("errors", {}).items())
    print_lines(lines, wrap_indent=2)


def print_log(log: Log, *, key: str | None, by: str | None, as_json: bool) -> None:
    if as_json:
        print_json(log.as_json())
    elif log:
        print_table(("time", "event", "run or hold", "by", "policy", "what"), map(_format_event_row, log))
        if key and log.policies:
            lines = (
                line for policies in reversed(log.policies.values()) for line in format_policies(policies)
            )
            print_lines(["", *dict.fromkeys(lines)])
    elif by:
        print_stderr(f"nothing is on record by {by}" + (f" for {key}" if key else ""))
    else:
        print_stderr("nothing is on record" + (f" for {key}: no recorded run deleted it" if key else ""))


def print_summary(summary: Summary, target: str, endpoint_url: str | None, *, as_json: bool) -> None:
    if as_json:
        print_json(summary.as_json(endpoint_url=endpoint_url))
        return
    object_counts = dict(summary.totals)
    freed_bytes = object_counts.pop("freed_bytes")
    hidden_bytes = object_counts.pop("hidden_bytes")
    objects_text = _format_counts(object_counts)
    bytes_text = f"{format_size(freed_bytes)} freed"
    if uncounted := sum(summary.not_counted_yet.values()):
        objects_text += f"; up to {uncounted:,} more deletes are not counted yet"
        bytes_text = f"at least {bytes_text}"
    if hidden_bytes:
        bytes_text += f", {format_size(hidden_bytes)} hidden as old versions"
    print(f"Runs:    {_format_counts(summary.runs_by_state)}")
    print(f"Objects: {objects_text}")
    print(f"Bytes:   {bytes_text}")
    if not (removed := RemovedBytes(**summary.bytes_by_action)).is_only_deleted:
        for part in removed.format_parts(DEFAULT_PRICE):
            print(f"         {part}")
    print(f"Holds:   {_format_counts(summary.holds)}")
    print(f"Kept:    {_format_counts(summary.retention_protected_objects)}")
    if (data := summary.named_data) and data.items:
        items = f"{data.items:,} named {'item' if data.items == 1 else 'items'}"
        versions = f"{data.versions:,} {'version' if data.versions == 1 else 'versions'}"
        print(f"Data:    {items}, {versions}, {format_size(data.bytes)}")
    if summary.runs:
        print()
        _print_run_table(summary.runs, target)
    if summary.runs_left_out:
        print(f"Counted above but not listed: {summary.runs_left_out:,} older. Raise --limit to see them.")


def _print_run_table(runs: Sequence[RunRecord], target: str) -> None:
    rows: list[Sequence[str]] = []
    for run in runs:
        owner = "(see below)" if run.has_other_deleters else run.owner
        result = format_run_outcome(run) + (f", in {run.target}" if run.target != target else "")
        rows.append((run.run_id, run.state, format_time(run.planned_at), owner, result))
        rows += (
            ("", "", "", process, deletes) for process, deletes in _format_deletes_by_process(run).items()
        )
    print_table(("run id", "state", "planned", "by", "result"), rows)
    if any(run.may_be_behind for run in runs):
        notice = (
            "A run that is in progress or was killed has counts only in its journal; `runs show` reads them."
        )
        print_lines([notice], wrap_indent=0)


def _format_deletes_by_process(run: RunRecord) -> dict[str, str]:
    """Empty if the run's owner made every delete."""
    if not run.has_other_deleters:
        return {}
    return {
        process: format_deletes(deletes.objects, deletes.bytes)
        for process, deletes in run.deletes_by_process.items()
    }


def _format_event_row(event: LogEvent) -> Sequence[str]:
    keys = format_first_keys(event.keys)
    if keys and event.objects > 1:
        keys += f" ({event.objects:,} objects)"
    return (
        format_time(event.at),
        event.what,
        event.run_id or event.hold_id or "",
        event.by,
        " ".join(f"{corpus}@{version}" for corpus, version in event.policies.items()),
        ": ".join(filter(None, (keys, event.detail))),
    )


def _format_counts(counts: Mapping[str, int]) -> str:
    text = ", ".join(f"{count:,} {label}" for label, count in counts.items())
    return escape_control_characters(text or "none")
