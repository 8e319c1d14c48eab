"""Chunked uploads that fail, run against every backend."""

import random

import pytest

pytestmark = pytest.mark.anyio
BODY = random.Random(1).randbytes((17 << 20) + 3)


async def test_upload_with_failing_reader_leaves_no_object(store):
    async def read(start, stop):
        if stop == len(BODY):
            raise ZeroDivisionError
        return BODY[start:stop]

    with pytest.raises(ZeroDivisionError):
        await store.upload("large", len(BODY), read)
    assert await store.list_prefix("") == []
