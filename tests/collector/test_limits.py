"""How much a run may delete, how fast, and how long a chain of manifests may be."""

import json

import anyio
import pytest

import asyncret
from asyncret.collector.manifest_order import MAX_MANIFEST_DEPTH
from tests.collector.helpers import FILES_OPTIONS, NATIVE_OPTIONS
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, build_policy

pytestmark = pytest.mark.anyio


def add_ten_keys_three_expired(fake_bucket):
    for number in range(10):
        fake_bucket.add(f"k{number}", age=EXPIRED_AGE if number < 3 else 0)


def record_wave_sizes(fake_bucket):
    wave_sizes, put = [], fake_bucket.put

    def record_and_put(key, body, **conditions):
        if "~wave-" in key and not json.loads(body)["may_hide"]:
            wave_sizes.append(sum(map(len, json.loads(body)["units"])))
        return put(key, body, **conditions)

    fake_bucket.put = record_and_put
    return wave_sizes


def add_manifest_chain(fake_bucket, length):
    """Add manifests that each reference the next, and the last a blob. Returns the keys in delete order."""
    keys = [fake_bucket.add_blob("x")]
    for number in range(length):
        keys.insert(0, fake_bucket.add_manifest("t", number, keys[:1]))
    fake_bucket.add_manifest("t", length, [])
    return keys


@pytest.mark.parametrize(
    ("low_limit", "sufficient_limit"), [(2, 3), ("0", " 3 "), ("29.9%", "30%"), ("0%", "100 %")]
)
async def test_max_delete_exceeded_refuses_new_and_journaled_plans(
    versioned_bucket, low_limit, sufficient_limit
):
    add_ten_keys_three_expired(versioned_bucket)
    with pytest.raises(asyncret.RetentionRefused, match="deletes 3 "):
        await versioned_bucket.collect("r", **FILES_OPTIONS, max_delete=low_limit)
    assert (versioned_bucket.removed, await versioned_bucket.read_journal("r")) == ([], [])
    await versioned_bucket.collect("dry", **FILES_OPTIONS, dry_run=True)
    with pytest.raises(asyncret.RetentionRefused, match="deletes 3 "):
        await versioned_bucket.collect("dry", **FILES_OPTIONS, max_delete=low_limit)
    assert (
        await versioned_bucket.collect("dry", **FILES_OPTIONS, max_delete=sufficient_limit)
    ).totals.deleted == 3


async def test_max_delete_percentage_ignores_noncurrent_versions(versioned_bucket):
    for _ in range(50):
        versioned_bucket.add("k9", age=DAY)
    add_ten_keys_three_expired(versioned_bucket)
    with pytest.raises(asyncret.RetentionRefused, match="3 of 10"):
        await versioned_bucket.collect(**FILES_OPTIONS, purge_after="7d", max_delete="20%")


@pytest.mark.parametrize(
    "options",
    [{"max_delete": value} for value in (-1, True, 1.5, "1,000", "101%", "", "1e3")]
    + [{"max_rate": value} for value in (0, -1, True, "5", float("nan"), float("inf"))],
)
async def test_invalid_limit_is_refused_with_its_option_name(options):
    with pytest.raises(asyncret.InvalidInput, match="--max-"):
        await FakeBucket().collect(**FILES_OPTIONS, **options)


async def test_max_rate_sizes_waves_to_one_second_and_waits_with_none_open():
    fake_bucket, stop = FakeBucket(), anyio.Event()
    for number in range(130):
        fake_bucket.add(f"k{number}", age=EXPIRED_AGE)
    wave_sizes = record_wave_sizes(fake_bucket)
    assert (await fake_bucket.collect(**FILES_OPTIONS, max_rate=100)).totals.deleted == 130
    assert wave_sizes == [100, 30]

    async def hold_and_stop(store):
        while not await fake_bucket.read_journal("slow"):  # noqa: ASYNC110
            await anyio.sleep(0.01)
        await store.add_hold("k0", kind="evidence", wait=0)
        stop.set()

    add_ten_keys_three_expired(fake_bucket)
    async with fake_bucket.open(**FILES_OPTIONS, max_rate=0.001) as store, anyio.create_task_group() as group:
        group.start_soon(hold_and_stop, store)
        report = await store.collect("slow", stop=stop)
    assert (report.interrupted, report.totals.deleted, wave_sizes) == (True, 0, [100, 30])


async def test_manifest_chain_shares_waves_and_keeps_its_order(versioned_bucket):
    keys, wave_sizes = add_manifest_chain(versioned_bucket, 120), record_wave_sizes(versioned_bucket)
    await versioned_bucket.collect(**NATIVE_OPTIONS)
    assert (versioned_bucket.removed, wave_sizes) == (keys, [50, 50, 20, 1])


async def test_manifest_chain_with_overwrite_before_delete_keeps_later_manifests(versioned_bucket):
    keys = add_manifest_chain(versioned_bucket, 6)
    body = (await versioned_bucket.get(keys[2])).body
    versioned_bucket.before("remove", keys[2], lambda: versioned_bucket.add(keys[2], body + b" "))
    report = await versioned_bucket.collect(**NATIVE_OPTIONS)
    assert report.deleted == keys[:2]
    assert report.skipped == {keys[2]: "changed"} | dict.fromkeys(keys[3:], "referenced")


async def test_manifest_chain_beyond_depth_limit_is_refused():
    fake_bucket = FakeBucket()
    add_manifest_chain(fake_bucket, MAX_MANIFEST_DEPTH + 1)
    with pytest.raises(asyncret.RetentionRefused, match="over 10,000"):
        await fake_bucket.collect(**NATIVE_OPTIONS)
    assert fake_bucket.removed == []


async def test_manifest_chain_in_document_is_deleted_in_one_rewrite_up_to_held_manifest(tmp_path):
    names = [f"c{number}" for number in range(300)]
    common_fields = {"corpus": "swarm", "data_class": "native_resume", "created_at": 1}
    document = {
        "policies": [build_policy()],
        "objects": [{"object_id": name, **common_fields} for name in names],
        "checkpoints": [
            {
                "checkpoint_id": name,
                "task_id": "t",
                "sequence": 1,
                "complete": True,
                "objects": names[index + 1 : index + 2],
            }
            for index, name in enumerate(names)
        ],
    }
    (path := tmp_path / "inventory.json").write_text(json.dumps(document))
    async with asyncret.open(path, dry_run=True) as store:
        await store.collect("r")
    path.write_text(json.dumps(document | {"holds": {"evidence": ["c200"]}}))
    async with asyncret.open(path) as store:
        report = await store.collect("r", details=True)
    assert (report.deleted, len(report.skipped)) == (names[:200], 100)
    assert len(list(tmp_path.glob(".asyncret/journals/r/*"))) == 3  # the plan, the claim, one wave
