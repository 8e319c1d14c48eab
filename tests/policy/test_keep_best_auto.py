"""`keep_best = "auto"`."""

import pytest

import asyncret
from asyncret.policy.metric_names import infer_modes, is_validation_metric
from tests.layouts import listings
from tests.policy.helpers import DEFAULT_OPTIONS, add_save, collect_steps

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("metric", "modes", "is_validation"),
    [
        ("eval_loss", ("min",), True),
        ("Loss/Validation", ("min",), True),
        ("valAcc", ("max",), True),
        ("eval_rouge2", ("max",), True),
        ("val_mIoU", ("max",), True),
        ("eval_reward_loss", ("min", "max"), True),
        ("eval_runtime", (), True),
        ("train_loss", ("min",), False),
        ("interval_error", ("min",), False),
    ],
)
def test_metric_name_shows_direction_and_validation(metric, modes, is_validation):
    assert infer_modes(metric) == modes
    assert is_validation_metric(metric) == is_validation


async def test_auto_keeps_best_of_trainer_without_recorded_best(fake_bucket):
    for step in range(1, 9):
        add_save(fake_bucket, listings.build_trainer(f"run/checkpoint-{step}", loss=abs(step - 2)), step)
    assert await collect_steps(fake_bucket, **DEFAULT_OPTIONS) == {2, 6, 7, 8}


async def test_auto_keeps_best_by_each_validation_metric(fake_bucket):
    for step in range(10, 90, 10):
        metrics = f"-val_loss={abs(step - 20)}-val-acc={-abs(step - 30)}-train_loss={step}"
        add_save(
            fake_bucket, listings.build_files("run", listings.format_lightning_name(step, metrics)), step
        )
    assert await collect_steps(fake_bucket, **DEFAULT_OPTIONS) == {20, 30, 60, 70, 80}


async def test_auto_has_no_effect_on_task_without_validation_metric(fake_bucket):
    for step in 1, 2:
        add_save(fake_bucket, listings.build_dcp(f"run/step-{step}", ".metadata"), step)
    report = await fake_bucket.collect(layout="auto", keep_best="auto", max_age="7d", idle_after="1d")
    assert (fake_bucket.get_data_keys(), report.warnings) == (set(), [])


@pytest.mark.parametrize(("value", "message"), [("Auto", 'is not "auto"'), ({"metric": "a"}, "equired")])
async def test_invalid_keep_best_is_refused(fake_bucket, value, message):
    with pytest.raises(asyncret.InvalidInput, match=message):
        await fake_bucket.plan(layout="auto", keep_best=value)
