"""What later runs read again, and that no state of the cache changes what is deleted."""

import os

import pytest

import asyncret
from asyncret.layouts import state_cache
from asyncret.sources.bucket import state_cache_factory
from asyncret_backends.errors import AccessDenied
from tests.layouts.listings import build_deepspeed, build_each, build_trainer
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket

pytestmark = pytest.mark.anyio
CACHE = ".asyncret/cache/"
STEPS = range(10, 60, 10)
KEEP_ALL = {"layout": "auto", "max_age": "365d"}
EXPIRE = {"layout": "auto", "max_age": "7d"}
# Run b names a checkpoint of run a as its best.
OBJECTS = build_each(lambda step: build_trainer(f"a/checkpoint-{step}", "out/a/checkpoint-10"), *STEPS)
OBJECTS |= build_each(lambda step: build_trainer(f"b/checkpoint-{step}", "out/a/checkpoint-20"), *STEPS)
STATE_KEYS = sorted(key for key in OBJECTS if key.endswith("trainer_state.json"))
KEPT = {"a/checkpoint-10", "a/checkpoint-20", "a/checkpoint-50", "b/checkpoint-20", "b/checkpoint-50"}


class RecordingBucket(FakeBucket):
    def __init__(self, objects):
        super().__init__()
        self.read_keys = []
        self.is_cache_denied = False
        for key, body in objects.items():
            self.add(key, body, age=EXPIRED_AGE)

    async def get(self, key, **options):
        if ".asyncret" not in key:
            self.read_keys.append(key)
        return await super().get(key, **options)

    async def put(self, key, body, **options):
        if self.is_cache_denied and key.startswith(CACHE):
            raise AccessDenied(key)
        return await super().put(key, body, **options)

    def pop_read_keys(self):
        keys, self.read_keys = sorted(self.read_keys), []
        return keys

    def list_segments(self):
        return sorted(key for key in self.keys() if key.startswith(CACHE))


async def create_cached_bucket(objects=OBJECTS):
    bucket = RecordingBucket(objects)
    await bucket.collect(**KEEP_ALL)
    assert bucket.list_segments() and bucket.pop_read_keys()
    return bucket


async def test_later_run_reads_only_new_states_and_keeps_references_across_tasks():
    bucket = await create_cached_bucket()
    for key, body in build_trainer("c/checkpoint-10", "out/b/checkpoint-30").items():
        bucket.add(key, body)
    await bucket.collect(**EXPIRE)
    assert bucket.pop_read_keys() == ["c/checkpoint-10/trainer_state.json"]
    assert bucket.get_prefixes() == KEPT | {"b/checkpoint-30", "c/checkpoint-10"}
    assert len(bucket.list_segments()) == 1


async def test_plan_of_a_subdirectory_uses_the_cache_and_writes_nothing():
    objects = build_each(lambda step: build_trainer(f"a/checkpoint-{step}"), *range(10, 20))
    bucket = await create_cached_bucket(objects)
    bucket.add("a/checkpoint-20/trainer_state.json", b'{"global_step": 20}')
    keys = set(bucket.keys())
    await bucket.plan("a/", **EXPIRE)
    assert bucket.pop_read_keys() == ["a/checkpoint-20/trainer_state.json"]
    assert set(bucket.keys()) == keys


@pytest.mark.parametrize("is_during_run", [False, True])
async def test_state_rewritten_with_the_same_size_and_time_is_read_again(is_during_run):
    bucket = await create_cached_bucket()
    key = "b/checkpoint-50/trainer_state.json"

    def rewrite_state():
        bucket.add(key, OBJECTS[key].replace(b"checkpoint-20", b"checkpoint-30"), age=EXPIRED_AGE)

    bucket.before_first_wave(rewrite_state) if is_during_run else rewrite_state()
    await bucket.collect(**EXPIRE)
    assert bucket.pop_read_keys() == [key]
    assert "a/checkpoint-30" in bucket.get_prefixes()


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "other content"])
async def test_damaged_segment_is_ignored_and_replaced(damage):
    bucket = await create_cached_bucket()
    [segment_key] = bucket.list_segments()
    body = (await bucket.get(segment_key)).body
    if damage == "other content":  # a valid segment, of files that name no best checkpoint of run a
        other = await create_cached_bucket(
            {key: data.replace(b"t-20", b"t-50") for key, data in OBJECTS.items()}
        )
        body = (await other.get(other.list_segments()[0])).body
    else:
        body = {"empty": b"", "truncated": body[:-5], "flipped": body[:40] + b"\xff\0" + body[42:]}[damage]
    bucket.add(segment_key, body)
    await bucket.collect(**EXPIRE)
    assert bucket.pop_read_keys() == STATE_KEYS
    assert bucket.get_prefixes() == KEPT
    assert (await bucket.get(segment_key)).body != body


async def test_entries_of_other_parser_code_are_ignored_and_expire(monkeypatch):
    bucket = await create_cached_bucket()
    [old_segment] = bucket.list_segments()
    monkeypatch.setattr(state_cache_factory, "compute_code_digest", lambda: "upgraded")
    bucket.time += 31 * DAY
    await bucket.collect(**KEEP_ALL)
    assert bucket.pop_read_keys() == STATE_KEYS
    assert old_segment not in bucket.list_segments()


async def test_pointer_file_is_read_by_every_run():
    objects = OBJECTS | build_each(lambda step: build_deepspeed(f"d/global_step{step}"), 1, 2, 3)
    bucket = await create_cached_bucket(objects | {"d/latest": b"global_step1"})
    await bucket.collect(**EXPIRE)
    assert bucket.pop_read_keys() == ["d/latest"]


async def test_denied_cache_does_not_fail_the_run():
    bucket = RecordingBucket(OBJECTS)
    bucket.is_cache_denied = True
    await bucket.collect(**EXPIRE)
    assert bucket.get_prefixes() == KEPT


async def test_variable_off_reads_every_state_and_another_value_is_refused(monkeypatch):
    bucket = await create_cached_bucket()
    monkeypatch.setenv("ASYNCRET_STATE_CACHE", "off")
    await bucket.collect(**EXPIRE)
    assert bucket.pop_read_keys() == STATE_KEYS
    monkeypatch.setenv("ASYNCRET_STATE_CACHE", "no")
    with pytest.raises(asyncret.InvalidInput, match="ASYNCRET_STATE_CACHE"):
        await bucket.plan(**EXPIRE)


def build_lightning_run(*steps):
    rows = "".join(f"{step},{abs(step - 499) / 1000 + 1:.30f}\n" for step in range(2000))
    checkpoints = {f"run/epoch=0-step={step}.ckpt": b"x" for step in steps}
    return checkpoints | {"run/metrics.csv": f"step,val_loss\n{rows}".encode()}


async def test_metrics_log_is_read_again_only_for_a_checkpoint_whose_row_was_dropped():
    bucket = RecordingBucket(build_lightning_run(100, 400, 900))
    options = {"keep_best": "auto"}
    await bucket.collect(**KEEP_ALL, **options)
    await bucket.collect(**KEEP_ALL, **options)
    assert bucket.pop_read_keys() == ["run/metrics.csv"]
    bucket.add("run/epoch=0-step=500.ckpt", b"x", age=EXPIRED_AGE)
    await bucket.collect(**EXPIRE, **options)
    assert bucket.pop_read_keys() == ["run/metrics.csv"]
    assert bucket.get_data_keys() == set(build_lightning_run(500, 900))


async def test_metrics_log_is_not_read_until_a_checkpoint_can_expire():
    bucket = RecordingBucket(build_lightning_run(100, 400, 900))
    await bucket.plan(**KEEP_ALL)
    assert bucket.pop_read_keys() == []
    report = await bucket.plan(**EXPIRE)
    assert any("step=400" in warning for warning in report.warnings)


@pytest.mark.parametrize(("age", "expected"), [(EXPIRED_AGE, ["run/metrics.csv"]), (60, [])])
async def test_collect_prefetches_an_unused_metrics_log_only_if_it_is_finished(age, expected):
    objects = build_lightning_run(100, 400, 900)
    bucket = RecordingBucket(objects)
    bucket.add("run/metrics.csv", objects["run/metrics.csv"], age=age)
    await bucket.collect(**KEEP_ALL)
    assert bucket.pop_read_keys() == expected
    await bucket.plan(**EXPIRE)
    assert bucket.pop_read_keys() + expected == ["run/metrics.csv"]


async def test_local_file_rewritten_under_its_etag_is_read_again(tmp_path, user_cache_path):
    for key, body in OBJECTS.items():
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(body)
    async with asyncret.open(tmp_path, **KEEP_ALL) as store:
        await store.collect()
        path = tmp_path / "b/checkpoint-50/trainer_state.json"
        status = path.stat()
        path.write_bytes(path.read_bytes().replace(b"checkpoint-20", b"checkpoint-99"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert any("checkpoint-99" in warning for warning in (await store.plan()).warnings)
    assert not (tmp_path / CACHE).exists() and not user_cache_path.exists()


def count_state_reads(server, command, max_age):
    requests = []
    server.sim.hook = requests.append
    cli.run(command, "s3://bench/runs", "--layout", "auto", "--max-age", max_age, server=server)
    return sum(request.operation == "get" and "trainer_state" in request.keys[0] for request in requests)


def test_user_cache_serves_plans_but_wrong_entries_in_it_cause_no_deletion(sim_server, user_cache_path):
    sim_server.sim.load((f"runs/{key}", EXPIRED_AGE, body) for key, body in OBJECTS.items())
    keys = sim_server.keys("bench")
    put_entry = state_cache.StateCache.put
    with pytest.MonkeyPatch.context() as patch:  # every entry is well-formed, and omits its best checkpoint
        wrong_state = state_cache.ParsedState(asyncret.State())
        patch.setattr(state_cache.StateCache, "put", lambda cache, key, _: put_entry(cache, key, wrong_state))
        assert count_state_reads(sim_server, "plan", "7d") == len(STATE_KEYS)
    assert count_state_reads(sim_server, "plan", "7d") == 0
    assert sim_server.keys("bench") == keys
    assert (user_cache_path / "asyncret/states").stat().st_mode & 0o077 == 0

    assert count_state_reads(sim_server, "collect", "7d") == len(STATE_KEYS)
    assert {key[len("runs/") :].rpartition("/")[0] for key in sim_server.keys("bench", "runs/")} == KEPT


def test_plan_with_an_unusable_user_cache_directory_succeeds(sim_server, user_cache_path):
    sim_server.sim.load((f"runs/{key}", EXPIRED_AGE, body) for key, body in OBJECTS.items())
    user_cache_path.parent.mkdir(exist_ok=True)
    user_cache_path.write_text("a file in place of the directory")
    assert count_state_reads(sim_server, "plan", "7d") == len(STATE_KEYS)
