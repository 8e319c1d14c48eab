"""Holds and runs through bind mounts.

Each scenario runs on real mounts in a private mount namespace. Where the kernel allows none, it runs on
the same mount table written to a file, without the assertions that need shared contents.
"""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import anyio
import pytest

import asyncret
from asyncret import RetentionRefused
from asyncret.coordination import mounts
from asyncret.coordination.mounts import MountTable
from tests.support import cli

FILES_POLICY = {"layout": "files", "max_age": 0.001, "settle": 0.001}
UNSHARE = ["unshare", "--map-root-user", "--mount"]
ROOT_MOUNT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"


class KernelMounter:
    shares_contents = True

    def bind(self, source, mount_point):
        mount_point.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "--bind", source, mount_point], check=True)

    def mount_file_system(self, mount_point):
        mount_point.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", mount_point], check=True)


class TableMounter:
    shares_contents = False

    def __init__(self, mountinfo):
        self.mountinfo = mountinfo
        self.mount_ids = count(2)
        self.devices = {}
        mountinfo.write_text(ROOT_MOUNT)

    def add_line(self, device, source, mount_point):
        mount_point.mkdir(parents=True, exist_ok=True)
        paths = " ".join(str(path).replace(" ", r"\040") for path in (source, mount_point))
        with self.mountinfo.open("a") as file:
            file.write(f"{next(self.mount_ids)} 1 {device} {paths} rw - ext4 /dev/sda1 rw\n")

    def bind(self, source, mount_point):
        self.add_line(*self.devices.get(source, ("8:1", source)), mount_point)

    def mount_file_system(self, mount_point):
        self.devices[mount_point] = f"0:{len(self.devices)}", "/"
        self.add_line(*self.devices[mount_point], mount_point)


async def add_hold(target, key):
    async with asyncret.open(target) as store:
        return await store.add_hold(key, kind="evidence")


async def collect_target(target):
    await anyio.sleep(0.02)
    async with asyncret.open(target, **FILES_POLICY) as store:
        return await store.collect(details=True)


async def create_control(target):
    async with asyncret.open(target) as store:
        return await store.create_control()


async def check_bind_mount_without_control_is_refused(root, mounter):
    source = root / "data/runs"
    mount_point = root / "container/my runs"
    cli.write_files(source, ["held", "free"], 60)
    hold = await add_hold(root / "data", "runs/held")
    mounter.bind(source, mount_point)
    await create_control(mount_point.parent)  # above the mount point, so the source's users cannot see it
    for operation in lambda: collect_target(mount_point), lambda: add_hold(mount_point, "free"):
        with pytest.raises(RetentionRefused, match="asyncret control create '") as refusal:
            await operation()
        assert refusal.value.reason == "bind_mount"
    with pytest.raises(RetentionRefused, match=hold.id):
        await create_control(mount_point)
    async with asyncret.open(mount_point, **FILES_POLICY) as store:
        assert "bind mount" in (await store.plan()).warnings[-1]
    assert sorted(os.listdir(source)) == ["free", "held"]


async def check_bind_mount_with_control_shares_holds(root, mounter):
    source = root / "data/runs"
    mount_point = root / "view"
    source.mkdir(parents=True)
    mounter.bind(source, mount_point)
    assert await create_control(mount_point) == []
    cli.write_files(mount_point, ["held-in-view", "free"], 60)
    await add_hold(mount_point, "held-in-view")
    if mounter.shares_contents:
        cli.write_files(source, ["held-in-source"], 60)
        await add_hold(source, "held-in-source")
        async with asyncret.open(source, **FILES_POLICY) as store:
            assert (await store.plan()).warnings == []
    report = await collect_target(mount_point)
    assert (report.deleted, report.warnings) == (["free"], [])


async def check_bind_mount_below_target_is_kept(root, mounter):
    source = root / "data/runs"
    target = root / "target"
    source.mkdir(parents=True)
    mounter.bind(source, target / "parent/mounted")
    cli.write_files(target, ["free", "parent/mounted/held"], 60)
    report = await collect_target(target)
    assert report.deleted == ["free"]
    assert "parent/mounted/ is kept: it is a bind mount" in report.warnings[0]
    with pytest.raises(RetentionRefused, match="bind mount"):
        await add_hold(target, "parent")


async def check_copied_control_in_bind_mount_is_refused(root, mounter):
    source = root / "data/runs"
    mount_point = root / "view"
    source.mkdir(parents=True)
    mounter.bind(source, mount_point)
    cli.write_files(mount_point, ["held"], 60)
    (root / "laptop").mkdir()
    await create_control(root / "laptop")
    (mount_point / ".asyncret").mkdir()
    (mount_point / ".asyncret/control.json").write_bytes(
        (root / "laptop/.asyncret/control.json").read_bytes()
    )
    with pytest.raises(RetentionRefused, match="is a copy"):
        await collect_target(mount_point)
    await create_control(mount_point)
    assert (await collect_target(mount_point)).deleted == ["held"]


async def check_whole_file_system_and_self_bind_are_collected(root, mounter):
    mounter.mount_file_system(root / "disk")
    (root / "writable").mkdir()
    mounter.bind(root / "writable", root / "writable")
    for target in root / "disk", root / "writable":
        cli.write_files(target, ["free"], 60)
        assert (await collect_target(target)).deleted == ["free"]


async def check_file_system_governed_through_other_mount_is_refused(root, mounter):
    mounter.mount_file_system(root / "data/disk")
    cli.write_files(root / "data/disk", ["held"], 60)
    await add_hold(root / "data", "disk/held")
    mounter.bind(root / "data/disk", root / "view")
    with pytest.raises(RetentionRefused, match="bind mount"):
        await collect_target(root / "view")


SCENARIOS = [function for name, function in list(globals().items()) if name.startswith("check_")]


def run_scenarios(root, mounter):
    for scenario in SCENARIOS:
        directory = root / scenario.__name__
        directory.mkdir()
        anyio.run(scenario, directory, mounter)


def can_mount(directory):
    try:
        probe = subprocess.run([*UNSHARE, "mount", "--bind", directory, directory], capture_output=True)
    except FileNotFoundError:
        return False
    return probe.returncode == 0


def test_mount_scenarios_pass(tmp_path, monkeypatch):
    if can_mount(tmp_path):
        command = [*UNSHARE, sys.executable, "-m", __name__, tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
        assert result.returncode == 0, result.stderr
    monkeypatch.setattr(mounts, "MOUNTINFO_PATH", tmp_path / "mountinfo")
    (tmp_path / "simulated").mkdir()
    run_scenarios(tmp_path / "simulated", TableMounter(tmp_path / "mountinfo"))


@pytest.mark.parametrize(
    ("lines", "is_subtree"),
    [
        ("2 1 8:2 / /data rw shared:1 - xfs /dev/sda2 rw", False),
        ("2 1 0:30 /@data /data rw - btrfs /dev/sda2 rw,subvolid=257,subvol=/@data", False),
        ("2 1 0:30 /@data/runs /data rw - btrfs /dev/sda2 rw,subvolid=257,subvol=/@data", True),
        ("2 1 8:2 /var/lib/docker/volumes/runs/_data /data rw - ext4 /dev/sda2 rw", True),
        ("2 1 8:2 /runs /data-2 rw - ext4 /dev/sda2 rw", False),
        ("2 1 8:2 /runs /data/run rw - ext4 /dev/sda2 rw\n3 1 0:9 / /data rw - tmpfs tmpfs rw", False),
        ("3 2 8:2 /runs /data rw - ext4 /dev/sda2 rw\n2 1 0:9 / /data rw - tmpfs tmpfs rw", True),
    ],
)
def test_mount_table_finds_visible_subtree_mounts(lines, is_subtree):
    assert MountTable((ROOT_MOUNT + lines).encode()).find_mount("data/run/").is_subtree == is_subtree


if __name__ == "__main__":
    run_scenarios(Path(sys.argv[1]), KernelMounter())
