"""`Store.commit`."""

import anyio
import pytest

from asyncret import RetentionRefused

pytestmark = pytest.mark.anyio


async def test_concurrent_commits_get_distinct_sequences_and_keep_shared_bytes(fake_bucket):
    sequences = []
    async with fake_bucket.open() as store:

        async def commit_once():
            sequences.append((await store.commit("t", {"swarm/native_resume/x": b"x"})).sequence)

        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(commit_once)
        with pytest.raises(RetentionRefused, match="other bytes"):
            await store.commit("t", {"swarm/native_resume/x": b"y"})
        assert (sorted(sequences), await store.holds()) == ([1, 2, 3, 4, 5], [])
