import pytest

from asyncret import InvalidInput
from tests.collector.strip.helpers import add_trainer_checkpoint, add_trainer_run, finish_task, get_steps
from tests.support.fake_bucket import DAY

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("options", "expected_steps"),
    [
        ({}, {1, 2, 3, 4}),
        ({"idle_after": "30d"}, {1, 2, 3, 4}),
        ({"idle_after": "7d"}, {3, 4}),
        ({"idle_after": "7d", "max_age": "1d"}, {3, 4}),
        ({"idle_after": "7d", "max_age": "90d", "keep_last": 4, "keep_every": 1, "keep_daily": 9}, {3, 4}),
        ({"idle_after": "7d", "keep_best": {"metric": "eval_loss", "mode": "max"}}, {1, 3, 4}),
    ],
)
async def test_idle_keep_last_limits_only_an_ended_task(versioned_bucket, options, expected_steps):
    add_trainer_run(versioned_bucket)
    await versioned_bucket.collect(layout="auto", idle_keep_last=2, **options)
    assert get_steps(versioned_bucket) == expected_steps
    assert (await versioned_bucket.plan(layout="auto", idle_keep_last=2, **options)).totals.eligible == 0


async def test_idle_keep_last_with_hold_and_reference_keeps_both(versioned_bucket):
    add_trainer_run(versioned_bucket, best=1)
    await finish_task(versioned_bucket)
    async with versioned_bucket.open(layout="auto", idle_keep_last=1) as store:
        await store.add_hold("run/checkpoint-2", kind="evidence")
        await store.collect()
    assert get_steps(versioned_bucket) == {1, 2, 4}


async def test_idle_keep_last_with_write_after_planning_deletes_nothing(versioned_bucket):
    add_trainer_run(versioned_bucket)
    versioned_bucket.before_first_wave(lambda: add_trainer_checkpoint(versioned_bucket, 5, age=0))
    await versioned_bucket.collect(layout="auto", idle_keep_last=1, idle_after="7d")
    assert versioned_bucket.removed == []


async def test_idle_keep_last_with_poorer_last_save_keeps_the_fallback(versioned_bucket):
    add_trainer_run(versioned_bucket)
    add_trainer_checkpoint(versioned_bucket, 5, 20 * DAY, files={"model.safetensors": 1})
    await versioned_bucket.collect(layout="auto", idle_keep_last=1, idle_after="7d")
    assert get_steps(versioned_bucket) == {4, 5}


@pytest.mark.parametrize("options", [{"idle_keep_last": 0}, {"drop_optimizer_after": "0d"}])
async def test_setting_of_zero_is_refused(versioned_bucket, options):
    with pytest.raises(InvalidInput, match=next(iter(options)).replace("_", "-")):
        await versioned_bucket.plan(layout="auto", **options)
