"""What waves list of large tasks and of Hugging Face targets: little, and every protection."""

import json

import pytest

from asyncret.sources.bucket import partial_listing
from asyncret_backends.scan import ListingQuirks
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, get_dcp_keys

pytestmark = pytest.mark.anyio
OPTIONS = {"layout": "auto", "max_age": "7d"}


class RecordingBucket(FakeBucket):
    """It records the prefix and the row count of each listing from the first wave on."""

    def __init__(self):
        super().__init__()
        self.pages = []
        self.before_first_wave(self.pages.clear)

    async def fetch_object_page(self, request):
        page = await super().fetch_object_page(request)
        self.pages.append((request.prefix, len(page.keys)))
        return page

    def get_row_counts(self):
        return [count for prefix, count in self.pages if not prefix.startswith(".asyncret/")]


def add_task(bucket, task, *, checkpoint_count=20, expired_count=2, ranks=2):
    for number in range(1, checkpoint_count + 1):
        age = EXPIRED_AGE if number <= expired_count else DAY
        bucket.add_dcp_checkpoint(f"{task}/step-{number * 500}", age=age - number, ranks=ranks)


def add_trainer_checkpoint(bucket, path, *, age, best=None):
    bucket.add(f"{path}/model.safetensors", b"weights", age=age)
    bucket.add(f"{path}/trainer_state.json", json.dumps({"best_model_checkpoint": best}).encode(), age=age)


@pytest.fixture
def small_waves(monkeypatch):
    monkeypatch.setattr("asyncret.collector.plan.PLAN_BATCH_SIZE", 1)
    monkeypatch.setattr("asyncret.sources.bucket.guard.Guard.wave_size", 1)


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def bucket(request, fake_bucket, monkeypatch):
    """A bucket in which every task counts as large."""
    monkeypatch.setattr(partial_listing, "MAX_FULLY_LISTED_TASK_KEYS", 0)
    fake_bucket.uses_ranges = request.param
    add_task(fake_bucket, "run", checkpoint_count=4, expired_count=1)
    return fake_bucket


async def test_wave_of_large_task_lists_two_short_ranges():
    bucket = RecordingBucket()
    add_task(bucket, "run", ranks=59)
    assert (await bucket.collect(**OPTIONS)).totals.deleted == 120
    assert sorted(bucket.get_row_counts()) == [76, 136]


async def test_waves_of_one_giant_task_list_it_about_once(monkeypatch):
    monkeypatch.setattr("asyncret.collector.plan.PLAN_BATCH_SIZE", 10)
    monkeypatch.setattr("asyncret.sources.bucket.guard.Guard.wave_size", 10)
    bucket = RecordingBucket()
    add_task(bucket, "run", checkpoint_count=600, expired_count=60)
    assert (await bucket.collect(**OPTIONS)).totals.deleted == 180
    assert sum(bucket.get_row_counts()) < 1.2 * 1800


@pytest.mark.parametrize(
    ("name", "body"), [(".asyncret-keep", b""), ("latest", b"step-500"), ("step-500/.asyncret-keep", b"")]
)
async def test_large_task_protection_written_after_planning_keeps_checkpoint(bucket, name, body):
    bucket.before_first_wave(lambda: bucket.add(f"run/{name}", body))
    report = await bucket.collect(**OPTIONS)
    assert (report.deleted, set(report.skipped)) == ([], set(get_dcp_keys("run/step-500")))


async def test_large_task_that_loses_its_latest_is_decided_on_the_others(bucket):
    bucket.before_first_wave(lambda: bucket.discard(get_dcp_keys("run/step-2000")))
    await bucket.collect(**OPTIONS)
    assert bucket.get_prefixes() == {"run/step-1000", "run/step-1500"}


async def test_large_task_file_added_beyond_the_expected_page_is_seen(bucket):
    def add_files():
        for index in range(40):
            bucket.add(f"run/step-500/z{index}.pt", age=EXPIRED_AGE)

    bucket.before_first_wave(add_files)
    assert (await bucket.collect(**OPTIONS)).deleted == []


async def test_large_task_inside_a_small_one_is_listed_once(fake_bucket, monkeypatch):
    monkeypatch.setattr(partial_listing, "MAX_FULLY_LISTED_TASK_KEYS", 10)
    add_task(fake_bucket, "run", checkpoint_count=2, expired_count=1)
    add_task(fake_bucket, "run/inner", checkpoint_count=5, expired_count=1)
    report = await fake_bucket.collect(**OPTIONS)
    assert set(report.deleted) == {*get_dcp_keys("run/step-500"), *get_dcp_keys("run/inner/step-500")}


@pytest.mark.parametrize(("after", "expected"), [("run/step-500.~", 20), ("run/a-b-c-d.~", None)])
def test_page_limit_after_several_stems_is_dropped_on_minio(after, expected):
    assert ListingQuirks.MINIO.get_safe_limit(20, after, "run/") == expected


async def test_waves_of_trainer_runs_share_one_listing_one_poll_and_few_appends(small_waves):
    bucket = RecordingBucket()
    for task in range(10):
        for step in 1, 2:
            add_trainer_checkpoint(bucket, f"run-{task}/checkpoint-{step}", age=EXPIRED_AGE - step)
    assert (await bucket.collect("r", **OPTIONS)).totals.deleted == 20
    assert len(bucket.get_row_counts()) == 1
    assert len([prefix for prefix, _ in bucket.pages if prefix.endswith("~registered")]) == 1
    assert len([key for key in bucket.keys() if "journals/r/" in key]) < 10


async def test_waves_of_trainer_runs_see_a_best_pointer_from_a_new_run(fake_bucket, small_waves):
    for task in "ab":
        for step in 1, 2:
            add_trainer_checkpoint(fake_bucket, f"{task}/checkpoint-{step}", age=EXPIRED_AGE - step)
    fake_bucket.before_first_wave(
        lambda: add_trainer_checkpoint(fake_bucket, "new/checkpoint-9", age=0, best="b/checkpoint-1")
    )
    await fake_bucket.collect(**OPTIONS)
    assert {"a/checkpoint-1", "b/checkpoint-1"} & fake_bucket.get_prefixes() == {"b/checkpoint-1"}
