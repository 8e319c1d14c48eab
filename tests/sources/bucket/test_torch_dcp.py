"""Scans of a framework layout, whose checkpoints are kept or deleted with all their files."""

import pytest

from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, FakeBucket, build_policy

pytestmark = pytest.mark.anyio
MAX_AGE_OPTIONS = {"layout": "torch-dcp", "max_age": "7d"}


async def collect_and_get_steps(fake_bucket, **options):
    await fake_bucket.collect(layout="torch-dcp", **options)
    assert (await fake_bucket.plan(layout="torch-dcp", **options)).totals.eligible == 0
    return {int(prefix.rpartition("-")[2]) for prefix in fake_bucket.get_prefixes()}


async def test_incomplete_checkpoint_does_not_displace_last_complete_one(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-100")
    fake_bucket.add_dcp_checkpoint("run/step-200", age=EXPIRED_AGE - 60, marker=False)
    assert await collect_and_get_steps(fake_bucket, keep_last=1) == {100, 200}


async def test_incomplete_checkpoint_superseded_in_step_and_time_expires(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-100", age=EXPIRED_AGE + 60, marker=False)
    fake_bucket.add_dcp_checkpoint("run/step-150", age=EXPIRED_AGE - 60, marker=False)
    fake_bucket.add_dcp_checkpoint("run/step-200")
    assert await collect_and_get_steps(fake_bucket, max_age="7d") == {150, 200}


async def test_task_without_complete_checkpoint_keeps_newest_and_any_with_more_files(fake_bucket):
    for step, ranks in (1, 4), (2, 4), (3, 2), (4, 2):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", marker=False, ranks=ranks)
    assert await collect_and_get_steps(fake_bucket, max_age="7d") == {2, 4}


async def test_steps_of_different_lengths_compare_numerically(fake_bucket):
    for step in 400, 600, 800, 1000:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}")
    assert await collect_and_get_steps(fake_bucket, keep_last=3) == {600, 800, 1000}


async def test_task_after_rollback_keeps_highest_step_and_last_written(fake_bucket):
    for step in 500, 600, 700:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=EXPIRED_AGE - step)
    fake_bucket.add_dcp_checkpoint("run/step-100", age=10 * DAY)
    assert await collect_and_get_steps(fake_bucket, keep_last=2) == {600, 700, 100}


@pytest.mark.parametrize("later_count", [1, 2, 5])
async def test_checkpoint_with_more_content_is_kept_after_any_number_of_smaller_ones(
    fake_bucket, later_count
):
    for step in range(1, 3 + later_count):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=EXPIRED_AGE - step, ranks=8 if step < 3 else 4)
    assert await collect_and_get_steps(fake_bucket, keep_last=1) == {2, 2 + later_count}


@pytest.mark.parametrize("marker", [True, False])
async def test_resharding_to_fewer_ranks_with_same_size_keeps_no_old_checkpoint(fake_bucket, marker):
    for step in range(1, 8):
        ranks = 8 if step < 3 else 4
        fake_bucket.add_dcp_checkpoint(
            f"run/step-{step}", age=EXPIRED_AGE - step, ranks=ranks, size=800 // ranks, marker=marker
        )
    assert await collect_and_get_steps(fake_bucket, keep_last=2) == {6, 7}


async def test_weights_only_checkpoint_keeps_previous_full_one_and_step_zero(fake_bucket):
    for step, size in (0, 100), (100, 100), (200, 100), (300, 20):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=EXPIRED_AGE - step, size=size)
    assert await collect_and_get_steps(fake_bucket, max_age="7d") == {0, 200, 300}


async def test_task_with_unsettled_checkpoints_keeps_newest_settled_one(fake_bucket):
    for step, age in (1, 3 * HOUR), (2, 2 * HOUR), (3, 600), (4, 60):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=age)
    assert await collect_and_get_steps(fake_bucket, keep_last=1) == {2, 3, 4}


async def test_checkpoint_with_shard_much_newer_than_marker_is_unverified(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-1")
    fake_bucket.add_dcp_checkpoint("run/step-2")
    fake_bucket.add("run/step-2/__1_0.distcp", b"y" * 10, age=EXPIRED_AGE - 2 * HOUR)
    assert await collect_and_get_steps(fake_bucket, max_age="7d") == {1, 2}


async def test_checkpoint_with_per_rank_metadata_is_complete_only_with_every_rank(fake_bucket):
    for step, ranks in (1, 2), (2, 2), (3, 1):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", marker=False, age=EXPIRED_AGE - step)
        for rank in range(ranks):
            fake_bucket.add(f"run/step-{step}/__{rank}.metadata", age=EXPIRED_AGE - step)
    assert await collect_and_get_steps(fake_bucket, max_age="7d") == {2, 3}


async def test_idle_task_loses_last_checkpoint_unless_any_key_in_it_is_written(fake_bucket):
    fake_bucket.add_dcp_checkpoint("idle/step-1")
    fake_bucket.add_dcp_checkpoint("busy/step-1")
    fake_bucket.add("busy/logs/today.txt")
    await fake_bucket.collect(**MAX_AGE_OPTIONS, idle_after="14d")
    assert fake_bucket.get_prefixes() == {"busy/step-1", "busy/logs"}


async def test_series_under_one_prefix_are_ranked_separately(fake_bucket):
    for name in "step_1", "step_2", "epoch_1":
        fake_bucket.add_dcp_checkpoint(f"run/{name}")
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert fake_bucket.get_prefixes() == {"run/step_2", "run/epoch_1"}


@pytest.mark.parametrize("page_size", [2, 1000])
async def test_checkpoint_is_deleted_whole_and_numbered_run_is_not_a_checkpoint(page_size):
    fake_bucket = FakeBucket(page_size=page_size)
    for run in "run-1", "run-2":
        fake_bucket.add_dcp_checkpoint(run)  # an export at the run's root
        fake_bucket.add(f"{run}/logs-1/out.txt", age=EXPIRED_AGE)
        for step in 1, 2:
            fake_bucket.add_dcp_checkpoint(f"{run}/step-{step}")
            fake_bucket.add(f"{run}/step-{step}/loader/rank-0/state.pt", age=EXPIRED_AGE)
            fake_bucket.add(f"{run}/step-{step}/", age=EXPIRED_AGE)
    initial_keys = fake_bucket.get_data_keys()
    report = await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert fake_bucket.get_data_keys() == {key for key in initial_keys if "/step-1/" not in key}
    assert report.decisions["run-1/.metadata"] == report.decisions["run-1/logs-1/out.txt"] == "unknown_class"
    assert report.totals.scanned == len(initial_keys)


async def test_directory_marker_alone_is_not_a_checkpoint(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/c4")
    fake_bucket.add("run/c5/", age=EXPIRED_AGE)
    fake_bucket.add("run/c5/x")
    fake_bucket.add("run/c9/", age=EXPIRED_AGE)
    for options in (
        MAX_AGE_OPTIONS,
        {"layout": "files", "max_age": "40d"},
        {"layout": "files", "max_age": "7d"},
    ):
        await fake_bucket.collect(**options)
        assert {"run/c5/x", "run/c5/", "run/c9/"} <= fake_bucket.get_data_keys()
        assert "run/c4/.metadata" in fake_bucket.get_data_keys()


async def test_files_rule_matching_part_of_kept_checkpoint_does_not_delete_it(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-1")
    fake_bucket.add("run/step-1/config.json", age=EXPIRED_AGE)
    fake_bucket.add("run/notes.json", age=EXPIRED_AGE)
    rules = [
        {"match": "**/*.json", "layout": "files", "corpus": "swarm", "data_class": "preview"},
        {"match": "**", "layout": "torch-dcp", "corpus": "swarm"},
    ]
    report = await fake_bucket.collect(config={"rules": rules, "policies": [build_policy()]})
    assert report.deleted == ["run/notes.json"]
