"""Shards that divide the listings of a target whose references can cross them."""

from collections import Counter

import pytest

from asyncret.operations.distributed.coordinator import Coordinator
from asyncret.sources.shard.board import MEMBER_TIMEOUT_SECONDS, BoardUnavailable, ListingBoard
from asyncret.sources.shard.key_range import Shard
from tests.layouts.listings import build_trainer, populate_bucket
from tests.operations.distributed.buckets import build_trainer_runs
from tests.support.recording_bucket import RecordingBucket
from tests.support.sharded_runs import FourWorkerExecutor, LocalBoardClient, collect_in_shards

pytestmark = pytest.mark.anyio
AUTO = {"layout": "auto", "max_age": "7d"}
NAMED_KEYS = build_trainer("run-0/checkpoint-1").keys()
REFERENCES = {
    "best": build_trainer("z/checkpoint-1", best="/mnt/run-0/checkpoint-1"),
    "adapter": {"z/adapter_config.json": b'{"base_model_name_or_path": "/mnt/run-0/checkpoint-1"}'},
}
# An expired checkpoint names one in another shard, and is itself named by a kept one in a third.
CHAIN = build_trainer("run-4/checkpoint-1", best="/mnt/run-0/checkpoint-1") | build_trainer(
    "z/checkpoint-1", best="/mnt/run-4/checkpoint-1"
)
FIRST, SECOND = Shard(upto="m"), Shard(after="m")


def build_trainer_bucket(extra_objects=None):
    return populate_bucket(RecordingBucket(), build_trainer_runs() | (extra_objects or {}))


async def collect_sharded(bucket, executor_class=FourWorkerExecutor):
    async with bucket.open(**AUTO) as store:
        return await collect_in_shards(store, "r", executor_class)


async def assert_matches_local_run(bucket, extra_objects):
    local_bucket = build_trainer_bucket(extra_objects)
    await local_bucket.collect(**AUTO)
    assert NAMED_KEYS <= bucket.get_data_keys() == local_bucket.get_data_keys()
    assert bucket.removed


async def test_sharded_run_with_chain_of_references_lists_and_reads_as_one_process_would():
    bucket = build_trainer_bucket(CHAIN)
    bucket.before("put", "shards/", bucket.listed_keys.clear)  # partitioning samples each of these few keys
    await collect_sharded(bucket)
    await assert_matches_local_run(bucket, CHAIN)
    # The plan, the scan before deleting, and the one wave of each shard.
    assert bucket.listed_keys["run-0/checkpoint-3/config.json"] == 3
    assert bucket.read_keys["run-3/checkpoint-3/trainer_state.json"] <= 2


@pytest.mark.parametrize("name", REFERENCES)
async def test_reference_written_in_another_shard_before_the_first_wave_keeps_its_checkpoint(name):
    bucket = build_trainer_bucket()
    bucket.before_first_wave(lambda: populate_bucket(bucket, REFERENCES[name]))
    assert (await collect_sharded(bucket)).skipped.keys() == NAMED_KEYS
    await assert_matches_local_run(bucket, REFERENCES[name])


@pytest.mark.parametrize("method_name", ["join_round", "publish_result", "fetch_result"])
async def test_sharded_run_board_lost_matches_local_run(method_name):
    calls = Counter()

    class FailingClient(LocalBoardClient):
        async def call(self, method, *arguments):
            calls[self, method.__name__] += 1
            if calls[self, method_name] > 1:
                raise BoardUnavailable
            return await super().call(method, *arguments)

    class FailingExecutor(FourWorkerExecutor):
        board_client_class = FailingClient

    bucket = build_trainer_bucket(CHAIN)
    await collect_sharded(bucket, FailingExecutor)
    await assert_matches_local_run(bucket, CHAIN)


async def test_checkpoint_split_by_a_shard_boundary_is_deleted_whole(monkeypatch):
    async def create_shards(self):
        boundary = "run-3/checkpoint-1/model"
        return [Shard(upto=boundary), Shard(after=boundary)]

    monkeypatch.setattr(Coordinator, "create_shards", create_shards)
    monkeypatch.setattr("asyncret.sources.shard.exchange.MIN_WAIT_SECONDS", 0.05)
    bucket = build_trainer_bucket(CHAIN)
    assert (await collect_sharded(bucket)).totals.absent == 0
    await assert_matches_local_run(bucket, CHAIN)


def test_board_member_that_joins_after_the_start_gets_no_earlier_result():
    board = ListingBoard(job_count=2, concurrency=2)
    board.join_round("early", FIRST, "wave", is_reusable=False)
    assert not board.try_start_round("early", max_wait_seconds=60)
    assert board.try_start_round("early", max_wait_seconds=0)
    board.publish_result("early", FIRST, b"stale")
    board.join_round("late", SECOND, "wave", is_reusable=False)
    board.finish_job(FIRST)
    assert board.try_start_round("late", max_wait_seconds=60)
    assert board.poll_round("late", [FIRST]) == ([], [FIRST])


def test_board_range_of_silent_member_is_claimed_by_another():
    times = [0.0]
    board = ListingBoard(job_count=2, concurrency=2, clock=lambda: times[-1])
    board.join_round("dead", FIRST, "wave", is_reusable=False)
    board.join_round("live", SECOND, "wave", is_reusable=False)
    assert board.try_start_round("live", max_wait_seconds=60)
    assert board.poll_round("live", [FIRST]) == ([], [])
    times.append(MEMBER_TIMEOUT_SECONDS)
    assert board.poll_round("live", [FIRST]) == ([], [FIRST])
