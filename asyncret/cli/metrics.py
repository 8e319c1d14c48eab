"""Records a run's result in Prometheus metrics and in the JSON log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from asyncret.cli.default_config import DEFAULT_CONFIG_PATH
from asyncret.cli.logs import is_json_logging, print_stderr, print_warning
from asyncret.core.report import Report
from asyncret.core.sanitize import escape_control_characters
from asyncret_backends.types import wall_clock

if TYPE_CHECKING:
    from asyncret.operations.reports.prometheus import RunMetrics


def create_metrics(file: Path | None, target: str | None, config: Path | None) -> "RunMetrics":
    """Create the metrics from the unvalidated `--metrics-file`, TARGET and `--config` arguments."""
    from asyncret.operations.reports.prometheus import RunMetrics
    from asyncret.operations.reports.target_label import resolve_target_label

    config = config or DEFAULT_CONFIG_PATH
    return RunMetrics(
        file,
        target=resolve_target_label(target, config),
        fallback_target=escape_control_characters(str(config.absolute())),
    )


@contextmanager
def observe_run(metrics: "RunMetrics | None") -> Iterator[Callable[[Report], None]]:
    """Time a run, and yield a callback for its report. If that is never called, the run counts as failed."""
    reports: list[Report] = []
    started_at = time.monotonic()
    try:
        yield reports.append
    finally:
        report = reports[0] if reports else None
        duration_seconds = time.monotonic() - started_at
        if report and is_json_logging():
            print_stderr("run ended", seconds=round(duration_seconds, 3), **report.summary())
        if metrics:
            try:
                metrics.record_run(report, duration_seconds=duration_seconds, now=wall_clock())
            except OSError as error:  # must not replace the run's own result
                print_warning(f"cannot write the metrics file: {error}")
