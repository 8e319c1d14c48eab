"""Renders the JSON and Markdown files that each run stores."""

import msgspec

from asyncret.coordination import records
from asyncret.core.errors import RetentionRefused
from asyncret.core.offload import run_cpu_bound
from asyncret.core.report import Report, VerdictGroup
from asyncret.operations.reports.markdown import render_markdown
from asyncret.operations.reports.overview import Overview, build_overview
from asyncret.operations.reports.stored import StoredReport, get_json_report_key, get_markdown_report_key
from asyncret_backends.store import ObjectStore


class ReportRenderer:
    """Renders a run's report at its start and again at its end, building the overview only once."""

    def __init__(self, control_files: ObjectStore) -> None:
        self._control_files = control_files
        self._cached_groups: list[VerdictGroup] | None = None
        self._cached_overview: Overview | None = None

    async def render_files(
        self, run_id: str, report: Report, state: str, policy_versions: dict[str, str]
    ) -> dict[str, bytes]:
        """Return the body of each file, by its key in the control directory."""
        stored = StoredReport(
            at=report.at,
            state=state,
            policies=policy_versions,
            report=report.summary(),
            overview=await self._get_overview(run_id, report),
        )
        return {
            get_json_report_key(run_id): msgspec.json.encode(stored),
            get_markdown_report_key(run_id): render_markdown(stored).encode(),
        }

    async def _get_overview(self, run_id: str, report: Report) -> Overview | None:
        # Only the attempt that made the plan has groups. A later attempt reuses the stored overview.
        if not report.groups:
            return await self._read_stored_overview(run_id)
        if self._cached_groups is not report.groups:
            item_count = len(report.groups) + len(report.checkpoints)
            self._cached_overview = await run_cpu_bound(lambda: build_overview(report), item_count)
            self._cached_groups = report.groups
        return self._cached_overview

    async def _read_stored_overview(self, run_id: str) -> Overview | None:
        try:
            stored = await records.read(self._control_files, get_json_report_key(run_id), StoredReport)
        except RetentionRefused:  # a damaged report is overwritten
            return None
        return stored.overview if stored else None
