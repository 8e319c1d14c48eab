"""Layouts that a user declares, in TOML or in Python."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

import asyncret
from asyncret import Framework, State, StateFile
from tests.layouts.listings import INCOMPLETE, LATEST, build_bucket, build_each, build_files, get_keep_reasons
from tests.support.fake_bucket import build_policy

pytestmark = pytest.mark.anyio
DECLARATION = {
    "name": "mine",
    "pattern": "snap.{step}",
    "marker": "DONE",
    "pointer": "now.txt",
    "metrics": "m.json",
}
RULES = [{"match": "**", "layout": "mine", "corpus": "swarm"}]


def build_config(*layouts, **fields):
    return {"layouts": list(layouts), "rules": RULES, "policies": [build_policy(**fields)]}


def build_snapshot(step):
    return build_files(f"r/snap.{step}", "w.bin", "DONE") | {
        f"r/snap.{step}/m.json": b'{"v": {"acc": "%d"}}' % -step
    }


def build_layout_with_pointer(step):
    file = StateFile("now.txt", lambda text: State(resume=[step]))
    return Framework(name="mine", pattern=r"snap\.(?P<step>\d+)", markers="DONE", task_files=[file])


@pytest.mark.parametrize("pointer", [b"3\n", b"snap.3", b"/mnt/r/snap.3/"])
async def test_toml_layout_applies_marker_pointer_and_metrics(pointer):
    other_objects = (
        build_files("r/snap.6", "w.bin")
        | build_files("r/snapX1", "DONE")
        | build_files("photos/snap.1", "cat.jpg")
    )
    fake_bucket = build_bucket(
        build_each(build_snapshot, 1, 2, 3, 4, 5) | other_objects | {"r/now.txt": pointer}
    )
    report = await fake_bucket.collect(
        config=build_config(DECLARATION, keep_best={"metric": "v/acc", "mode": "max"})
    )
    assert get_keep_reasons(report) == {
        "r/snap.1/": "kept_by_rule: keep_best",
        "r/snap.3/": "latest_checkpoint: named by r/now.txt",
        "r/snap.5/": LATEST,
        "r/snap.6/": INCOMPLETE,
    }
    assert set(report.deleted) == set(build_each(build_snapshot, 2, 4))


async def test_toml_file_layout_applies_series_and_wildcards():
    fake_bucket = build_bucket(build_files("r", "g_9_a.pt", "g_10_b.pt", "d_1_c.pt", "g_11_b.txt"))
    layout = {"name": "mine", "pattern": "{series}_{step}_*.pt", "kind": "file"}
    assert (await fake_bucket.collect(config=build_config(layout))).deleted == ["r/g_9_a.pt"]


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"pattern": "snap"}, "pattern"),
        ({"pattern": "a/{step}"}, "pattern"),
        ({"pattern": "{step}-{epoch}"}, "pattern"),
        ({"pointer": "../latest"}, "pointer"),
        ({"marker": "[z-a]"}, "marker"),
        ({"kind": "file"}, "marker"),
        ({"markr": "x"}, "did you mean 'marker'"),
        ({"name": "orbax"}, "already a layout"),
    ],
)
async def test_invalid_declaration_is_refused_with_field_name(fake_bucket, change, expected_message):
    with pytest.raises(asyncret.InvalidInput, match=expected_message):
        await fake_bucket.plan(config=build_config(DECLARATION | change))


async def test_python_layout_is_registered_only_in_its_own_store():
    fake_bucket = build_bucket(build_each(build_snapshot, 1, 2, 3) | {"r/now.txt": b""})
    by_rule = await fake_bucket.plan(config=build_config(), layouts=[build_layout_with_pointer(1)])
    assert get_keep_reasons(by_rule).keys() == {"r/snap.1/", "r/snap.3/"}
    assert get_keep_reasons(
        await fake_bucket.plan(layout=build_layout_with_pointer(1), max_age="7d")
    ) == get_keep_reasons(by_rule)
    with pytest.raises(asyncret.InvalidInput, match="no layout 'mine'"):
        await fake_bucket.plan(config=build_config())
    with pytest.raises(asyncret.InvalidInput, match="needs a group"):
        Framework(name="mine", pattern="snap")


@pytest.mark.parametrize(
    "changed",
    [
        build_layout_with_pointer(2),
        replace(build_layout_with_pointer(1), kept={"snap.9": "a milestone"}),
        replace(build_layout_with_pointer(1), is_complete=lambda members: members.has_marker),
        replace(build_layout_with_pointer(1), version="2"),
    ],
)
async def test_dry_run_plan_is_refused_after_layout_change(changed):
    fake_bucket = build_bucket(build_each(build_snapshot, 1, 2, 3))
    await fake_bucket.collect("dry", layout=build_layout_with_pointer(1), max_age="7d", dry_run=True)
    with pytest.raises(asyncret.RetentionRefused, match="have changed"):
        await fake_bucket.collect("dry", layout=changed, max_age="7d")
    assert (
        await fake_bucket.collect("dry", layout=build_layout_with_pointer(1), max_age="7d")
    ).totals.deleted == 6


def test_fingerprint_is_independent_of_hash_seed():
    program = """
import asyncret, json
from asyncret.layouts.fingerprint import compute_fingerprint
from asyncret.layouts.registry import AUTO
custom = asyncret.Framework(name="a", pattern="(?P<step>1)", is_complete=lambda m: m.name in {"a", "b", "c"})
print(json.dumps(compute_fingerprint([custom, AUTO])))"""
    command = [sys.executable, "-c", program]
    assert (
        len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "123"})
        == 1
    )
