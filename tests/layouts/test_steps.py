"""Which numbered directories are steps."""

import tomllib

import pytest

from tests.layouts.listings import build_bucket, build_dcp, build_each, build_orbax, build_tensorflow
from tests.support.fake_bucket import build_policy

pytestmark = pytest.mark.anyio
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}
BUILDERS = {
    "torch-dcp": lambda name: build_dcp(name, ".metadata"),
    "orbax": build_orbax,
    "tensorflow": build_tensorflow,
}


@pytest.mark.parametrize(
    ("layout", "prefix"),
    [
        *(
            ("torch-dcp", prefix)
            for prefix in ("seed-", "fold_", "v", "rank_", "4821", "jupiter-", "max_steps_")
        ),
        ("orbax", "seed_"),
        ("tensorflow", "fold-"),
    ],
)
async def test_number_without_step_word_is_kept_until_the_suggested_layout_is_declared(layout, prefix):
    objects = build_each(BUILDERS[layout], *(f"sweep/{prefix}{number}" for number in (1, 2, 3)))
    fake_bucket = build_bucket(objects)
    for name in layout, "auto":
        report = await fake_bucket.collect(layout=name, **EVERYTHING_EXPIRES)
        assert report.retention_protected_objects == {"unknown_class": len(objects)}
    [warning] = report.warnings
    config = tomllib.loads(warning.partition("\n")[2])
    rule = {"match": "**", "layout": config["layouts"][0]["name"], "corpus": "swarm"}
    await fake_bucket.collect(config=config | {"rules": [rule], "policies": [build_policy()]})
    assert fake_bucket.get_data_keys() == BUILDERS[layout](f"sweep/{prefix}3").keys()


@pytest.mark.parametrize("prefix", ["step-", "global_step", "model_iter_", "Epoch=", "modelCkpt", "s1-step"])
@pytest.mark.parametrize("run", ["run", "llama-epoch3", "seed-1", "48211"])
async def test_number_after_step_word_is_a_step(run, prefix):
    fake_bucket = build_bucket(build_each(BUILDERS["torch-dcp"], f"{run}/{prefix}1", f"{run}/{prefix}2"))
    await fake_bucket.collect(layout="auto", max_age="7d")
    assert fake_bucket.get_prefixes() == {f"{run}/{prefix}2"}


@pytest.mark.parametrize(
    ("layout", "parts"),
    [
        ("torch-dcp", "step_{step}/stages/iter_{part}"),
        ("torch-dcp", "iter_{step}/optimizer/pp_{part}"),
        ("orbax", "model_step_{step}/{part}"),
        ("orbax", "{step}/{part}"),
    ],
)
async def test_numbered_directories_below_step_are_not_a_series(layout, parts):
    names = (parts.format(step=step, part=part) for step in (100, 200) for part in range(3))
    report = await build_bucket(build_each(BUILDERS[layout], *names)).collect(
        layout="auto", **EVERYTHING_EXPIRES
    )
    assert report.deleted == []
    assert not any("extends" in warning for warning in report.warnings)


async def test_numbered_part_is_deleted_with_its_checkpoint():
    def build_save(step):
        return build_each(BUILDERS["torch-dcp"], f"step-{step}", f"step-{step}/ema_1", f"step-{step}/ema_2")

    fake_bucket = build_bucket(build_each(build_save, 1, 2))
    await fake_bucket.collect(layout="auto", max_age="7d")
    assert fake_bucket.get_data_keys() == build_save(2).keys()
