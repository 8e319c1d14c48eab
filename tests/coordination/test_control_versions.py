"""A collection deletes the noncurrent versions of the control directory, and nothing else."""

import pytest

from asyncret.coordination import control_versions
from asyncret_backends.errors import AccessDenied
from asyncret_backends.types import NULL_VERSION_ID, DeleteResult, ObjectInfo, Version
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio
OPTIONS = {"layout": "torch-dcp", "max_age": "7d"}


class MarkerBucket(FakeBucket):
    """Its `discard` only adds delete markers, as for a holder that may not delete versions."""

    def __init__(self):
        super().__init__(versioned=True)
        self.is_locked = lambda version: False
        self.denied_operation = None

    async def before_request(self, operation):
        if operation == self.denied_operation:
            raise AccessDenied(f"Access denied: {operation}")

    async def discard(self, keys):
        await self.remove([ObjectInfo(key, "", 0, 0) for key in keys], conditional=False, deadline=self.time)

    async def purge_versions(self, versions, *, deadline):
        await self.before_request("purge")
        result = DeleteResult()
        for version in versions:
            if self.is_locked(version):
                result.record_failure(version.key, AccessDenied("protected by object lock"))
            else:
                await super().purge_versions([version], deadline=deadline)
        return result

    async def list_noncurrent_keys(self, prefix=".asyncret/"):
        histories = await self.list_versions([prefix])
        versions = (version for history in histories.values() for version in history)
        return [version.key for version in versions if version.is_marker or not version.is_current]


@pytest.fixture
async def bucket():
    bucket = MarkerBucket()
    for step in (1, 2):
        bucket.add_dcp_checkpoint(f"run/step-{step}")
    async with bucket.open(**OPTIONS) as store:
        for _ in range(3):
            async with store.hold("run/step-2"):
                pass
    return bucket


async def test_purge_versions_left_by_holders_and_runs_are_deleted(bucket):
    assert await bucket.list_noncurrent_keys(".asyncret/holds/")
    await bucket.collect(**OPTIONS)
    assert await bucket.list_noncurrent_keys() == []


async def test_purge_current_records_and_other_prefixes_are_untouched(bucket):
    keys = [".asyncret/holds/a.0.beat", ".asyncret-other/key", "team/.asyncret/control.json"]
    for key in keys:
        bucket.add(key, b"old")
        bucket.add(key, b"{}")
    await bucket.collect(**OPTIONS)
    histories = await bucket.list_versions([*keys, "run/step-1/.metadata"])
    assert [len(histories[key]) for key in keys] == [1, 2, 2]
    assert (await bucket.get(keys[0])).body == b"{}"
    assert len(histories["run/step-1/.metadata"]) == 2


async def test_purge_locked_version_keeps_its_marker_until_the_lock_ends(bucket):
    bucket.is_locked = lambda version: not version.is_marker
    report = await bucket.collect(**OPTIONS)
    assert (report.totals.deleted, report.warnings) == (3, [])
    assert await bucket.list_prefix(".asyncret/holds/") == await bucket.list_prefix(".asyncret/live/") == []

    bucket.is_locked = lambda version: False
    await bucket.collect(**OPTIONS)
    assert await bucket.list_noncurrent_keys() == []


@pytest.mark.parametrize("operation", ["versions", "purge"])
async def test_purge_denied_request_does_not_fail_the_run(bucket, operation):
    bucket.denied_operation = operation
    report = await bucket.collect(**OPTIONS)
    assert (report.totals.deleted, report.needs_resume) == (3, False)


async def test_purge_dry_run_deletes_no_version(bucket):
    before = await bucket.list_noncurrent_keys(".asyncret/holds/")
    await bucket.collect(**OPTIONS, destructive=False)
    assert await bucket.list_noncurrent_keys(".asyncret/holds/") == before


async def test_purge_large_directory_is_listed_once_a_day(bucket, monkeypatch):
    monkeypatch.setattr(control_versions, "LARGE_DIRECTORY_VERSION_COUNT", 3)
    await bucket.collect(**OPTIONS)
    await bucket.collect(**OPTIONS)
    assert await bucket.list_noncurrent_keys(".asyncret/live/")
    bucket.time += DAY
    await bucket.collect(**OPTIONS)
    assert await bucket.list_noncurrent_keys(".asyncret/live/") == []


@pytest.mark.parametrize(("key", "expected"), [("holds/a.0.json", True), ("finished/a", False)])
def test_marker_without_id_is_removable_only_for_a_single_use_key(key, expected):
    marker = Version(key, NULL_VERSION_ID, "", 0, 0, is_marker=True, is_current=True)
    assert control_versions._is_removable_marker([marker]) is expected
