"""Where `archive_to` may be set, how it is resolved, and what is refused."""

import pytest

import asyncret
from asyncret import InvalidInput
from tests.collector.archive.helpers import ARCHIVE, DCP, EXPIRED_KEYS, TARGET, create_bucket
from tests.support.fake_bucket import build_policy

pytestmark = pytest.mark.anyio

RULE = {"match": "**", "layout": "torch-dcp"}


@pytest.mark.parametrize(
    "config",
    [
        {"keep_last": 1, **ARCHIVE},
        {"rules": [{**RULE, "keep_last": 1, **ARCHIVE}]},
        {"rules": [{**RULE, "keep_last": 1}], **ARCHIVE},
        {"rules": [{**RULE, "corpus": "swarm"}], "policies": [build_policy(**ARCHIVE)]},
        {"rules": [{**RULE, "corpus": "swarm"}], "policies": [build_policy()], **ARCHIVE},
    ],
)
async def test_archive_to_at_any_level_applies(config):
    bucket = create_bucket()
    await bucket.collect(None, TARGET, config=config)
    assert bucket.read_objects("cold/").keys() == set(EXPIRED_KEYS)


async def test_archive_to_on_one_rule_leaves_the_others_deleting():
    bucket = create_bucket()
    bucket.add(f"{TARGET}logs/old", age=10**7)
    rules = [{"match": "logs/**", "layout": "files", "max_age": "1d"}, {**RULE, "keep_last": 1, **ARCHIVE}]
    totals = (await bucket.collect("r", TARGET, config={"rules": rules})).totals
    assert (totals.deleted, totals.archived) == (7, 6)
    assert (await bucket.undo()).not_restored == {"gone": 1}


async def test_narrower_target_archives_relative_to_the_configured_one():
    bucket = create_bucket()
    await bucket.collect(
        "r", f"{TARGET}t/", config={"target": f"memory://{TARGET}", "keep_last": 1, **ARCHIVE}
    )
    assert bucket.read_objects("cold/").keys() == set(EXPIRED_KEYS)
    assert (await bucket.undo(prefix=f"{TARGET}t/")).restored == 6


async def test_relative_path_in_file_is_relative_to_the_file(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "asyncret.toml").write_text('target = "runs"\nkeep_last = 1\narchive_to = "cold"\n')
    async with asyncret.open(config=tmp_path / "asyncret.toml") as store:
        assert {policy.archive_to for policy in store.context.settings.policies} == {
            f"{tmp_path.resolve()}/cold/"
        }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"archive_to": "s3://cold"}, "cannot copy from memory://runs/ to s3://cold/"),
        ({"archive_to": "/var/cold"}, "cannot copy from"),
        ({"archive_to": "memory://runs"}, "contains the target"),
        ({"archive_to": "memory://runs/.asyncret/x"}, "in a control directory"),
        ({"archive_to": "s3://user:secret@cold"}, "cannot hold a login"),
        ({"archive_to": "s3://cold/a/../b"}, "archive_to: .*component"),
        ({"archive_to": " "}, "--archive-to: is not a location"),
        ({"archive_to": 7}, "--archive-to: is not a location"),
        ({"archive_storage_class": "a\nb"}, "not the name of a storage class"),
        ({"archive_to": None, "archive_storage_class": "GLACIER"}, "needs archive_to"),
        ({"archive_to": "/var/cold", "archive_storage_class": "GLACIER"}, "has no classes"),
    ],
)
async def test_invalid_archive_is_refused_before_any_write(options, message):
    bucket = create_bucket()
    keys = bucket.keys()
    with pytest.raises(InvalidInput, match=message) as raised:
        await bucket.collect(None, TARGET, **DCP | options)
    assert bucket.keys() == keys
    assert "secret" not in str(raised.value)
