"""Fixtures that open each kind of store."""

import pytest
import tenacity

from asyncret_backends.s3 import executor
from tests.backends.stores import STORE_FACTORIES, open_server_bucket
from tests.support.s3sim import BUCKET


@pytest.fixture(params=STORE_FACTORIES)
async def store(request):
    async with STORE_FACTORIES[request.param](request, versioned=False) as opened:
        yield opened


@pytest.fixture(params=[name for name in STORE_FACTORIES if name != "local"])
async def versioned_store(request):
    async with STORE_FACTORIES[request.param](request, versioned=True) as opened:
        yield opened


@pytest.fixture
async def s3_store(sim_server, fast_retries):
    async with open_server_bucket(sim_server, BUCKET) as opened:
        yield opened


@pytest.fixture
def fast_retries(monkeypatch):
    for name in "BACKOFF", "PARTIAL_BATCH_BACKOFF":
        monkeypatch.setattr(executor, name, tenacity.wait_fixed(0.002))
