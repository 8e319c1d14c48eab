"""Scans of targets in which rules, layouts and symbolic links overlap."""

import pytest

from asyncret import RetentionRefused
from asyncret_backends.local.arrival import backdate_file
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, build_manifest, build_policy, get_dcp_keys

pytestmark = pytest.mark.anyio


def build_json_rule_options(**fields):
    rules = [
        {"match": "**/*.json", "layout": "files", "corpus": "swarm", "data_class": "preview", **fields},
        {"match": "**", "layout": "torch-dcp", "corpus": "swarm"},
    ]
    return {"config": {"rules": rules, "policies": [build_policy()]}}


@pytest.fixture
def populated_bucket(fake_bucket):
    for step in 1, 2:
        fake_bucket.add_dcp_checkpoint(f"run-1/step-{step}")
        fake_bucket.add(f"run-1/step-{step}/state.json", age=EXPIRED_AGE)
    fake_bucket.add("run-1/notes.json", age=EXPIRED_AGE)
    return fake_bucket


async def test_checkpoint_file_matched_by_another_rule_follows_its_checkpoint(populated_bucket):
    await populated_bucket.collect(**build_json_rule_options())
    assert populated_bucket.get_data_keys() == {*get_dcp_keys("run-1/step-2"), "run-1/step-2/state.json"}


async def test_checkpoint_skipped_in_wave_keeps_file_matched_by_another_rule(populated_bucket):
    populated_bucket.before_first_wave(lambda: populated_bucket.discard(get_dcp_keys("run-1/step-2")))
    assert (await populated_bucket.collect(**build_json_rule_options())).deleted == ["run-1/notes.json"]


async def test_checkpoint_with_file_retained_by_another_rule_is_kept(populated_bucket):
    assert (
        await populated_bucket.collect(**build_json_rule_options(retention="retain-until-deleted"))
    ).deleted == []


async def test_required_checkpoint_is_deleted_after_those_that_depend_on_it(fake_bucket):
    for step, size in (1, 100), (2, 85), (3, 70), (4, 10):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", ranks=1500, size=size, age=EXPIRED_AGE - step)
    await fake_bucket.collect(layout="torch-dcp", max_age="7d")
    assert fake_bucket.get_prefixes() == {"run/step-2", "run/step-4"}
    assert fake_bucket.removed[-1].startswith("run/step-1/")


async def test_files_layout_with_nested_native_root_keeps_it_and_warns(fake_bucket):
    fake_bucket.add("store/swarm/blobs/x", age=EXPIRED_AGE)
    fake_bucket.add_manifest("t", 1, ["swarm/blobs/x"], corpus="store/swarm")
    fake_bucket.add("store/old.log", age=EXPIRED_AGE)
    report = await fake_bucket.collect(layout="files", max_age="7d")
    assert report.deleted == ["store/old.log"]
    assert "store/ has native manifests" in report.warnings[0]
    with pytest.raises(RetentionRefused, match="inside a native layout"):
        await fake_bucket.collect(prefix="store/swarm/blobs/", layout="files", max_age="7d")


def test_manifests_behind_symlink_refuse_the_run(tmp_path):
    cli.write_files(
        tmp_path, ["root/swarm/native_resume/x", "root/swarm/manifests/t/1.json", "away/a"], EXPIRED_AGE
    )
    (tmp_path / "root/swarm/manifests/t/1.json").write_bytes(build_manifest("t", 1, []))
    (tmp_path / "root/swarm/manifests/u").symlink_to(tmp_path / "away")
    result = cli.run("collect", tmp_path / "root", "--layout", "native", "--max-age", "7d", expect=3)
    assert "symbolic link" in result.stderr


def test_symlink_chain_protects_every_link(tmp_path):
    cli.write_files(
        tmp_path, [*get_dcp_keys("data/run/step-1"), *get_dcp_keys("data/run/step-2"), "tokens"], EXPIRED_AGE
    )
    (tmp_path / "data/run/step-1/tokens").symlink_to("../../../tokens")
    (tmp_path / "data/run/step-2/tokens").symlink_to("../step-1/tokens")
    for link in tmp_path.glob("data/run/*/tokens"):
        backdate_file(link, 1e9)
    report = cli.run_json("collect", tmp_path / "data", "--layout", "torch-dcp", "--max-age", "7d")
    assert report["retention_protected_objects"] == {"latest_checkpoint": 4, "referenced": 4}
