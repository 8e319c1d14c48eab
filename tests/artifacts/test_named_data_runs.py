"""Items whose lifetime is that of a job or a workflow."""

import pytest

import asyncret

pytestmark = pytest.mark.anyio


async def test_collect_deletes_run_items_only_when_run_record_is_absent(memory_store, fake_bucket):
    data = memory_store.data()
    await data.put("job", b"1", owner="o", lifetime="job", run_id="7")
    await data.put("flow", b"1", owner="o", lifetime="workflow", run_id="7")
    await fake_bucket.discard([key for key in fake_bucket.keys() if "scopes/runs/" in key])
    assert "no run registry" in (await data.collect()).warnings[0]
    await data.runs.add("job", "7", owner="o")
    await data.runs.add("workflow", "7", owner="o")
    await data.put("nameless", b"1", owner="o", lifetime="job")
    fake_bucket.add(next(key for key in fake_bucket.keys() if "runs/workflow-7" in key), b"{")
    removed = await data.collect()
    assert removed.items == 0
    assert len(removed.warnings) == 2
    await data.runs.remove("job", "7", owner="o")
    await memory_store.collect()
    assert [item.name for item in await data.list()] == ["flow", "nameless"]


async def test_item_of_host_registry_expires_only_through_that_registry(memory_store):
    async def run_exists(kind, run_id):
        return {"ended": False, "non-boolean": None}[run_id]

    data = memory_store.data(lifetime="job", run_exists=run_exists, registry="ours")
    await data.runs.add("job", "unrelated", owner="o")
    for run_id in "ended", "non-boolean", "raises":
        await data.put(run_id, b"1", owner="o", run_id=run_id)
    assert (await memory_store.collect()).totals.deleted == 0
    await data.collect()
    assert [item.name for item in await data.list()] == ["non-boolean", "raises"]


async def test_host_registry_is_not_queried_for_items_of_other_registry(memory_store):
    async def report_run_absent(kind, run_id):
        return False

    for host in "ours", "theirs":
        data = memory_store.data(lifetime="job", run_exists=report_run_absent, registry=host)
        await data.put(host, b"1", owner="o", run_id="7")
    assert "the registry 'ours'" in (await data.collect()).warnings[0]
    assert [item.name for item in await data.list()] == ["ours"]
    with pytest.raises(asyncret.InvalidInput, match="registry="):
        memory_store.data(run_exists=report_run_absent)


async def test_run_removal_keeps_other_owners_run_with_same_id(memory_store):
    data = memory_store.data(lifetime="job")
    for owner in "ours", "theirs":
        await data.put(owner, b"1", owner=owner, run_id="1")
    assert [await data.runs.remove("job", "1", owner="ours") for _ in range(2)] == [True, False]
    await data.collect()
    assert [item.name for item in await data.list()] == ["theirs"]


async def test_collect_with_job_registered_only_by_put_keeps_item(fake_bucket):
    async with fake_bucket.open() as store, store.data() as data:
        await data.put("x", b"1", owner="me", lifetime="job", run_id="live")
        await data.runs.add("workflow", "unrelated", owner="me")
        assert (await data.collect()).items == 0
