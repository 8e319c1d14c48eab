"""Durations that could mean months, and `include_checkpoints`."""

import shlex

import pytest

from asyncret import InvalidInput, RetentionRefused
from asyncret.config.json_schema import build_config_schema
from asyncret.operations.audit.formatting import format_resume_command
from asyncret.operations.audit.run_archive import RunArchive
from tests.config.helpers import build_config, build_rule
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, build_policy

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "auto", "max_age": "6m"},
        {"layout": "auto", "max_age": " 06m "},
        {"layout": "auto", "max_age": "1d", "idle_after": "6m"},
        {"layout": "auto", "purge_after": "6m"},
        {"config": {"keep_runs": "6m"}},
        {"config": {"policies": [build_policy(ages={"preview": "6m"})]}},
        {"config": build_config(build_rule("**", keep_if='age < duration("6m")'))},
    ],
)
async def test_retention_period_in_ambiguous_unit_is_refused(fake_bucket, options):
    with pytest.raises(InvalidInput, match="write 6mo for months or 6min for minutes"):
        await fake_bucket.plan(**options)


@pytest.mark.parametrize(("max_age", "expected_keys"), [("6min", set()), ("25m", set()), ("6mo", {"a"})])
async def test_max_age_in_unambiguous_unit_is_applied(fake_bucket, max_age, expected_keys):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect(layout="files", max_age=max_age)
    assert fake_bucket.get_data_keys() == expected_keys


async def test_settle_in_minutes_is_accepted_as_implied_max_age(fake_bucket):
    for step in 1, 2:
        fake_bucket.add_dcp_checkpoint(f"t/step-{step}")
    await fake_bucket.collect(layout="torch-dcp", keep_last=1, settle="5m")
    assert fake_bucket.get_prefixes() == {"t/step-2"}


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "auto", "max_age": "1d", "include_checkpoints": True},
        {"layout": "files", "max_age": "1d", "include_checkpoints": "no"},
        {"config": build_config(build_rule("**")), "include_checkpoints": True},
        {"config": build_config(build_rule("**", "auto", include_checkpoints=True))},
        {"config": build_config(build_rule("**", include_checkpoints="yes"))},
    ],
)
async def test_include_checkpoints_with_wrong_layout_or_type_is_refused(fake_bucket, options):
    with pytest.raises(InvalidInput, match=r"include.checkpoints"):
        await fake_bucket.plan(**options)


async def test_include_checkpoints_is_in_digest_resume_command_and_schema(fake_bucket):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    options = {"layout": "files", "max_age": "1d"}
    await fake_bucket.collect("dry", **options, include_checkpoints=True, dry_run=True)
    async with fake_bucket.open(**options) as store:
        command = format_resume_command(await (await RunArchive.open(store.context)).get_run("dry"))
        assert shlex.split(command)[3:7] == ["--layout", "files", "--include-checkpoints", "--max-age"]
        with pytest.raises(RetentionRefused, match="rules have changed"):
            await store.collect("dry")
    assert (
        build_config_schema()["$defs"]["RuleSpec"]["properties"]["include_checkpoints"]["type"] == "boolean"
    )


def test_include_checkpoints_flag_with_another_layout_is_refused(tmp_path):
    flags = "--layout", "auto", "--max-age", "1d", "--include-checkpoints"
    assert "needs --layout files" in cli.run("plan", tmp_path, *flags, cwd=tmp_path, expect=2).stderr
