"""A configuration, applied to a target other than the one that it names."""

import pytest

import asyncret
from asyncret import InvalidInput
from tests.config.helpers import RETAIN, add_trainer_run, build_config, build_rule, get_kept_steps
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("rule", "expected_steps"),
    [
        (build_rule("team/**", **RETAIN), {100, 200, 300, 400}),
        (build_rule("team", keep_if="step == 100"), {100, 400}),
        (build_rule("**/run/checkpoint-1*", **RETAIN), {100, 400}),
        (build_rule("**", "huggingface", keep_if='key == "team/run/checkpoint-200/"'), {200, 400}),
        (build_rule("**", "huggingface", keep_if='task == "team/run" && step == 300'), {300, 400}),
        (build_rule("checkpoint-100/**", **RETAIN), {400}),
    ],
)
@pytest.mark.parametrize("prefix", ["team/", "team/run/"])
async def test_subtarget_uses_globs_relative_to_configured_target(fake_bucket, prefix, rule, expected_steps):
    add_trainer_run(fake_bucket, "team/run")
    config = build_config(build_rule("team/**", "huggingface"), rule, target=fake_bucket.url)
    await fake_bucket.collect(prefix=prefix, config=config)
    assert get_kept_steps(fake_bucket, "team/run") == expected_steps


async def test_subtarget_outside_every_rule_is_kept(fake_bucket):
    fake_bucket.add("data/logs/a", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect(
        prefix="data/", config=build_config(build_rule("logs/**"), target=fake_bucket.url)
    )
    assert fake_bucket.get_data_keys() == {"data/logs/a"}


@pytest.mark.parametrize("target", ["s3://b", "s3://b/runs2", "s3://other/runs", "."])
async def test_target_outside_configured_target_is_refused(target):
    config = build_config(build_rule("**"), target="s3://b/runs")
    with pytest.raises(InvalidInput, match="is for s3://b/runs, not"):
        async with asyncret.open(target, config=config, endpoint_url="http://127.0.0.1:1"):
            pass


@pytest.mark.parametrize("subtarget", ["data/releases", "link/releases", "data/current", "data/published"])
async def test_symlinked_subtarget_keeps_retained_objects(tmp_path, subtarget):
    data = tmp_path / "data"
    cli.write_files(data, ["releases/a", "store/a"], age=EXPIRED_AGE)
    (tmp_path / "link").symlink_to(data)
    (data / "current").symlink_to(data / "releases")
    (data / "published").symlink_to(data / "store")
    rules = build_rule("releases/**", **RETAIN), build_rule("published/**", **RETAIN), build_rule("**")
    async with asyncret.open(tmp_path / subtarget, config=build_config(*rules, target=str(data))) as store:
        report = await store.plan(at="60d")
    assert [(group.reason, group.detail) for group in report.groups] == [
        ("not_expired", "retain-until-deleted")
    ]


def test_default_configuration_protects_subtarget_on_the_command_line(tmp_path):
    cli.write_files(tmp_path / "data", get_dcp_keys("releases/step-1"), age=EXPIRED_AGE)
    (tmp_path / "asyncret.toml").write_text(
        'target = "data"\n[[rules]]\nmatch = "**"\nlayout = "auto"\ncorpus = "swarm"\n'
        '[[rules]]\nmatch = "releases/**"\nlayout = "auto"\ncorpus = "swarm"\n'
        'retention = "retain-until-deleted"\n'
    )
    flags = "--layout", "files", "--include-checkpoints", "--max-age", "1s"
    assert "retains objects" in cli.run("collect", "data/releases", *flags, cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize("prefix", ["releases/", "runs/releases/", "runs/releases/v1/"])
@pytest.mark.parametrize("protection", [RETAIN, {"keep_if": 'key.startsWith("releases/")'}])
async def test_configuration_without_target_protects_directory_that_target_lies_in(
    fake_bucket, prefix, protection
):
    add_trainer_run(fake_bucket, f"{prefix}run")
    rules = [build_rule("releases/**", "huggingface", **protection), build_rule("**", "huggingface")]
    report = await fake_bucket.collect(prefix=prefix, config=build_config(*rules))
    assert (report.totals.scanned, report.totals.deleted) == (16, 0)


async def test_configuration_without_target_keeps_directory_of_rule_that_never_expires(fake_bucket):
    add_trainer_run(fake_bucket, "releases/run")
    rules = [{"match": "releases/**", "max_age": "keep"}, {"match": "**", "max_age": "7d"}]
    report = await fake_bucket.collect(prefix="releases/", config={"rules": rules})
    assert (report.totals.scanned, report.totals.deleted) == (16, 0)


@pytest.mark.parametrize("match", ["releases/**", "*/run/**", "runs/final/**", "run*/**/best/**"])
async def test_configuration_without_target_collects_unrelated_directory(fake_bucket, match):
    add_trainer_run(fake_bucket, "runs/run/a")
    rules = [build_rule(match, **RETAIN), build_rule("**", "huggingface")]
    await fake_bucket.collect(prefix="runs/run/", config=build_config(*rules))
    assert get_kept_steps(fake_bucket, "runs/run/a") == {400}


@pytest.mark.parametrize("prefix", ["run/checkpoint-400/", "run/checkpoint-400/global_step400/"])
async def test_files_layout_with_target_inside_checkpoint_is_refused(fake_bucket, prefix):
    add_trainer_run(fake_bucket)
    fake_bucket.add("run/checkpoint-400/global_step400/shard.pt", b"x", age=EXPIRED_AGE)
    options = {"prefix": prefix, "layout": "files", "max_age": "7d"}
    for command in fake_bucket.plan, fake_bucket.collect:
        with pytest.raises(asyncret.RetentionRefused, match="--layout huggingface"):
            await command(**options)
    assert not fake_bucket.removed
    assert (await fake_bucket.collect(**options, include_checkpoints=True)).totals.deleted


@pytest.mark.parametrize("prefix", ["evals/step_100/", "12345/", "12345/logs/"])
async def test_files_layout_with_numbered_target_outside_any_checkpoint_collects(fake_bucket, prefix):
    add_trainer_run(fake_bucket, "12345/run")
    for name in "_CHECKPOINT_METADATA", "default/_METADATA", "default/manifest.ocdbt":
        fake_bucket.add(f"12345/orbax/100/{name}", b"{}", age=EXPIRED_AGE)
    fake_bucket.add(f"{prefix}a.log", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect(prefix=prefix, layout="files", max_age="7d")
    assert fake_bucket.removed == [f"{prefix}a.log"]


def test_flags_beside_protecting_configuration_without_target_are_refused(tmp_path):
    cli.write_files(tmp_path, ["data/releases/a.bin"], EXPIRED_AGE)
    rule = build_rule("releases/**", **RETAIN)
    fields = "".join(f'{name} = "{value}"\n' for name, value in rule.items())
    (tmp_path / "asyncret.toml").write_text(f"[[rules]]\n{fields}")
    result = cli.run("collect", "data", "--layout", "files", "--max-age", "7d", cwd=tmp_path, expect=2)
    assert "retains objects" in result.stderr
    assert cli.list_files(tmp_path / "data") == {"releases/a.bin"}
