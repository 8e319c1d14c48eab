"""Files that were added to a checkpoint long after its save."""

import pytest

from tests.layouts import listings
from tests.policy.helpers import FIRST_SAVE_AGE, add_save, collect_steps
from tests.support.fake_bucket import DAY, HOUR

pytestmark = pytest.mark.anyio
BUILDERS = {
    "checkpoint-": listings.build_trainer,
    "step-": lambda directory: listings.build_dcp(directory, ".metadata"),
    "step_": listings.build_accelerate,
}


@pytest.mark.parametrize("merged_steps", [{2}, {2, 3}, {1, 2, 3}, {5, 6, 7, 8}, {8}])
@pytest.mark.parametrize("prefix", BUILDERS)
async def test_checkpoint_with_late_files_that_neighbours_lack_is_kept(fake_bucket, prefix, merged_steps):
    for step in range(1, 9):
        add_save(fake_bucket, BUILDERS[prefix](f"run/{prefix}{step}"), step)
    for step in merged_steps:
        add_save(
            fake_bucket,
            listings.build_files(f"run/{prefix}{step}", "merged/model.bin", size=50_000),
            step,
            7 * DAY,
        )
    baseline = {4} if len(merged_steps) == 4 else set()
    assert await collect_steps(fake_bucket, keep_last=2) == merged_steps | {7, 8} | baseline


async def test_addition_in_an_ended_task_without_keep_rules_is_kept(fake_bucket):
    for step in 1, 2:
        add_save(fake_bucket, listings.build_trainer(f"run/checkpoint-{step}"), step)
    add_save(fake_bucket, listings.build_files("run/checkpoint-1", "notes.md"), 1, 7 * DAY)
    assert await collect_steps(fake_bucket, max_age="7d", idle_after="1d") == {1}


async def test_late_file_in_every_checkpoint_is_not_an_addition(fake_bucket):
    for step in range(1, 9):
        age = (8 - step) * DAY + 2 * HOUR
        for key, body in listings.build_trainer(f"run/checkpoint-{step}").items():
            fake_bucket.add(key, body, age=age)
        if step < 8:
            fake_bucket.add(f"run/checkpoint-{step}/eval.json", b"{}", age=age - 5 * HOUR)
    assert await collect_steps(fake_bucket, keep_last=2) == {7, 8}


async def test_slow_unmarked_upload_before_interrupted_saves_is_not_an_addition(fake_bucket):
    for step in range(1, 9):
        names = [*(f"random_states_{rank}.pkl" for rank in range(3)), "optimizer.bin"][: 4 if step < 8 else 3]
        for index, name in enumerate(names):
            fake_bucket.add(
                f"run/step_{step}/{name}", b"x" * 100, age=FIRST_SAVE_AGE - step * DAY - index * 80 * 60
            )
    assert await collect_steps(fake_bucket, keep_last=2) == {6, 7, 8}


@pytest.mark.parametrize("change", ["fewer ranks", "no optimizer", "resumed lately"])
async def test_additions_are_kept_when_later_saves_differ(fake_bucket, change):
    for step in range(1, 7):
        directory, is_later = f"run/checkpoint-{step}", step > 3
        ranks = range(4 if is_later and change == "fewer ranks" else 8)
        objects = listings.build_trainer(directory, optimizer=not (is_later and change == "no optimizer"))
        objects |= listings.build_files(directory, *(f"rng_state_{rank}.pth" for rank in ranks), size=1)
        add_save(
            fake_bucket,
            objects,
            step,
            FIRST_SAVE_AGE - 3 * DAY if is_later and change == "resumed lately" else 0,
        )
        if not is_later:
            add_save(fake_bucket, listings.build_files(directory, "merged/model.bin"), step, 7 * DAY)
    assert await collect_steps(fake_bucket, keep_last=1) == {1, 2, 3, 6}


async def test_routine_report_missing_from_one_checkpoint_is_not_an_addition(fake_bucket):
    for step in range(1, 21):
        add_save(fake_bucket, listings.build_trainer(f"run/checkpoint-{step}"), step)
        if step != 9:
            add_save(fake_bucket, {f"run/checkpoint-{step}/eval_results.json": b"{}"}, step, DAY)
    assert await collect_steps(fake_bucket, keep_last=2) == {9, 19, 20}
