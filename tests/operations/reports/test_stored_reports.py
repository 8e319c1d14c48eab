"""The Markdown and JSON reports that a run stores."""

import json

from tests.operations.reports.helpers import DCP, MARKUP, write_two_tasks
from tests.support.cli import run


def test_markdown_report_escapes_markup_in_key(tmp_path):
    run("collect", write_two_tasks(tmp_path), *DCP)
    escaped = MARKUP.replace("|", "\\|")
    assert f"| `` {escaped} `` |" in run("report", tmp_path).stdout


def test_json_report_keeps_its_stored_field_names(tmp_path):
    run("collect", write_two_tasks(tmp_path), *DCP, "--run-id", "march")
    overview = json.loads((tmp_path / ".asyncret/reports/march.json").read_text())["overview"]
    assert list(overview) == ["reasons", "folders", "tasks", "timelines", "groups", "unrecognised"]
    assert list(overview["timelines"][0]) == [
        "task",
        "checkpoints",
        "eligible",
        "eligible_bytes",
        "stretches",
    ]
    assert list(overview["groups"][0]) == ["task", "reason", "detail", "objects", "bytes"]
