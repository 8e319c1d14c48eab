"""A backend is reached through its URL scheme, and is imported only when that scheme is opened."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

import asyncret
from asyncret_backends import memory
from asyncret_backends.registry import SCHEMES
from asyncret_backends.request_settings import RequestSettings
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio

PLAN_LOCAL_TARGET = """
import sys, anyio, asyncret

async def plan():
    async with asyncret.open(sys.argv[1], layout="files", max_age="7d") as store:
        await store.plan()

anyio.run(plan)
print([name for name in ("botocore", "asyncret_backends.s3") if name in sys.modules])
"""


async def test_open_registered_scheme_collects_through_its_factory(monkeypatch):
    bucket = memory.MemoryStore()
    bucket.url = "toy://logs/"
    for key in "runs/old", "other/old":
        bucket.add(key, age=EXPIRED_AGE)
    calls = []

    def open_toy(name, **options):
        calls.append((name, options))
        return nullcontext(bucket)

    monkeypatch.setattr(memory, "open_toy", open_toy, raising=False)
    monkeypatch.setitem(SCHEMES, "toy", "asyncret_backends.memory:open_toy")
    options = {"layout": "files", "max_age": "7d", "destructive": True, "concurrency": 3}
    async with asyncret.open("TOY://logs/runs", **options) as store:
        await store.collect()
    assert calls == [
        (
            "logs",
            {"session": None, "endpoint_url": None, "concurrency": 3, "request_settings": RequestSettings()},
        )
    ]
    assert [key for key in bucket.keys() if not key.startswith(".asyncret/")] == ["other/old"]


async def test_open_unregistered_scheme_raises_invalid_input():
    with pytest.raises(asyncret.InvalidInput, match="s3://bucket/prefix"):
        async with asyncret.open("toy://logs/runs"):
            pytest.fail("the target was opened")


def test_plan_local_target_does_not_import_the_s3_backend(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PLAN_LOCAL_TARGET, tmp_path], text=True)
    assert output.strip() == "[]"
