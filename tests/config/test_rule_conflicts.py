"""Rules that can never apply are refused, and other overlapping rules are accepted."""

import pytest

from asyncret import InvalidInput
from tests.config.helpers import RETAIN, add_trainer_run, build_config, build_rule, get_kept_steps
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (build_rule("**", "huggingface"), build_rule("logs/**"), "the earlier"),
        (build_rule("**", "auto"), build_rule("runs/**", "torch-dcp"), "the earlier"),
        (build_rule("**", "huggingface"), build_rule("**", "auto"), "the earlier"),
        (build_rule("**/*.log"), build_rule("runs/*/train.log"), "the earlier"),
        (build_rule("releases", **RETAIN), build_rule("releases/tmp/*"), "the earlier"),
        (build_rule("**/optimizer.pt"), build_rule("**", "huggingface"), "a part of a checkpoint"),
        (build_rule("*/checkpoint-*/*.pt"), build_rule("**", "auto"), "a part of a checkpoint"),
        (
            build_rule("**/checkpoint-*/global_step*/**", "deepspeed"),
            build_rule("**", "huggingface"),
            "a part",
        ),
    ],
)
async def test_rule_that_never_applies_is_refused_with_both_names(fake_bucket, first, second, cause):
    with pytest.raises(InvalidInput, match=f"can never apply: .*{cause}") as refusal:
        await fake_bucket.plan(config=build_config(first, second))
    assert f"rules[0] ({first['match']!r})" in str(refusal.value)
    assert f"rules[1] ({second['match']!r})" in str(refusal.value)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (build_rule("**/*.log"), build_rule("**", "auto")),
        (build_rule("logs/*/*.txt"), build_rule("**", "auto")),
        (build_rule("*"), build_rule("runs/**")),
        (build_rule("runs/*/checkpoint-*/**", "huggingface"), build_rule("**", "auto")),
        (build_rule("**", "nemo"), build_rule("**", "auto")),
        (build_rule("**/**", "huggingface"), build_rule("a/**", "torch-dcp")),
        (build_rule("swarm/**", "native"), build_rule("swarm/a/swarm/**", "native")),
    ],
)
async def test_overlapping_rules_that_apply_or_that_init_writes_are_accepted(fake_bucket, first, second):
    assert (await fake_bucket.plan(config=build_config(first, second))).totals.scanned == 0


@pytest.mark.parametrize(
    ("match", "key"),
    [
        ("evals/step_*/*.json", "evals/step_100/scores.json"),
        ("evals/checkpoint-*/samples/**", "evals/checkpoint-100/samples/1.txt"),
        ("samples/epoch-*/*.png", "samples/epoch-1/a.png"),
        ("logs/*/metadata.json", "logs/a/metadata.json"),
    ],
)
async def test_files_rule_for_outputs_in_its_own_directory_applies(fake_bucket, match, key):
    add_trainer_run(fake_bucket)
    fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    await fake_bucket.collect(config=build_config(build_rule(match), build_rule("**", "auto")))
    assert key not in fake_bucket.get_data_keys()
    assert get_kept_steps(fake_bucket) == {400}


@pytest.mark.parametrize(
    "match", ["run/checkpoint-*/rng_state.pth", "runs/**/optimizer.pt", "run/checkpoint-*/trainer_state.json"]
)
async def test_files_rule_for_checkpoint_files_in_its_own_directory_is_refused(fake_bucket, match):
    with pytest.raises(InvalidInput, match="a part of a checkpoint"):
        await fake_bucket.plan(config=build_config(build_rule(match), build_rule("**", "auto")))


@pytest.mark.parametrize(
    ("first_match", "second"),
    [
        ("**", {"match": "prod/**", "keep_if": "step == 200"}),
        ("**/checkpoints/**", {"match": "prod/checkpoints/**"}),
    ],
)
async def test_shadowed_rule_with_own_policy_is_refused_until_it_is_first(fake_bucket, first_match, second):
    add_trainer_run(fake_bucket, "prod/checkpoints")
    rules = [{"match": first_match, "keep_last": 1}, {**second, "keep_last": 50}]
    with pytest.raises(InvalidInput, match=r"rules\[1\] .* can never apply: the earlier rules\[0\]"):
        await fake_bucket.collect(config={"rules": rules})
    await fake_bucket.collect(config={"rules": rules[::-1]})
    assert get_kept_steps(fake_bucket, "prod/checkpoints") == {100, 200, 300, 400}
