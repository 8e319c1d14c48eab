"""Checkpoints whose parts are in several directories."""

import pytest

from tests.layouts.listings import build_dcp, build_files
from tests.policy.helpers import add_save, collect_steps

pytestmark = pytest.mark.anyio


def list_steps(fake_bucket, directory):
    keys = (
        key.removeprefix(directory + "/")
        for key in fake_bucket.get_data_keys()
        if key.startswith(directory + "/")
    )
    return {int(key.partition("/")[0].removeprefix("step-")) for key in keys}


@pytest.mark.parametrize(
    ("first", "second", "second_files"),
    [
        ("run/node-0", "run/node-1", ["__1_0.distcp"]),
        ("run/master-0/ckpt", "run/worker-0/ckpt", ["__1_0.distcp"]),
        ("run/alder/ckpt", "run/birch/ckpt", ["__1_0.distcp"]),
        ("run/model", "run/optim", ["__0_0.distcp", ".metadata"]),
    ],
)
async def test_step_kept_in_one_directory_is_kept_in_all(fake_bucket, first, second, second_files):
    for step in range(1, 9):
        add_save(fake_bucket, build_files(f"{first}/step-{step}", "__0_0.distcp", ".metadata"), step)
        if step <= 5:
            add_save(fake_bucket, build_files(f"{second}/step-{step}", *second_files), step)
    await collect_steps(fake_bucket, keep_last=2)
    assert (list_steps(fake_bucket, first), list_steps(fake_bucket, second)) == ({4, 5, 7, 8}, {4, 5})


async def test_separate_runs_keep_their_own_steps(fake_bucket):
    for run, last_step in ("seed-0", 8), ("seed-1", 5):
        for step in range(1, last_step + 1):
            add_save(fake_bucket, build_dcp(f"{run}/step-{step}", ".metadata"), step)
    await collect_steps(fake_bucket, keep_last=2)
    assert (list_steps(fake_bucket, "seed-0"), list_steps(fake_bucket, "seed-1")) == ({7, 8}, {4, 5})


async def test_max_bytes_counts_each_part_once(fake_bucket):
    for step in range(1, 6):
        for node in 0, 1:
            add_save(fake_bucket, build_files(f"node-{node}/step-{step}", f"__{node}_0.distcp"), step)
    assert await collect_steps(fake_bucket, max_bytes=600) == {3, 4, 5}
