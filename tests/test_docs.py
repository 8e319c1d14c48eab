"""The manual agrees with the code. Its snippets and the tutorial run in tests/integration."""

import re
import tomllib

import pytest
from markdown.extensions.toc import slugify

import asyncret
from docgen import render_pages
from tests.support import cli
from tests.support.launch import ROOT

MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
ROOT_PAGES = sorted(ROOT.glob("*.md"))
TOML_BLOCK = re.compile(r"^```toml\n(.*?)^```", re.MULTILINE | re.DOTALL)
CONFIGURATION_EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{index}")
    for page in [*ROOT_PAGES, *MANUAL_PAGES]
    for index, text in enumerate(TOML_BLOCK.findall(page.read_text()))
    if "rules" in tomllib.loads(text)
]


def list_first_column(page, heading):
    """Return the names in the first column of the tables in the level 2 section `heading`."""
    section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)


def test_generated_pages_match_the_code():
    stale_pages = [path.name for path, text in render_pages().items() if path.read_text() != text]
    assert not stale_pages, "run `make docs`, and commit the result"


def test_troubleshooting_page_lists_each_refusal_reason_once():
    names = list_first_column("docs/guides/troubleshooting.md", "Exit 3: refused")
    assert sorted(names) == sorted(asyncret.RefusalReason)


def test_configuration_page_lists_each_reason_for_keeping():
    names = list_first_column("docs/reference/configuration.md", "Reasons")
    assert {*names, "eligible"} == {*asyncret.Reason, "eligible"}


@pytest.mark.parametrize("text", CONFIGURATION_EXAMPLES)
def test_configuration_example_is_accepted_by_plan(text, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "asyncret.toml").write_text(text.replace("s3://ckpt/runs", "runs"))
    cli.run("plan", tmp_path / "runs", cwd=tmp_path)


@pytest.mark.parametrize("page", ROOT_PAGES, ids=lambda page: page.name)
def test_links_of_page_outside_the_site_resolve(page):
    """MkDocs validates only the pages in docs/."""
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        destination = ROOT / (path or page)
        assert destination.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", destination.read_text(), re.MULTILINE)
            assert anchor in {slugify(heading, "-") for heading in headings}, f"{path}#{anchor}"
