"""`asyncret.testing`."""

import os
import subprocess
import sys

import pytest

import asyncret
from asyncret.testing import make_old

pytestmark = pytest.mark.anyio


async def test_make_old_on_directory_and_memory_ages_objects(tmp_path):
    for target in tmp_path, asyncret.MemoryStore():
        async with asyncret.open(target) as store, store.data(lifetime="7d") as data:
            await data.put("x", b"1", owner="o")
            await make_old(store, "4d")
            assert (await data.collect()).items == 0
            await make_old(store, "4d")
            assert (await data.collect()).items == 1


@pytest.mark.parametrize(
    ("header", "environment"),
    [
        ("", {}),
        ('pytest_plugins = ["asyncret.testing"]', {}),
        ('pytest_plugins = ["asyncret.testing"]', {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}),
    ],
    ids=["entry point", "both", "pytest_plugins"],
)
def test_pytest_in_another_project_finds_the_fixtures(tmp_path, header, environment):
    (tmp_path / "conftest.py").write_text(header)
    command = [sys.executable, "-m", "pytest", "--fixtures", "-W", "error"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )
    assert all(f"asyncret_{name}" in result.stdout for name in ("store", "bucket", "endpoint")), result
