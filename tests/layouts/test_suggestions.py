"""What a plan says about checkpoints that its layout does not recognize."""

import tomllib

import pytest

from tests.layouts.listings import build_bucket, build_each, build_files, build_trainer
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, build_policy

pytestmark = pytest.mark.anyio
STEPS = (100, 200, 1000)


def build_series(template, *names):
    paths = [template.format(step) for step in STEPS]
    if not names:
        return dict.fromkeys(paths, b"weights")
    return {f"{path}/{name}": b"weights" for path in paths for name in names}


@pytest.mark.parametrize("layout", ["auto", "huggingface"])
@pytest.mark.parametrize(
    ("objects", "expected_fields"),
    [
        (build_series("run/snap-{}", "state.dat", "DONE"), {"pattern": "snap-{step}", "marker": "DONE"}),
        (
            build_series("exp-3/step_{}", "a.json", "model/w.pt"),
            {"pattern": "step_{step}", "identified_by": "model/w.pt"},
        ),
        (build_series("run/{}", "params.npz"), {"pattern": "{step}", "identified_by": "params.npz"}),
        (
            build_series("run/it{}k", "0/w.pt", "1/w.pt", "2/w.pt"),
            {"pattern": "it{step}k", "identified_by": "0/w.pt"},
        ),
        (build_series("run/gpt2_ckpt_{}.pt"), {"pattern": "gpt2_ckpt_{step}.pt", "kind": "file"}),
        (build_series('run/é "x" {}', "w.bin"), {"pattern": 'é "x" {step}', "identified_by": "w.bin"}),
    ],
)
async def test_plan_of_unknown_series_prints_a_declaration_that_collects_it(layout, objects, expected_fields):
    fake_bucket = build_bucket(objects | {"run/train.log": b"log"}, page_size=2)
    report = await fake_bucket.collect(layout=layout, max_age="7d")
    assert report.deleted == []
    [warning] = report.warnings
    text, _, declaration = warning.partition("\n")
    size = sum(map(len, objects.values()))
    assert f"recognise 3 ({size} bytes)" in text
    assert text.endswith(f"2 ({size * 2 // 3} bytes):")
    config = tomllib.loads(declaration)
    assert config["layouts"][0].items() >= expected_fields.items()

    config |= {"rules": [{"match": "**", "layout": "auto", "corpus": "swarm"}], "policies": [build_policy()]}
    report = await fake_bucket.collect(config=config)
    assert report.warnings == []
    assert fake_bucket.get_data_keys() == {"run/train.log", *(key for key in objects if "1000" in key)}


@pytest.mark.parametrize(
    "objects",
    [
        build_series("logs/2026/{}", "app.log"),
        build_series("evals/step_{}", "results.json", "samples/1.png"),
        build_series("jobs/{}", "core"),
        build_series("sweep/seed-{}", "model.pt"),
        build_series("data/shard_{}.bin"),
        build_series("teams/bert{}", "final.pt") | build_trainer("teams/bert100/checkpoint-1"),
    ],
    ids=["logs", "evaluations", "job ids", "seeds", "dataset", "runs"],
)
async def test_plan_of_numbered_paths_that_are_not_checkpoints_suggests_nothing(objects):
    assert (await build_bucket(objects).plan(layout="auto", max_age="7d")).warnings == []


async def test_suggested_declaration_under_auto_leaves_trainer_checkpoints_to_their_layout():
    trainer = build_each(
        lambda name: build_trainer(name, best="a/checkpoint-1"), "a/checkpoint-1", "a/checkpoint-2"
    )
    shared_name = next(key for key in trainer if key.endswith(".safetensors")).rpartition("/")[2]
    layouts = [{"name": "mine", "pattern": "checkpoint-{step}", "identified_by": shared_name}]
    rules = [{"match": "**", "layout": "auto", "corpus": "swarm"}]
    report = await build_bucket(trainer).plan(
        config={"layouts": layouts, "rules": rules, "policies": [build_policy()]}
    )
    assert report.totals.eligible == 0


async def test_named_layout_without_a_match_names_the_layout_that_has_one():
    fake_bucket = build_bucket(build_each(build_trainer, "run/checkpoint-1", "run/checkpoint-2"))
    [warning] = (await fake_bucket.plan(layout="orbax", max_age="7d")).warnings
    assert warning.startswith("the layout orbax matches no checkpoint in '**', but huggingface does")
    assert (await fake_bucket.plan(layout="huggingface", max_age="7d")).warnings == []


def test_init_beside_a_known_layout_prints_a_declaration_that_works_when_appended(tmp_path):
    keys = [
        *build_series("own/snap-{}", "w.pt", "DONE"),
        *build_files("dcp/step-1", "__0_0.distcp", ".metadata"),
    ]
    cli.write_files(tmp_path / "target", keys, age=20 * EXPIRED_AGE)
    result = cli.run("init", "target", cwd=tmp_path)
    lines = [line.strip() for line in (result.stdout + result.stderr).splitlines()]
    start = lines.index("[[layouts]]")
    with (tmp_path / "asyncret.toml").open("a") as config:
        config.write("\n".join(lines[start : start + 4]))
    assert "unknown_class" not in cli.run_json("plan", cwd=tmp_path)["retention_protected_objects"]
