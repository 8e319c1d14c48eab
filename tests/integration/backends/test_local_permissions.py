"""Unreadable and group-writable directories, through the command line as users other than root."""

import os
import stat
import tempfile
import time
from pathlib import Path

import pytest

import asyncret
from asyncret.layouts.scope_keys import RECORDS_PREFIX, SCOPES_SEGMENT
from asyncret.testing import make_old
from asyncret_backends.local.arrival import backdate_file
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, build_manifest, get_dcp_keys

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="switching users needs root")

GROUP_ID = 61000
FIRST_USER, SECOND_USER = (61001, GROUP_ID), (61002, GROUP_ID)
DCP = "--layout", "torch-dcp", "--max-age", "7d", "--keep-last", "1"
NATIVE = "--layout", "native", "--max-age", "7d"


@pytest.fixture
def root():
    """pytest's own temporary directories are inaccessible to other users."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        (path := Path(directory).resolve() / "target").mkdir()
        yield path


def write_tasks(root, tasks, mode=0o775):
    for task in tasks:
        for step in 1, 2, 3:
            cli.write_files(root, get_dcp_keys(f"{task}/step-{step}"), 2 * EXPIRED_AGE - step * 3600)
    share_directories(root, mode)


def share_directories(root, mode=0o775):
    for directory, _, _ in os.walk(root):
        os.chown(directory, 0, GROUP_ID)
        os.chmod(directory, mode)


def list_directories(root):
    return sorted({key.rpartition("/")[0] for key in cli.list_files(root)})


def write_native_root(root):
    cli.write_files(root, ["swarm/native_resume/named", "swarm/native_resume/garbage"], EXPIRED_AGE)
    (path := root / "swarm/manifests/task/1.json").parent.mkdir(parents=True)
    path.write_bytes(build_manifest("task", 1, ["swarm/native_resume/named"]))
    backdate_file(path, time.time() - EXPIRED_AGE)
    share_directories(root)


@pytest.mark.parametrize("mode", [0o700, 0o744, 0o711], ids=["closed", "not searchable", "not listable"])
def test_collect_unreadable_checkpoint_keeps_its_task_and_collects_the_rest(root, mode):
    write_tasks(root, ["closed", "open"])
    (root / "closed/step-3").chmod(mode)
    report = cli.run_json("collect", root, *DCP, user=FIRST_USER)
    assert list_directories(root) == ["closed/step-1", "closed/step-2", "closed/step-3", "open/step-3"]
    assert any("closed/step-3/" in warning for warning in report["warnings"])


def test_collect_unreadable_part_of_a_checkpoint_keeps_all_its_files(root):
    cli.write_files(root, ["run/step-1/private/state"], 2 * EXPIRED_AGE - 3600)
    write_tasks(root, ["run"])
    (root / "run/step-1/private").chmod(0o700)
    cli.run("collect", root, *DCP, user=FIRST_USER)
    assert set(get_dcp_keys("run/step-1")) <= cli.list_files(root)


def test_collect_unresolvable_link_keeps_its_task_and_collects_the_rest(root):
    write_tasks(root, ["linked", "open"])
    (private := root.parent / "private").mkdir(mode=0o700)
    (private / "best").symlink_to(root / "linked/step-1")
    (root / "linked/best").symlink_to(private / "best")
    cli.run("collect", root, *DCP, user=FIRST_USER)
    assert (root / "linked/step-1/.metadata").exists()
    assert not (root / "open/step-1/.metadata").exists()


def test_collect_plain_files_beside_an_unreadable_directory_are_deleted(root):
    cli.write_files(root, ["log", "log.d/old"], EXPIRED_AGE)
    share_directories(root)
    (root / "log.d").chmod(0o700)
    os.utime(root / "log.d", (time.time() - EXPIRED_AGE,) * 2)
    totals = cli.run_json("collect", root, "--layout", "files", "--max-age", "7d", user=FIRST_USER)["totals"]
    assert (totals["eligible"], totals["deleted"]) == (1, 1)
    assert cli.list_files(root) == {"log.d/old"}


@pytest.mark.parametrize("directory", ["swarm/manifests/task", "swarm/manifests"])
def test_collect_unreadable_manifests_keep_every_object(root, directory):
    write_native_root(root)
    (root / directory).chmod(0o700)
    result = cli.run("collect", root, *NATIVE, user=FIRST_USER)
    assert directory in result.stdout + result.stderr
    assert len(cli.list_files(root)) == 3


def test_collect_native_root_beside_an_unreadable_directory_deletes_garbage(root):
    write_native_root(root)
    (root / "lost+found").mkdir(mode=0o700)
    cli.run("collect", root, *NATIVE, user=FIRST_USER)
    assert os.listdir(root / "swarm/native_resume") == ["named"]


@pytest.mark.anyio
async def test_collect_unreadable_history_records_keep_its_objects(root):
    async with asyncret.open(root, layout="native", max_age="7d") as store:
        async with store.history() as history:
            await history.commit("session", {"a.txt": b"first"})
            await history.commit("session", {"a.txt": b"second"})
        await make_old(store, "30d")
    share_directories(root)
    [scope] = root.glob(f"swarm/{SCOPES_SEGMENT}/*")
    (scope / RECORDS_PREFIX).chmod(0o700)
    expected = cli.list_files(root)
    report = cli.run_json("collect", root, *NATIVE, user=FIRST_USER)
    assert any("is kept whole" in warning for warning in report["warnings"])
    assert cli.list_files(root) == expected


def test_restore_unreadable_task_fails_instead_of_finding_no_checkpoint(root):
    write_native_root(root)
    (root / "swarm/manifests/task").chmod(0o700)
    result = cli.run("restore", root, "task", root / "output", user=FIRST_USER, expect=1)
    assert "Permission denied" in result.stderr


def test_plan_unreadable_target_fails(root):
    root.chmod(0o711)
    assert "Permission denied" in cli.run("plan", root, *DCP, user=FIRST_USER, expect=1).stderr


def test_collect_unreadable_holds_directory_deletes_nothing(root):
    write_tasks(root, ["run"])
    cli.run("hold", "add", root, "run/step-1", "--kind", "evidence")
    (root / ".asyncret/holds").chmod(0o700)
    assert "holds/" in cli.run("collect", root, *DCP, user=FIRST_USER, expect=1).stderr
    assert len(list_directories(root)) == 3


def test_verify_unreadable_directory_is_reported_and_its_objects_are_not_missing(root):
    write_native_root(root)
    (root / "swarm/native_resume").chmod(0o700)
    checks = cli.run_json("verify", root, user=FIRST_USER)["checks"]
    [problem] = [check for check in checks if check["status"] != "ok"]
    assert problem["status"] == "warning" and "swarm/native_resume/" in problem["message"]


def test_init_and_query_with_an_unreadable_directory_succeed(root):
    write_tasks(root, ["closed", "open"])
    (root / "closed").chmod(0o700)
    cli.run("init", root, user=FIRST_USER, cwd=root)
    assert "open/step-1" in cli.run("query", root, "true", user=FIRST_USER, cwd=root).stdout


@pytest.mark.parametrize("mode", [0o775, 0o2770])
def test_group_writable_target_second_user_holds_releases_and_collects(root, mode):
    write_tasks(root, ["run"], mode)
    first = cli.run_json("hold", "add", root, "run/step-1", "--kind", "evidence", user=FIRST_USER)
    cli.run("collect", root, *DCP, "--dry-run", "--run-id", "planned", user=FIRST_USER)
    cli.run("hold", "release", root, first["id"], user=SECOND_USER)
    cli.run("hold", "add", root, "run/step-1", "--kind", "restore", user=SECOND_USER)
    cli.run("collect", root, *DCP, "--run-id", "planned", user=SECOND_USER)
    assert list_directories(root) == ["run/step-1", "run/step-3"]
    assert not any(path.stat().st_mode & stat.S_IWOTH for path in root.rglob("*"))


def test_control_directory_created_by_root_is_usable_by_the_owner(root):
    write_tasks(root, ["run"], 0o755)
    os.chown(root, FIRST_USER[0], FIRST_USER[0])
    cli.run("collect", root, *DCP)
    cli.run("hold", "add", root, "run/step-3", "--kind", "restore", user=FIRST_USER)


def test_control_directory_in_a_sticky_directory_is_not_world_writable(root):
    write_tasks(root, ["run"])
    root.chmod(0o1777)
    cli.run("hold", "add", root, "run/step-3", "--kind", "restore", user=FIRST_USER)
    assert (root / ".asyncret/holds").is_dir()
    assert not any(path.stat().st_mode & stat.S_IWOTH for path in root.rglob("*"))
