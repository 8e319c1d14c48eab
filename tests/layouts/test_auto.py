"""The `auto` layout."""

import pytest

from asyncret.layouts.registry import FRAMEWORKS
from tests.layouts.listings import (
    LATEST,
    LISTINGS,
    build_bucket,
    build_dcp,
    build_each,
    build_files,
    build_trainer,
    get_keep_reasons,
    populate_bucket,
)
from tests.support.fake_bucket import DAY, FakeBucket, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
AUTO_OPTIONS = {"layout": "auto", "max_age": "7d"}


def build_mixed_bucket():
    fake_bucket = FakeBucket(page_size=17)
    for name, listing in LISTINGS.items():
        populate_bucket(fake_bucket, listing.objects, f"{name}/")
    return fake_bucket


async def test_auto_applies_identified_layouts_and_only_suggests_others():
    fake_bucket = build_mixed_bucket()
    report = await fake_bucket.plan(**AUTO_OPTIONS)
    expected = dict.fromkeys(fake_bucket.get_data_keys(), "unknown_class")
    for name in LISTINGS:
        named_report = await fake_bucket.plan(f"{name}/", layout=LISTINGS[name].layout, max_age="7d")
        expected |= {f"{name}/{key}": reason for key, reason in named_report.decisions.items()}
    assert report.decisions == expected
    assert report.totals.scanned == len(expected)
    suggested_layouts = {line.split()[3][:-1] for line in report.warnings if "looks like" in line}
    assert suggested_layouts == {"ray-train"}  # for its directory without a snapshot
    assert all(FRAMEWORKS[name].suggest_only for name in suggested_layouts)
    assert set((await fake_bucket.collect(**AUTO_OPTIONS)).deleted) == {
        key for key, reason in expected.items() if reason == "eligible"
    }


@pytest.mark.parametrize("name", [name for name in LISTINGS if name != "flink"])
@pytest.mark.parametrize("policy", [{}, {"idle_after": "1d"}])
async def test_killed_run_resumes_after_identifying_files_are_deleted(name, policy):
    control_bucket = build_bucket(LISTINGS[name].objects)
    fake_bucket = build_bucket(LISTINGS[name].objects)
    planned = (await control_bucket.collect(**AUTO_OPTIONS, **policy)).deleted
    # Simulate a crash that leaves only the last key of each checkpoint.
    checkpoint_ids = [row.id for row in (await fake_bucket.plan(**AUTO_OPTIONS, **policy)).checkpoints]
    remaining_keys = {
        max((key for key in planned if key.startswith(prefix)), default=None) for prefix in checkpoint_ids
    }
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", **AUTO_OPTIONS, **policy)
    markers = "trainer_state.json", "commit_success.txt", ".index"
    await fake_bucket.discard([key for key in planned if key not in remaining_keys or key.endswith(markers)])
    fake_bucket.time += DAY / 24
    report = await fake_bucket.collect("run", **AUTO_OPTIONS, **policy)
    assert (report.pending, report.skipped) == (0, {})
    assert fake_bucket.get_data_keys() == control_bucket.get_data_keys()


async def test_native_root_is_detected_after_all_manifests_are_deleted(fake_bucket):
    referenced_keys = populate_bucket(
        FakeBucket(), build_dcp("swarm/native_resume/step-1", ".metadata")
    ).get_data_keys()
    populate_bucket(
        fake_bucket,
        dict.fromkeys(referenced_keys, b"x") | build_dcp("swarm/native_resume/step-2", ".metadata"),
    )
    fake_bucket.add_manifest("t", 1, referenced_keys)
    assert referenced_keys.isdisjoint((await fake_bucket.collect(**AUTO_OPTIONS)).deleted)
    assert len(fake_bucket.get_data_keys()) == len(referenced_keys) + 1

    fake_bucket.before("remove", "native_resume", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", **AUTO_OPTIONS, idle_after="1d")
    assert fake_bucket.get_data_keys() == referenced_keys
    await fake_bucket.collect("run", **AUTO_OPTIONS, idle_after="1d")
    assert fake_bucket.get_data_keys() == set()


async def test_object_with_path_of_checkpoint_directory_is_reported_once(fake_bucket):
    populate_bucket(
        fake_bucket,
        build_each(build_trainer, "checkpoint-1", "checkpoint-2")
        | {"checkpoint-1": b""}
        | build_files("run-1", "log"),
    )
    report = await fake_bucket.collect(**AUTO_OPTIONS)
    assert get_keep_reasons(report) == {"checkpoint-2/": LATEST}
    assert report.retention_protected_objects["unknown_class"] == 2
