"""The HTML report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.operations.reports.helpers import DCP, MARKUP, write_two_tasks
from tests.support.cli import run, run_json

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_OFFLINE_FLAGS)
        yield browser.new_page(offline=True)
        browser.close()


def test_html_report_makes_no_request_and_escapes_markup(page, tmp_path):
    target = write_two_tasks(tmp_path / "runs")
    run("plan", target, *DCP, "--html", file := tmp_path / "plan.html", "--price", "1000000")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(file.as_uri())

    assert page.locator("summary .name").all_text_contents() == [MARKUP, "llama"]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert "needed to resume its task" in page.locator(".task").first.inner_text()
    eligible_bytes = sum(path.stat().st_size for path in target.glob("*/step-[12]/*"))
    assert page.inner_text("#saving") == f"{eligible_bytes / 1000:.2f}"
    page.fill("#price", "2000000")
    assert page.inner_text("#saving") == f"{eligible_bytes / 500:.2f}"
    eligible_costs = page.locator("#prefixes td:nth-child(5)").all_text_contents()
    assert sum(map(float, eligible_costs)) == pytest.approx(eligible_bytes / 500, abs=0.01)
    page.fill("#filter", "LLA")
    assert page.locator(".task:visible").count() == 1
    assert (requests, errors) == ([file.as_uri()], [])


def test_usage_page_recomputes_costs_and_escapes_markup(page, tmp_path):
    target = write_two_tasks(tmp_path / "runs")
    totals = run_json("usage", target, "--html", file := tmp_path / "usage.html")["totals"]
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(file.as_uri())

    assert f"{MARKUP}/" in page.locator("#groups .name").all_text_contents()
    page.fill("#price", "1000000")
    assert float(page.inner_text("#cost")) == pytest.approx(totals["bytes"] / 1000, abs=0.01)
    assert (requests, errors) == ([file.as_uri()], [])
