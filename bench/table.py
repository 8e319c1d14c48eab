"""One workload's results as a Markdown table."""

from collections.abc import Sequence
from typing import NamedTuple

from bench.audit import Audit
from bench.measure import Usage
from bench.workloads import WORKLOADS


class Result(NamedTuple):
    client: str
    usage: Usage
    audit: Audit

    @property
    def is_correct(self) -> bool:
        return self.usage.status == 0 and self.audit.is_exact


def format_audit(result: Result) -> str:
    audit = result.audit
    if not result.is_correct:
        counts = (
            f"{audit.lost_count:,} lost, {audit.missed_count:,} missed, {audit.unexpected_count:,} unexpected"
        )
        return f"WRONG: exit {result.usage.status}, {counts}"
    return (
        f"by age alone: {audit.protected_deleted:,} protected objects deleted"
        if audit.protected_deleted
        else "exact"
    )


def format_cells(result: Result, baseline: Result) -> dict[str, str]:
    """A ratio is shown only between two clients that both left the expected keys."""
    _, usage, audit = result
    ratio = (
        f"{usage.seconds / baseline.usage.seconds:.2f}x" if result.is_correct and baseline.is_correct else "-"
    )
    requests = sum(audit.requests.values())
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(audit.requests.items()))
    return {
        "client": result.client,
        "seconds": f"{usage.seconds:.2f}",
        f"time / {baseline.client}": ratio,
        "peak MB": f"{usage.peak_bytes / 1e6:.0f}" if usage.peak_bytes else "-",
        "CPU s": f"{usage.cpu_seconds:.1f}",
        "server CPU s": "-" if audit.server_cpu is None else f"{audit.server_cpu:.1f}",
        "requests": f"{requests:,} ({kinds})" if requests else "-",
        "per 1,000 objects": f"{requests * 1000 / audit.objects:.1f}" if requests else "-",
        "deleted": f"{audit.deleted:,}",
        "remaining keys": format_audit(result),
    }


def render_table(name: str, results: Sequence[Result]) -> str:
    workload, baseline = WORKLOADS[name], results[0]
    rows = [format_cells(result, baseline) for result in results]
    table_rows = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    store = "Local MinIO" if workload.on_minio else "Simulated S3"
    lines = [f"### {name}", "", f"{store}, {baseline.audit.objects:,} objects: {workload.summary}.", ""]
    lines += [f"| {' | '.join(row)} |" for row in table_rows]
    throttled = [
        f"- {client} took {usage.seconds / audit.throttle_seconds:.2f}x the {audit.throttle_seconds:.1f} s "
        f"that the rate allows, and met SlowDown for {audit.throttled_count:,} keys."
        for client, usage, audit in results
        if audit.throttle_seconds and audit.is_exact
    ]
    return "\n".join([*lines, "", *throttled]).rstrip() + "\n"
