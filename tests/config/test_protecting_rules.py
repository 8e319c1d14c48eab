"""A retain-until-deleted rule or a keep_if keeps what it matches, at any position among the rules."""

from itertools import product

import pytest

from tests.config.helpers import RETAIN, add_trainer_run, build_config, build_rule, get_kept_steps
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, build_policy

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("protection", [RETAIN, {"keep_if": "true"}])
@pytest.mark.parametrize("layout", ["files", "huggingface", "native"])
@pytest.mark.parametrize("match", ["run/checkpoint-200/**", "*/checkpoint-200", "**/*-200/model.safetensors"])
async def test_protecting_rule_at_any_position_keeps_whole_checkpoint(
    fake_bucket, match, layout, protection, is_first
):
    add_trainer_run(fake_bucket)
    rules = [build_rule(match, layout, **protection), build_rule("**", "huggingface")]
    await fake_bucket.collect(config=build_config(*(rules if is_first else rules[::-1])))
    assert get_kept_steps(fake_bucket) == {200, 400}


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("layout", ["files", "native", "torch-dcp"])
async def test_retained_checkpoint_with_best_pointer_keeps_the_best(fake_bucket, layout, is_first):
    add_trainer_run(fake_bucket, best_of={200: 100})
    rules = [build_rule("run/checkpoint-200/**", layout, **RETAIN), build_rule("**", "huggingface")]
    await fake_bucket.collect(config=build_config(*(rules if is_first else rules[::-1])))
    assert get_kept_steps(fake_bucket) == {100, 200, 400}


@pytest.mark.parametrize("layout", ["files", "native"])
async def test_retained_pointer_file_is_still_read(fake_bucket, layout):
    for step in 1, 2, 3:
        fake_bucket.add(
            f"run/global_step{step}/mp_rank_00_model_states.pt", b"x", age=EXPIRED_AGE - step * DAY
        )
    fake_bucket.add("run/latest", b"global_step1", age=EXPIRED_AGE)
    await fake_bucket.collect(
        config=build_config(build_rule("**/latest", layout, **RETAIN), build_rule("**", "deepspeed"))
    )
    assert fake_bucket.get_prefixes() == {"run", "run/global_step1", "run/global_step3"}


async def test_protecting_rules_below_catch_all_keep_plain_objects(fake_bucket):
    for key in "releases/a", "logs/a", "logs/b", "logs/c", "other":
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    rules = [
        build_rule("**", keep_if='key == "logs/a"'),
        build_rule("releases", **RETAIN),
        build_rule("logs/**", keep_if='key == "logs/b"'),
    ]
    report = await fake_bucket.collect(config=build_config(*rules))
    assert fake_bucket.get_data_keys() == {"releases/a", "logs/a", "logs/b"}
    assert not report.warnings


async def test_retained_manifest_below_catch_all_keeps_what_it_references(fake_bucket):
    manifests = []
    for step in 1, 2, 3:
        fake_bucket.add_blob(f"shard{step}")
        manifests.append(fake_bucket.add_manifest("t", step, [f"swarm/native_resume/shard{step}"]))
    await fake_bucket.collect(
        config=build_config(build_rule("**", "native"), build_rule(manifests[0], **RETAIN))
    )
    assert fake_bucket.get_data_keys() == {
        *manifests[::2],
        "swarm/native_resume/shard1",
        "swarm/native_resume/shard3",
    }


async def test_keep_if_on_steps_does_not_keep_logs_of_another_rule(fake_bucket):
    add_trainer_run(fake_bucket)
    fake_bucket.add("logs/train.log", b"x", age=EXPIRED_AGE)
    rules = build_rule("logs/**"), build_rule("**", "huggingface", keep_if="step % 200 == 0")
    await fake_bucket.collect(config=build_config(*rules))
    assert fake_bucket.get_prefixes() == {"run/checkpoint-200", "run/checkpoint-400"}


async def test_keep_if_true_of_one_file_keeps_its_checkpoint(fake_bucket):
    add_trainer_run(fake_bucket)
    keep_if = 'key.endsWith("100/optimizer.pt")'
    await fake_bucket.collect(
        config=build_config(build_rule("**", "huggingface"), build_rule("**", keep_if=keep_if))
    )
    assert get_kept_steps(fake_bucket) == {100, 400}


@pytest.mark.parametrize(
    "expression",
    [
        'key in ["run/checkpoint-200/"]',
        'key in ["run/checkpoint-200"]',
        'key == "run/checkpoint-200/"',
        'key.endsWith("-200/")',
        'key.startsWith("run/checkpoint-200/")',
        'key.matches("-2[0-9]+/$")',
        'key != "run/checkpoint-100" && !key.endsWith("300")',
        'key == "run/checkpoint-200/" || !key.endsWith("0") && step == 200',
        'task == "run/" && step == 200',
    ],
)
async def test_keep_if_with_or_without_trailing_slash_keeps_checkpoint(fake_bucket, expression):
    add_trainer_run(fake_bucket)
    await fake_bucket.collect(config=build_config(build_rule("**", "huggingface", keep_if=expression)))
    assert get_kept_steps(fake_bucket) == {200, 400}


@pytest.mark.parametrize("protection", [RETAIN, {"keep_if": 'key == "releases/a"'}])
async def test_protecting_rule_below_catch_all_keeps_old_versions(protection):
    fake_bucket = FakeBucket(versioned=True)
    for key, age in product(["releases/a", "logs/a"], [EXPIRED_AGE, DAY * 5]):
        fake_bucket.add(key, b"x", age=age)
    rules = [build_rule("**"), build_rule("releases/**", **protection)]
    report = await fake_bucket.collect(config={"rules": rules, "policies": [build_policy(purge_after="1d")]})
    assert [key.partition("?")[0] for key in report.deleted] == ["logs/a"]


@pytest.mark.parametrize(("match", "is_trimmed"), [("swarm/**", False), ("other/**", True)])
async def test_retaining_rule_below_catch_all_keeps_named_data(fake_bucket, match, is_trimmed):
    async with fake_bucket.open(layout="native") as store:
        await store.data().put("item", b"x", owner="me", lifetime="1d")
    fake_bucket.time += EXPIRED_AGE
    report = await fake_bucket.collect(
        config=build_config(build_rule("**", "native"), build_rule(match, **RETAIN))
    )
    assert bool(report.deleted) is is_trimmed
