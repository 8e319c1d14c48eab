"""Protection lists: the forms that they are read in, and the runs that they bind."""

import pytest

import asyncret
from asyncret.coordination.target import Target
from asyncret.sources.protection.list_file import parse_list
from asyncret.sources.protection.locations import LocationResolver
from tests.layouts.listings import build_trainer
from tests.sources.protection.helpers import POLICY, add_training_run, get_steps
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, get_dcp_keys
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio


@pytest.fixture
def list_path(tmp_path):
    return tmp_path / "models.csv"


def parse_keys(text, prefix="team/", subdirectory=""):
    bucket = FakeBucket()
    bucket.url = "s3://models/"
    return parse_list(text.encode(), "list", LocationResolver(Target(bucket, prefix), subdirectory)).keys


@pytest.mark.parametrize(
    "text",
    [
        "run-a/step-1",
        "./run-a/step-1/",
        "/run-a/step-1",
        "team/run-a/step-1",
        "models/team/run-a/step-1",
        "run-a\\step-1",
        "run-a/step-1/*",
        "s3://models/team/run-a/step-1/",
        "S3A://models/team//run-a/step-1",
        "s3://models/team/run-a/step-1?versionId=7",
        "https://models.s3.us-west-2.amazonaws.com/team/run-a/step%2D1?X-Amz-Signature=1",
        "http://minio.example:9000/models/team/run-a/step-1",
        "https://s3.console.aws.amazon.com/s3/buckets/models?region=x&prefix=team/run-a/step-1/",
        "\ufeffname,path\r\nbest,run-a/step-1\r\n",
        "Models\r\rname;loss;path\rbest;0,5;run-a/step-1",
        "name\tpath\nbest\t run-a/step-1\u00a0",
        'name,path\n"two\nlines",run-a/step-1',
        'name,path\n"unclosed,x\nbest,"run-a/step-1"',
        'best,"run-b/step-2, run-a/step-1"',
        "- run-a/step-1",
        "| best | **run-a/step-1** |",
        "#1,run-a/step-1",
        "run-a/step-1  # the paper's",
        "| best | `run-a/step-1` |",
        '=HYPERLINK("s3://models/team/run-a/step-1")',
        "see s3://models/team/run-a/step-1.",
    ],
)
def test_list_in_any_form_names_its_key(text):
    keys = parse_keys(text)
    assert keys.covers("run-a/step-1/weights")
    assert not keys.overlaps("run-a/step-10")


@pytest.mark.parametrize(
    "line", ["{}", 'best,"{}"', "name,path\nbest,s3://models/team/{}", "best;{};0,5", "- {}  # best"]
)
def test_key_with_comma_and_space_is_read_whole(line):
    key = "my run/lr=0.1,bs=32/step-1"
    assert parse_keys(line.format(key)).covers(key)


@pytest.mark.parametrize(
    "text", ["s3://other/team/run-a", "s3://models/teams/run-a", "# run-a/step-1", "a,,/"]
)
def test_location_elsewhere_protects_nothing(text):
    assert not parse_keys(text).overlaps("run-a")


@pytest.mark.parametrize(
    "text",
    [
        "s3://models/team/run-a/*",
        "s3://models/team/run-a/step-*",
        "s3://models/team/run-*",
        "s3://models/team/*/step-1",
        "run-a/step-*",
        "run-*",
        "*/step-1",
        "run-a/",
        "run-a",
        "- run-a  # the paper's, do not delete",
        "run-a  the paper's, do not delete",
        "run-a for the paper",
        "1. run-a: see docs/paper.md",
        "* `run-a` (the paper's)",
        "team - all of it",
        "team",
        "team/",
        "name,path\nbest,team/run-a",
        "models/team/run-a/",
    ],
)
def test_entry_for_enclosing_directory_protects_narrower_target(text):
    assert parse_keys(text).covers("run-a/step-1")
    assert parse_keys(text, "team/run-a/").covers("step-1")
    assert parse_keys(text, "team/run-a/", "run-a/").covers("step-1")


@pytest.mark.parametrize(
    ("line", "name"), [("bert baseline", "bert"), ("my run for the paper", "my run"), ("bert   a/b", "bert")]
)
def test_bare_name_before_a_note_is_an_entry(line, name):
    assert parse_keys(line).covers(f"{name}/step-1")


@pytest.mark.parametrize("line", ["team models to keep", "# run-a  retired", "run-a v2,run-b/step-1"])
def test_heading_comment_or_model_name_is_no_entry(line):
    assert not parse_keys(line).covers("run-a/step-1")


@pytest.mark.parametrize(
    "row", ["models,team,{}", "run-a,0.93*,{}", "A100*8,*,{}", "* {}", "***\n{}", "team/run-b/*\n{}"]
)
def test_names_and_asterisks_beside_key_do_not_protect_whole_target(row):
    keys = parse_keys(row.format("run-a/step-1"), "team/run-a/")
    assert keys.covers("step-1")
    assert not keys.covers("step-2")


@pytest.mark.parametrize(
    "body",
    [
        None,
        b"",
        "run-a/step-1".encode("utf-16"),
        "run-a/step-1".encode("utf-16-le"),
        "caf\xe9/step-1".encode("cp1252"),
        "caf\ufffd/step-1".encode(),
        b"PK\x03\x04",
        b'{"path": "step-1"}',
        b"<!DOCTYPE html>",
        b"version https://git-lfs.github.com/spec/v1",
    ],
)
async def test_unreadable_list_refuses_run(fake_bucket, list_path, body):
    add_training_run(fake_bucket)
    if body is not None:
        list_path.write_bytes(body)
    with pytest.raises(asyncret.RetentionRefused, match=r"models\.csv") as refusal:
        await fake_bucket.collect(**POLICY, protect=[list_path])
    assert refusal.value.reason == "unreadable_protection"
    assert fake_bucket.removed == []


async def test_listed_file_keeps_its_checkpoint_and_is_explained(fake_bucket, list_path):
    add_training_run(fake_bucket)
    list_path.write_text("name,path\nbest,run-a/step-2/__1_0.distcp\n")
    async with fake_bucket.open(**POLICY, protect=[list_path]) as store:
        explanation = await store.explain("run-a/step-2/.metadata")
        with pytest.raises(asyncret.RetentionRefused, match="listed in"):
            await store.delete("run-a/step-2")
        report = await store.collect()
    assert explanation.reason == "evidence_hold"
    assert explanation.detail == f"listed in {list_path} as run-a/step-2/__1_0.distcp"
    assert get_steps(fake_bucket) == {2, 4}
    assert report.warnings == []


async def test_stale_entries_share_one_warning(fake_bucket, list_path):
    add_training_run(fake_bucket)
    rows = [f"model {step},Ann Lee,0.{step},1/2/2027,N/A,run-a/step-{step}" for step in range(1, 101)]
    list_path.write_text("\n".join(["name,owner,eval/loss,date,note,path", *rows]))
    (warning,) = (await fake_bucket.plan(**POLICY, protect=list_path)).warnings
    assert "stale entries (96)" in warning
    assert "run-a/step-10, run-a/step-100" in warning


async def test_list_without_match_warns(fake_bucket, list_path):
    add_training_run(fake_bucket)
    list_path.write_text("# none yet")
    (warning,) = (await fake_bucket.plan(**POLICY, protect=list_path)).warnings
    assert "protects nothing" in warning


async def test_list_in_target_is_kept_and_read_again_by_wave(fake_bucket):
    for key in "a", "b":
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    fake_bucket.add("models.csv", b"path", age=EXPIRED_AGE)
    fake_bucket.before_first_wave(lambda: fake_bucket.add("models.csv", b"path\na", age=EXPIRED_AGE))
    report = await fake_bucket.collect(layout="files", max_age="7d", protect=[fake_bucket.url + "models.csv"])
    assert report.decisions["models.csv"] == "evidence_hold"
    assert report.skipped == {"a": "evidence_hold"}
    assert fake_bucket.get_data_keys() == {"a", "models.csv"}


async def test_list_removed_after_plan_stops_run_until_it_returns(fake_bucket, list_path):
    add_training_run(fake_bucket)
    list_path.write_text("run-a/step-1")
    fake_bucket.before_first_wave(list_path.unlink)
    with pytest.raises(asyncret.RetentionRefused):
        await fake_bucket.collect("r", **POLICY, protect=[list_path])
    assert fake_bucket.removed == []
    list_path.write_text("run-a/step-2")
    await fake_bucket.collect("r", **POLICY, protect=[list_path])
    assert get_steps(fake_bucket) == {1, 2, 4}


async def test_entry_added_after_plan_keeps_old_versions(list_path):
    bucket = FakeBucket(versioned=True)
    add_training_run(bucket)
    await bucket.collect(**POLICY)
    bucket.time += 10 * DAY
    list_path.write_text("path")
    bucket.before_first_wave(lambda: list_path.write_text("run-a/step-1/.metadata"))
    await bucket.collect(**POLICY, purge_after="7d", protect=[list_path])
    assert (await bucket.list_versions(["run-a/"])).keys() == {
        *get_dcp_keys("run-a/step-1"),
        *get_dcp_keys("run-a/step-4"),
    }


@pytest.mark.parametrize("is_after_plan", [False, True])
@pytest.mark.parametrize("action", ["strip", "archive"])
async def test_list_and_keep_file_bind_other_actions(fake_bucket, list_path, action, is_after_plan):
    for step in 1, 2, 3, 4, 5:
        for name, body in build_trainer(f"team/run/checkpoint-{step}").items():
            fake_bucket.add(name, body, age=EXPIRED_AGE - step * DAY)
    list_path.write_text("path")

    def protect_checkpoints():
        list_path.write_text("run/checkpoint-1")
        fake_bucket.add("team/run/checkpoint-2/.asyncret-keep", b"")

    if is_after_plan:
        fake_bucket.before_first_wave(protect_checkpoints)
    else:
        protect_checkpoints()
    options = {
        "strip": {"max_age": "keep", "drop_optimizer_after": "7d"},
        "archive": {"max_age": "7d", "archive_to": fake_bucket.url + "cold"},
    }
    await fake_bucket.collect(prefix="team/", layout="huggingface", protect=list_path, **options[action])
    changed = {key.split("/")[2] for key in fake_bucket.removed if key.startswith("team/")}
    assert "checkpoint-3" in changed
    assert changed.isdisjoint(["checkpoint-1", "checkpoint-2"])


async def test_sharded_run_keeps_listed_checkpoints(fake_bucket, list_path):
    for task in "run-a", "run-b":
        add_training_run(fake_bucket, task)
    list_path.write_text("run-a/step-1\nrun-b/step-3")
    async with fake_bucket.open(**POLICY, protect=[list_path]) as store:
        report = await collect_in_shards(store, "r")
    assert (get_steps(fake_bucket), get_steps(fake_bucket, "run-b")) == ({1, 4}, {3, 4})
    assert report.warnings == []


async def test_comparison_applies_lists_of_each_configuration(fake_bucket, list_path):
    add_training_run(fake_bucket)
    list_path.write_text("run-a/step-1")
    other_config = {"protect": [str(list_path)], "rules": [{"match": "**", **POLICY}]}
    async with fake_bucket.open(**POLICY) as store:
        comparison = await store.compare(other_config)
    assert (comparison.only_current.objects, comparison.only_other.objects) == (3, 0)


def test_subdirectory_run_reads_list_beside_configuration(tmp_path):
    keys = [f"logs/{name}" for name in ("by-key", "by-path", "by-link", "by-flag", "expired")]
    cli.write_files(tmp_path / "data", keys, EXPIRED_AGE)
    (tmp_path / "alias").symlink_to("data")
    (tmp_path / "v1.txt").write_text(
        f"logs/by-key\nother/step-1\nfile://{tmp_path}/data/logs/by-path\n{tmp_path}/alias/logs/by-link\n"
    )
    (tmp_path / "current.txt").symlink_to("v1.txt")
    (tmp_path / "flag.txt").write_text("logs/by-flag")
    config_path = tmp_path / "asyncret.toml"
    config_path.write_text(
        'target = "data"\nprotect = "current.txt"\n[[rules]]\nmatch = "**"\nlayout = "files"\nmax_age = "7d"'
    )
    options = "--config", config_path, "--protect", tmp_path / "flag.txt"
    assert cli.run_json("collect", tmp_path / "data/logs", *options)["warnings"] == []
    assert cli.list_files(tmp_path / "data") == set(keys[:-1])

    result = cli.run("collect", "data", "--layout", "files", "--max-age", "7d", cwd=tmp_path, expect=2)
    assert "retains objects" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"protect": [""]},
        {"protect": 7},
        {"protect": ["s3://user:hunter2@bucket/list"]},
        {"protect_mlflow": "sqlite:///mlflow.db"},
        {"protect_mlflow": "http://user:hunter2@127.0.0.1"},
    ],
)
async def test_invalid_source_is_rejected_without_its_secret(fake_bucket, options):
    for arguments in options, {"config": options}:
        with pytest.raises(asyncret.InvalidInput, match="protect") as error:
            await fake_bucket.plan(**POLICY, **arguments)
        assert "hunter2" not in str(error.value)
