"""Prometheus metrics of the last run.

All are gauges, so that the endpoint of `watch` and a textfile from cron have the same meaning.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from asyncret.core.errors import InvalidInput
from asyncret.core.report import Report
from asyncret.operations.reports.cost import DEFAULT_PRICE, compute_monthly_cost
from asyncret.operations.reports.savings import get_planned_bytes, get_removed_bytes

LAST_SUCCESS_METRIC = "retention_last_success_timestamp_seconds"
OBJECT_OUTCOMES = ("scanned", "eligible", "deleted", "skipped", "absent", "failed", "pending")


class RunMetrics(Collector):
    """The metrics of one target.

    Every sample has a `target` label, because node_exporter drops a series that appears in two files.

    Args:
        file: The textfile to write after each run, if any.
        target: The label. If None, the label in `file` is reused, or else `fallback_target`.
    """

    def __init__(self, file: Path | None, *, target: str | None, fallback_target: str) -> None:
        if file and (not file.parent.is_dir() or (file.exists() and not file.is_file())):
            raise InvalidInput(f"--metrics-file: {file} is not a regular file in an existing directory")
        self._file = file
        previous_target, self._last_success_at = _read_last_success(file) if file else (None, 0.0)
        self._target = target or previous_target or fallback_target
        self._last_run_metrics: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def collect(self) -> list[Metric]:
        last_success = _build_gauge(
            LAST_SUCCESS_METRIC,
            "When a run last completed with no pending delete; 0 if never.",
            self._last_success_at,
        )
        return [_add_target_label(family, self._target) for family in (*self._last_run_metrics, last_success)]

    def record_run(self, report: Report | None, *, duration_seconds: float, now: float) -> None:
        """Replace the metrics, and write the file. `report` is None for a run that raised an error."""
        succeeded = report is not None and not (report.needs_resume or report.unfinished_runs)
        if report:  # `watch` reloads its configuration before each run, so the target can change
            self._target = report.target
        self._last_run_metrics = [
            _build_gauge(
                "retention_last_run_success", "1 if the last run left no pending delete.", succeeded
            ),
            _build_gauge("retention_last_run_timestamp_seconds", "When the last run ended.", now),
            _build_gauge(
                "retention_last_run_duration_seconds", "How long the last run took.", duration_seconds
            ),
            *(_build_report_metrics(report) if report else ()),
        ]
        if succeeded:
            self._last_success_at = now
        if self._file:
            write_to_textfile(str(self._file), self._registry)

    @contextmanager
    def serve_http(self, host: str, port: int) -> Iterator[int]:
        """Serve the metrics from a thread. Yields the bound port, which the OS chooses if `port` is 0."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except (OSError, UnicodeError) as error:
            raise InvalidInput(f"cannot serve metrics on {host}:{port}: {error}") from None
        try:
            yield server.server_port
        finally:
            server.shutdown()
            server.server_close()


def _build_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(name, description, value=float(value))


def _build_labelled_gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family


def _build_report_metrics(report: Report) -> list[Metric]:
    totals = report.totals
    kept_counts = report.retention_protected_objects
    object_counts = {outcome: getattr(totals, outcome) for outcome in OBJECT_OUTCOMES}
    byte_counts = {
        "eligible": totals.eligible_bytes,
        "pending": totals.pending_bytes,
        "freed": totals.freed_bytes,
        "hidden": report.hidden_bytes,
    }
    summary = report.summary()
    removed_bytes = get_removed_bytes(summary)._asdict()
    savings = {name: compute_monthly_cost(size, DEFAULT_PRICE) for name, size in removed_bytes.items()}
    return [
        _build_labelled_gauge(
            "retention_protected_objects", "Objects that the last run kept.", "reason", kept_counts
        ),
        _build_labelled_gauge(
            "retention_last_run_objects", "Objects of the last run.", "outcome", object_counts
        ),
        _build_labelled_gauge("retention_last_run_bytes", "Bytes of the last run.", "outcome", byte_counts),
        _build_labelled_gauge(
            "retention_last_run_planned_bytes",
            "Bytes that the last run planned to remove.",
            "action",
            get_planned_bytes(summary)._asdict(),
        ),
        _build_labelled_gauge(
            "retention_last_run_removed_bytes", "Bytes that the last run removed.", "action", removed_bytes
        ),
        _build_labelled_gauge(
            "retention_last_run_monthly_saving",
            f"The cost of the removed bytes at {DEFAULT_PRICE} a GB, before that of an archive.",
            "action",
            savings,
        ),
        _build_gauge(
            "retention_last_run_stripped_checkpoints",
            "Checkpoints that the last run stripped of optimizer state.",
            totals.stripped_checkpoints if report.destructive else 0,
        ),
        _build_gauge(
            "retention_last_run_destructive", "0 if the last run was a dry run.", report.destructive
        ),
    ]


def _add_target_label(family: Metric, target: str) -> Metric:
    labelled = Metric(family.name, family.documentation, family.type)
    for sample in family.samples:
        labelled.add_sample(sample.name, {**sample.labels, "target": target}, sample.value)
    return labelled


def _read_last_success(file: Path) -> tuple[str | None, float]:
    """Return the `target` label and the last success time in `file`, which a failed run must preserve."""
    with suppress(OSError, ValueError):
        for family in text_string_to_metric_families(file.read_text("utf-8")):
            if family.name == LAST_SUCCESS_METRIC and family.samples:
                return family.samples[0].labels.get("target"), family.samples[0].value
    return None, 0.0
