"""The examples, and every Python snippet of README.md and docs/."""

import ast
import inspect
import json
import re
import subprocess
import sys
import textwrap

import anyio
import httpx
import pytest

import asyncret
from examples.service import create_app
from tests.support.launch import ROOT

SNIPPET_PATTERN = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if SNIPPET_PATTERN.search(page.read_text())
]


def run_python(*arguments, cwd=ROOT):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_documentation_page_snippets_run(page, moto_server, tmp_path, monkeypatch):
    """A page's snippets share one namespace and may await. Each bucket that they name is created on moto."""
    text = page.read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.endpoint)
    namespace = {"__name__": "__main__", "asyncret": asyncret, "json": json}
    for match in SNIPPET_PATTERN.finditer(text):
        source = textwrap.dedent(match[2])
        for bucket in re.findall(r"s3://([a-z0-9.-]{3,})", source):
            moto_server.client.create_bucket(Bucket=bucket)
        if re.search(r"def test_", source):
            (tmp_path / "test_snippet.py").write_text(source)
            assert " passed" in run_python("-m", "pytest", "-q", "test_snippet.py", cwd=tmp_path)
            continue
        padded_source = "\n" * text.count("\n", 0, match.start(2)) + source
        result = eval(compile(padded_source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            anyio.run(lambda result=result: result)


def test_agent_example_after_broken_step_rewinds():
    assert run_python("examples/agent.py").splitlines() == [
        "turn-4 broke the code: back to turn-3",
        "boundaries: turn-3 turn-4 turn-5",
        "files: app.py notes.py",
        "app.py began as: total = 1",
        "app.py is now: total = 3",
    ]


@pytest.mark.anyio
async def test_service_example_serves_bounded_reports_and_checkpoints(tmp_path):
    app = create_app(tmp_path)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        for number in range(7):
            await client.put("/reports/daily?owner=etl", content=b"%d" % number)
        assert (await client.get("/reports/daily")).content == b"6"
        assert (await client.get("/reports/daily?version=2")).status_code == 404
        assert (await client.put("/reports/daily?owner=etl&if_version=6", content=b"x")).status_code == 409
        assert (await client.put("/tasks/t/state", content=b"state")).json() == {"sequence": 1}
        assert (await client.get("/tasks/t/state")).content == b"state"


def test_testing_module_on_import_loads_neither_pytest_nor_moto():
    check = "import sys, asyncret.testing; print({'pytest', 'moto'} & set(sys.modules))"
    assert run_python("-c", check).strip() == "set()"
