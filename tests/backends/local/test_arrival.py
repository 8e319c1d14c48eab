"""Files that arrive with a preserved modification time, and files with several hard links."""

import os
import re
import shutil
import subprocess
import time

import pytest

import asyncret
from asyncret.testing import make_old
from asyncret_backends.local import LocalStore
from asyncret_backends.local.arrival import backdate_file
from asyncret_backends.local.deletion import get_quarantine_name
from asyncret_backends.prefixed_store import PrefixedStore
from tests.backends.helpers import remove_entries
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, build_manifest, get_dcp_keys

pytestmark = pytest.mark.anyio

DCP = {"layout": "torch-dcp", "max_age": "7d", "keep_last": 1, "destructive": True}
FILES = {"layout": "files", "max_age": "7d", "destructive": True}
SETTLE_SECONDS = 1
CLOCK_TICK_SECONDS = 0.02


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


async def collect(target, *, run_id=None, **options):
    async with asyncret.open(target, **options) as store:
        return await store.collect(run_id)


def write_steps(directory, steps):
    for step in steps:
        cli.write_files(directory, get_dcp_keys(f"run/step-{step}"), 2 * EXPIRED_AGE - step * 3600)


def write_with_old_mtime(directory, keys, age=EXPIRED_AGE):
    """Unlike `cli.write_files`, does not mask the change time."""
    cli.write_files(directory, keys, age)
    for key in keys:
        os.utime(directory / key, (int(time.time() - age),) * 2)


def list_steps(target):
    return sorted({int(key.split("/")[1].removeprefix("step-")) for key in cli.list_files(target)})


def extract_with_tar(source, destination):
    archive = source.parent / "checkpoint.tar"
    subprocess.run(["tar", "cf", archive, "-C", source.parent, source.name], check=True)
    subprocess.run(["tar", "xf", archive, "-C", destination.parent], check=True)


def link_files(source, destination):
    write_with_old_mtime(source, [".metadata"], age=2 * EXPIRED_AGE - 3600)
    shutil.copytree(source, destination, copy_function=os.link)


@pytest.mark.parametrize("transfer", [extract_with_tar, shutil.copytree, link_files])
async def test_collect_checkpoint_with_preserved_mtime_is_kept_for_settle(root, transfer):
    write_steps(root / "archive", [1])
    write_steps(target := root / "target", [2, 3])
    transfer(root / "archive/run/step-1", target / "run/step-1")
    await collect(target, **DCP)
    assert list_steps(target) == [1, 3]
    time.sleep(SETTLE_SECONDS + CLOCK_TICK_SECONDS)
    await collect(target, settle=SETTLE_SECONDS, **DCP)
    assert list_steps(target) == [3]


async def test_explain_copied_checkpoint_settles_after_its_arrival(root):
    write_steps(root, [2])
    write_with_old_mtime(root, get_dcp_keys("run/step-1"), age=2 * EXPIRED_AGE)
    async with asyncret.open(root, **DCP) as store:
        assert re.search(r"settles on .* \(in (59|60)m", (await store.explain("run/step-1")).outlook)


def test_cli_checkpoint_still_arriving_is_kept(root):
    write_steps(root / "archive", [1])
    write_steps(target := root / "target", [2, 3])
    (target / "run/step-1").mkdir()
    shutil.copy2(root / "archive/run/step-1/__0_0.distcp", target / "run/step-1")
    flags = "--layout", "torch-dcp", "--max-age", "7d", "--keep-last", "1"
    assert re.search(r"have settled, at .* \(in (59|60)m", cli.run("plan", target, *flags).stdout)
    cli.run("collect", target, *flags)
    assert list_steps(target) == [1, 3]


async def test_collect_native_objects_arriving_before_their_manifest_are_kept(root):
    cli.write_files(root, ["swarm/native_resume/a", "swarm/native_resume/garbage"], EXPIRED_AGE)
    (path := root / "swarm/manifests/task/1.json").parent.mkdir(parents=True)
    path.write_bytes(build_manifest("task", 1, ["swarm/native_resume/a"]))
    backdate_file(path, time.time() - EXPIRED_AGE)
    write_with_old_mtime(root, ["swarm/native_resume/arriving"])
    await collect(root, layout="native", max_age="7d", destructive=True)
    assert set(os.listdir(root / "swarm/native_resume")) == {"a", "arriving"}


async def test_collect_dry_run_resumes_after_chmod(root):
    write_with_old_mtime(root, ["a", "b"])
    await collect(root, run_id="run", **{**FILES, "destructive": False})
    (root / "a").chmod(0o600)
    assert (await collect(root, run_id="run", **FILES)).totals.deleted == 2


async def test_make_old_is_seen_by_another_store(root):
    for step in 1, 2:
        write_with_old_mtime(root, get_dcp_keys(f"run/step-{step}"), age=0)
    async with asyncret.open(root, **DCP) as store:
        await make_old(store, "30d")
    await collect(root, **DCP)
    assert list_steps(root) == [2]


async def list_changed_after(root, prepare, change):
    """Return the keys that have a later `changed` after `change` than before it."""
    store = PrefixedStore(LocalStore(), f"{root}/"[1:])
    prepare()
    before = {entry.etag: entry.changed for entry in await store.list_prefix("")}
    time.sleep(CLOCK_TICK_SECONDS)
    await change(store)
    return [entry.key for entry in await store.list_prefix("") if entry.changed > before[entry.etag]]


async def test_changed_after_moving_a_directory_is_later(root):
    async def move_directory(store):
        (root / "archive/step-1").rename(root / "run/step-1")

    keys = ["archive/step-1/shards/a", "run/step-2/a"]
    changed = await list_changed_after(root, lambda: write_with_old_mtime(root, keys), move_directory)
    assert changed == ["run/step-1/shards/a"]


async def test_changed_after_adding_a_hard_link_is_later_for_the_new_link_only(root):
    async def add_link(store):
        (root / "new").mkdir()
        os.link(root / "old/a", root / "new/a")

    def prepare():
        write_with_old_mtime(root, ["old/a"])
        os.utime(root / "old")

    assert await list_changed_after(root, prepare, add_link) == ["new/a"]


async def test_changed_after_deleting_another_hard_link_is_unchanged(root):
    def prepare():
        write_with_old_mtime(root, ["one/a"])
        (root / "two").mkdir()
        os.link(root / "one/a", root / "two/a")

    async def delete_link(store):
        await remove_entries(store, await store.list_prefix("one/"))

    assert await list_changed_after(root, prepare, delete_link) == []


async def test_changed_after_recovering_a_quarantined_file_is_unchanged(root):
    async def quarantine_and_recover(store):
        entries = await store.list_prefix("")
        (root / "a").rename(root / get_quarantine_name("a"))
        await store.capabilities.file_system.recover_deletes(entries)

    assert (
        await list_changed_after(root, lambda: write_with_old_mtime(root, ["a"]), quarantine_and_recover)
        == []
    )


async def test_collect_hard_linked_checkpoints_in_several_waves_are_all_deleted(root):
    keys = [f"run/step-1/__{rank}_0.distcp" for rank in range(250)] + ["run/step-1/.metadata"]
    write_with_old_mtime(root, keys)
    for step in 2, 3:
        shutil.copytree(root / "run/step-1", root / f"run/step-{step}", copy_function=os.link)
    time.sleep(SETTLE_SECONDS + CLOCK_TICK_SECONDS)
    report = await collect(root, settle=SETTLE_SECONDS, **DCP)
    assert list_steps(root) == [3]
    assert (report.totals.deleted, report.totals.freed_bytes) == (2 * len(keys), 0)


async def test_freed_bytes_count_a_file_once_its_last_link_is_deleted(root):
    cli.write_files(target := root / "target", ["plain", "linked-outside", "one/linked-inside"], EXPIRED_AGE)
    os.link(target / "linked-outside", root / "backup")
    (target / "two").mkdir()
    os.link(target / "one/linked-inside", target / "two/linked-inside")
    expected = len("plain") + len("one/linked-inside")
    totals = (await collect(target, run_id="run", **FILES)).totals
    assert (totals.deleted, totals.freed_bytes) == (4, expected)
    from_journal = await collect(target, run_id="run", **FILES)
    assert from_journal.already_finished and from_journal.totals.freed_bytes == expected
