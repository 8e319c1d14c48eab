"""`--archive-to` and `undo` between local directories."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from asyncret_backends.local import copying
from tests.support.cli import list_files, run, run_json, write_files
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

FIRST_KEYS = get_dcp_keys("t/step-1")
EXPIRED_KEYS = FIRST_KEYS + get_dcp_keys("t/step-2")


@pytest.fixture
def target(tmp_path):
    root = tmp_path.resolve() / "runs"
    for step in 1, 2, 3:
        write_files(root, get_dcp_keys(f"t/step-{step}"), EXPIRED_AGE - step)
    (root / FIRST_KEYS[0]).chmod(0o640)
    return root


@pytest.fixture(params=["same file system", "other file system", "no unnamed files"])
def archive(request, tmp_path, monkeypatch):
    if request.param == "other file system" and os.path.isdir("/dev/shm"):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            yield Path(directory, "cold")
        return
    if request.param == "no unnamed files":
        monkeypatch.setattr(copying, "_open_unnamed_file", lambda parent: None)
    yield tmp_path / "cold"


def collect(target, archive, **options):
    policy = "--layout", "torch-dcp", "--keep-last", "1", "--archive-to", archive
    return run_json("collect", target, *policy, "--run-id", "r", **options)


def describe_files(root, keys):
    paths = {key: root / key for key in keys}
    return {
        key: (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode) for key, path in paths.items()
    }


def test_collect_and_undo_keep_content_times_and_modes(target, archive):
    expected = describe_files(target, EXPIRED_KEYS)

    assert collect(target, archive)["totals"]["archived"] == 6
    assert describe_files(archive, list_files(archive)) == expected
    assert not (target / "t/step-1").exists()

    assert run_json("undo", target, "--run-id", "r", "--key", target / "t/step-1")["restored"] == 3
    report = run_json("undo", target, "--run-id", "r")
    assert (report["restored"], report["in_place"]) == (3, 3)
    assert describe_files(target, EXPIRED_KEYS) == expected
    (target / FIRST_KEYS[0]).write_text("rewritten in place")
    assert describe_files(archive, EXPIRED_KEYS) == expected


@pytest.mark.parametrize(("name", "match"), [("runs", "trash/**"), ("runs/trash", "**")])
def test_max_age_of_local_copy_counts_from_its_arrival_in_the_archive(target, name, match):
    def expire_archive(max_age):
        config = target.parent / "trash.toml"
        config.write_text(
            f'settle = 0.001\n[[rules]]\nmatch = "{match}"\nlayout = "files"\n'
            f"include_checkpoints = true\nmax_age = {max_age}\n"
        )
        return run_json("collect", target.parent / name, "--config", config)["totals"]["deleted"]

    collect(target, target / "trash")

    assert expire_archive('"7d"') == 0
    assert expire_archive(0.001) == len(EXPIRED_KEYS)


def test_undo_of_stripped_and_then_archived_checkpoint_without_marker_restores_it(tmp_path):
    target = tmp_path.resolve() / "runs"
    names = "mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_optim_states.pt"
    for step in 1, 2:
        write_files(target, [f"t/global_step{step}/{name}" for name in names], EXPIRED_AGE - step)
    expected_keys = list_files(target)
    command = "collect", target, "--layout", "deepspeed", "--archive-to", tmp_path / "cold"
    assert run_json(*command, "--drop-optimizer-after", "14d", "--run-id", "strip")["totals"]["archived"] == 1
    assert run_json(*command, "--keep-last", "1", "--run-id", "delete")["totals"]["archived"] == 1

    for run_id in "delete", "strip":
        assert run_json("undo", target, "--run-id", run_id, "--key", "t/global_step1")["restored"] == 1

    assert list_files(target) == expected_keys


def test_different_file_of_same_size_and_time_in_archive_is_a_conflict(target, tmp_path):
    key = FIRST_KEYS[0]
    write_files(tmp_path / "cold", [key], 0)
    (tmp_path / "cold" / key).write_text(key.upper())
    os.utime(tmp_path / "cold" / key, ns=(0, (target / key).stat().st_mtime_ns))

    report = collect(target, tmp_path / "cold", expect=1)

    assert list(report["errors"]) == [key]
    assert set(FIRST_KEYS) <= list_files(target)
    assert (tmp_path / "cold" / key).read_text() == key.upper()


def test_equal_file_with_another_time_in_archive_counts_as_copied(target, tmp_path):
    write_files(tmp_path / "cold", FIRST_KEYS, 100)
    assert collect(target, tmp_path / "cold")["totals"]["archived"] == 6
    assert run_json("undo", target, "--run-id", "r")["restored"] == 6


def test_full_disk_keeps_the_checkpoints_and_leaves_no_partial_file(target, archive, monkeypatch):
    def fail_to_write(source, copy, size):
        os.write(copy, b"part")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(copying, "_copy_content", fail_to_write)
    report = collect(target, archive, expect=1)
    assert "No space left" in next(iter(report["errors"].values()))
    assert (set(EXPIRED_KEYS) - list_files(target), list_files(archive)) == (set(), set())


@pytest.mark.parametrize(
    ("location", "message"), [("s3://cold", "cannot copy from"), (__file__, "is a file")]
)
def test_unsupported_archive_is_refused(target, location, message):
    assert (
        message
        in run(
            "collect", target, "--layout", "auto", "--keep-last", "1", "--archive-to", location, expect=2
        ).stderr
    )
    assert not (target / ".asyncret").exists()
