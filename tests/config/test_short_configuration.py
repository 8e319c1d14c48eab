"""Rules that carry their own policy."""

import pytest

from asyncret import InvalidInput
from asyncret.config.json_schema import build_config_schema
from asyncret.config.loader import load_settings
from asyncret.config.policy_options import POLICY_OPTION_NAMES
from tests.config.helpers import RETAIN, add_trainer_run, build_rule, get_kept_steps
from tests.layouts.listings import build_orbax, populate_bucket
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, build_manifest, build_policy

pytestmark = pytest.mark.anyio

ALL_STEPS = {100, 200, 300, 400}
RULES = [
    {"match": "releases/**", **RETAIN},
    {"match": "logs/**", "layout": "files", "max_age": "14d"},
    {"match": "**", "max_age": "7d", "keep_last": 2, "keep_best": "auto"},
]


def add_native_root(fake_bucket, root="", corpus="swarm"):
    for sequence in 1, 2, 3:
        blob = f"{corpus}/native_resume/{sequence}"
        age = EXPIRED_AGE + (4 - sequence) * DAY
        fake_bucket.add(root + blob, b"x" * 100, age=age)
        manifest = build_manifest("t", sequence, [blob])
        fake_bucket.add(f"{root}{corpus}/manifests/t/{sequence}.json", manifest, age=age)


def get_kept_blobs(fake_bucket, root="", corpus="swarm"):
    prefix = f"{root}{corpus}/native_resume/"
    return {int(key.removeprefix(prefix)) for key in fake_bucket.keys() if key.startswith(prefix)}


def get_versions(*rules, **fields):
    return load_settings({"rules": list(rules), **fields}, None, None, {}).policies.versions()


async def test_each_rule_applies_its_own_policy(fake_bucket):
    for directory in "run", "releases/a", "logs/run":
        add_trainer_run(fake_bucket, directory)
    for key, age in ("logs/old", 15), ("logs/new", 13), ("notes.txt", 99), ("releases/card.md", 99):
        fake_bucket.add(key, b"x", age=age * DAY)
    report = await fake_bucket.collect(config={"rules": RULES})
    assert get_kept_steps(fake_bucket) == get_kept_steps(fake_bucket, "logs/run") == {300, 400}
    assert get_kept_steps(fake_bucket, "releases/a") == ALL_STEPS
    assert report.decisions["releases/a/checkpoint-100/optimizer.pt"] == "not_expired"
    assert {key for key in fake_bucket.get_data_keys() if "checkpoint-" not in key} == (
        {"logs/new", "notes.txt", "releases/card.md"}
    )


@pytest.mark.parametrize("layout", ["auto", "huggingface", "native"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_age": "7d"},
        {"max_age": "keep", "keep_last": 1},
        {"keep_last": 2},
        {"keep_every": 200, "settle": "2h"},
        {"max_checkpoints": 2},
        {"max_checkpoints": "unbounded", "keep_last": 1},
        {"max_bytes": 500},
        {"max_age": "1d", "idle_after": "2d"},
        {"purge_after": "1d"},
    ],
)
async def test_policy_keys_give_the_decisions_of_the_same_flags(layout, options):
    fake_bucket = FakeBucket(versioned=True)
    for corpus in "swarm", "personal":
        add_native_root(fake_bucket, corpus=corpus)
    fake_bucket.add("swarm/preview/a", b"x", age=EXPIRED_AGE)
    # With flags, these would count towards the `max_bytes` of the native root's `swarm`.
    if not ("max_bytes" in options and layout == "auto"):
        add_native_root(fake_bucket, corpus="lab")
        fake_bucket.add("run/checkpoint-100/optimizer.pt", b"overwritten", age=99 * EXPIRED_AGE)
        add_trainer_run(fake_bucket)
    expected = await fake_bucket.plan(layout=layout, **options)
    actual = await fake_bucket.plan(config={"rules": [{"match": "**", "layout": layout, **options}]})
    assert (actual.decisions, actual.totals) == (expected.decisions, expected.totals)


@pytest.mark.parametrize("fields", [{}, {"layout": "huggingface"}, {"keep_if": "step == 100"}])
async def test_rule_without_policy_keeps_its_keys_beside_other_policies(fake_bucket, fields):
    for directory in "a", "b", "c":
        add_trainer_run(fake_bucket, directory)
    rules = [{"match": "a/**", **fields}, build_rule("b/**", "auto"), {"match": "**", "keep_last": 3}]
    report = await fake_bucket.collect(config={"rules": rules, "policies": [build_policy()]})
    assert [get_kept_steps(fake_bucket, name) for name in "abc"] == [ALL_STEPS, {400}, {200, 300, 400}]
    assert report.decisions["a/checkpoint-200/optimizer.pt"] == "no_policy"


async def test_policy_flags_complete_only_a_configuration_without_any_policy(fake_bucket):
    add_trainer_run(fake_bucket)
    config = {"rules": [RULES[0], {"match": "**"}]}
    with pytest.raises(InvalidInput, match="without a policy"):
        await fake_bucket.plan(config=config)
    with pytest.raises(InvalidInput, match="leave out --keep-last"):
        await fake_bucket.plan(config={"rules": RULES}, keep_last=1)
    await fake_bucket.collect(config=config, keep_last=1)
    assert get_kept_steps(fake_bucket) == {400}


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("match", ["run/checkpoint-100/**", "**/checkpoint-100/optimizer.pt"])
async def test_retaining_rule_for_part_of_a_task_keeps_whole_checkpoints(fake_bucket, match, is_first):
    add_trainer_run(fake_bucket)
    rules = [{"match": match, **RETAIN}, RULES[2]]
    await fake_bucket.collect(config={"rules": rules if is_first else rules[::-1]})
    assert get_kept_steps(fake_bucket) == {100, 300, 400}


async def test_max_bytes_counts_only_the_keys_of_its_rule(fake_bucket):
    for directory in "a", "b":
        add_trainer_run(fake_bucket, directory)
    rules = [{"match": "a/**", "max_bytes": 800}, {"match": "**", "max_age": "keep"}]
    await fake_bucket.collect(config={"rules": rules})
    assert [get_kept_steps(fake_bucket, name) for name in "ab"] == [{300, 400}, ALL_STEPS]


async def test_run_on_a_subdirectory_uses_the_policy_of_the_matching_rule(fake_bucket):
    for directory in "releases/a", "team/a", "other":
        add_trainer_run(fake_bucket, directory)
    for prefix in "releases/", "team/":
        await fake_bucket.collect(prefix=prefix, config={"target": "memory://", "rules": RULES})
    assert [get_kept_steps(fake_bucket, name) for name in ("releases/a", "team/a", "other")] == (
        [ALL_STEPS, {300, 400}, ALL_STEPS]
    )


async def test_native_roots_with_one_corpus_name_have_separate_policies(fake_bucket):
    for root in "a/", "b/", "c/":
        add_native_root(fake_bucket, root)
    rules = [
        {"match": "a/**", "layout": "native", "keep_last": 2},
        {"match": "b/**", "layout": "native", "max_age": "keep"},
        {"match": "c/**", "layout": "native"},
    ]
    await fake_bucket.collect(config={"rules": rules, "policies": [build_policy()]})
    assert [get_kept_blobs(fake_bucket, root) for root in ("a/", "b/", "c/")] == [{2, 3}, {1, 2, 3}, {3}]


@pytest.mark.parametrize(
    ("protection", "expected_blobs"),
    [
        ({"match": "swarm/manifests/t/1.json", **RETAIN}, {1, 3}),
        ({"match": "swarm/**", **RETAIN}, {1, 2, 3}),
        ({"match": "releases/**", **RETAIN}, {3}),
    ],
)
async def test_last_auto_rule_on_a_native_root_collects_it(fake_bucket, protection, expected_blobs):
    add_native_root(fake_bucket)
    await fake_bucket.collect(config={"rules": [protection, {"match": "**", "keep_last": 1}]})
    assert get_kept_blobs(fake_bucket) == expected_blobs


async def test_keep_if_on_a_native_key_sees_the_corpus_in_the_key(fake_bucket):
    for corpus in "swarm", "personal":
        add_native_root(fake_bucket, corpus=corpus)
    rule = {"match": "**", "keep_last": 1, "keep_if": 'corpus == "personal"'}
    await fake_bucket.collect(config={"rules": [rule]})
    assert (get_kept_blobs(fake_bucket), get_kept_blobs(fake_bucket, corpus="personal")) == ({3}, {1, 2, 3})


async def test_purge_after_reaches_only_the_versions_of_its_rule():
    fake_bucket = FakeBucket(versioned=True)
    keys = ["logs/a", "cache/a", "notes.txt", "releases/checkpoint-1/optimizer.pt"]
    for key in keys * 2:
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    cache_rule = {"match": "cache/**", "layout": "files", "purge_after": "1d"}
    rules = [cache_rule, RULES[0], {**RULES[1], "max_age": "1y"}, {**RULES[2], "purge_after": "1d"}]
    await fake_bucket.collect(config={"rules": rules})
    histories = await fake_bucket.list_versions(keys)
    assert [len(histories[key]) for key in keys] == [2, 1, 2, 2]


async def test_purge_after_under_auto_keeps_versions_in_numbered_directories_that_are_not_checkpoints():
    fake_bucket = FakeBucket(versioned=True)
    for step in 1, 2, 3:
        populate_bucket(fake_bucket, build_orbax(f"run/{step}"), age=EXPIRED_AGE - step * DAY)
    for body in b"old", b"new":
        fake_bucket.add("data/2024/a.parquet", body, age=EXPIRED_AGE)
    config = {"keep_last": 1, "purge_after": "1d"}
    await fake_bucket.collect(config=config)
    fake_bucket.time += 2 * DAY
    await fake_bucket.collect(config=config)
    histories = await fake_bucket.list_versions([""])
    assert {key.split("/")[1] for key in histories if key.startswith("run/")} == {"3"}
    assert len(histories["data/2024/a.parquet"]) == 2


async def test_top_level_keys_are_defaults_for_the_rules(fake_bucket):
    for directory in "a", "b":
        add_trainer_run(fake_bucket, directory)
    fake_bucket.add("logs/old", b"x", age=EXPIRED_AGE)
    rules = [{"match": "logs/**", "layout": "files"}, {"match": "a/**", "keep_last": 3}, {"match": "**"}]
    await fake_bucket.collect(config={"max_age": "7d", "keep_last": 2, "rules": rules})
    assert [get_kept_steps(fake_bucket, name) for name in "ab"] == [{200, 300, 400}, {300, 400}]
    assert "logs/old" not in fake_bucket.keys()
    await fake_bucket.collect(config={"keep_last": 1})
    assert [get_kept_steps(fake_bucket, name) for name in "ab"] == [{400}, {400}]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"max_age": "7d", "rules": [RULES[0]]}, "max_age: is a default that no rule inherits"),
        ({"max_bytes": "1TB", "rules": [{"match": "a/**"}, {"match": "**"}]}, "each of 2 rules"),
        ({"rules": [{**RULES[2], "corpus": "swarm"}]}, "has its own policy"),
        ({"rules": [{**RULES[1], "keep_last": 1}]}, "keep_last: is about checkpoints"),
        ({"rules": [{**RULES[2], "keep_best": "loss:low"}]}, "METRIC:min:N"),
    ],
)
def test_contradictory_policy_keys_are_refused(config, message):
    with pytest.raises(InvalidInput, match=message):
        load_settings(config, None, None, {})


def test_version_changes_only_with_the_settings_of_its_rule():
    rule = {"match": "**", "max_age": "7d", "keep_best": {"metric": "loss", "mode": "min", "count": 2}}
    [(corpus, version)] = get_versions(rule).items()
    equivalent_rule = {"keep_best": "loss:min:2", "max_age": "1w", "layout": "auto", "match": "**"}
    assert get_versions(RULES[1], equivalent_rule)[corpus] == version
    for change in {"max_age": "8d"}, {"keep_last": 1}, {"keep_if": "step == 1"}, {"layout": "orbax"}:
        assert get_versions(rule | change)[corpus] != version


def test_schema_has_every_policy_option_and_requires_only_match():
    schema = build_config_schema()
    rule_schema = schema["$defs"]["RuleSpec"]
    assert rule_schema["required"] == ["match"]
    assert set(POLICY_OPTION_NAMES) <= rule_schema["properties"].keys() & schema["properties"].keys()
