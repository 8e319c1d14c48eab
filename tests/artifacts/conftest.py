import pytest

import asyncret
from asyncret.testing import moto_bucket
from tests.support.fake_bucket import FakeBucket

NATIVE_POLICY = {"layout": "native", "max_age": "1d"}


@pytest.fixture(params=["memory", "directory", "moto"])
async def store(request, tmp_path):
    if request.param == "moto":
        store_context = moto_bucket(request.getfixturevalue("moto_server").endpoint).open(**NATIVE_POLICY)
    else:
        directory = tmp_path / "target"
        directory.mkdir()
        store_context = asyncret.open(
            FakeBucket() if request.param == "memory" else directory, **NATIVE_POLICY
        )
    async with store_context as opened_store:
        yield opened_store


@pytest.fixture
async def memory_store(fake_bucket):
    async with fake_bucket.open(**NATIVE_POLICY) as opened_store:
        yield opened_store
