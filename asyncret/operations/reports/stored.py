"""The stored form of a report, at `reports/<id>.json` and `reports/<id>.md` in the control directory."""

from typing import Any, Self

from asyncret.coordination import records
from asyncret.core.report import Report
from asyncret.operations.reports.overview import Overview, build_overview

REPORTS_PREFIX = "reports/"


class StoredReport(records.Record, kw_only=True):
    """The content of the JSON file, and the input of the Markdown and HTML renderers."""

    at: float
    state: str
    policies: dict[str, str]  # version by corpus
    report: dict[str, Any]  # `Report.summary()`
    overview: Overview | None  # None if no attempt that scanned the whole target stored one

    @classmethod
    def from_plan(cls, report: Report, policy_versions: dict[str, str]) -> Self:
        return cls(
            at=report.at,
            state="plan",
            policies=policy_versions,
            report=report.summary(),
            overview=build_overview(report),
        )

    def as_json(self) -> dict[str, Any]:
        """The fields of `collect --json`, followed by this record's own."""
        own_fields = {
            "at": self.at,
            "state": self.state,
            "policies": self.policies,
            "overview": self.overview,
        }
        return self.report | own_fields


def get_json_report_key(run_id: str) -> str:
    return f"{REPORTS_PREFIX}{run_id}.json"


def get_markdown_report_key(run_id: str) -> str:
    return f"{REPORTS_PREFIX}{run_id}.md"
