"""The layouts of Composer, OLMo, torchtune, Levanter, nanotron and LeRobot."""

from typing import NamedTuple

import pytest

import asyncret
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.registry import FRAMEWORKS
from tests.layouts.listings import build_bucket, get_keep_reasons
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, HOUR, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
STEPS = 100, 200, 900, 1000
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}


class Variant(NamedTuple):
    """One form of a trainer's output."""

    layout: str
    name_template: str
    files: str  # the suffixes of one save, in write order. A "+" precedes those of optimizer state
    other_keys: tuple[str, ...] = ()  # in no checkpoint

    def build_save(self, step, file_count=None):
        """With `file_count`, the trainer was killed after it wrote that many files."""
        suffixes = self.files.replace("+", "").split()[:file_count]
        return {f"run/{self.name_template}{suffix}".format(step=step): b"x" * 100 for suffix in suffixes}

    def build_saves(self, *steps):
        return {key: body for step in steps for key, body in self.build_save(step).items()}

    def build_run(self, steps=STEPS):
        return self.build_saves(*steps) | {f"run/{key}": b"x" * 100 for key in self.other_keys}


COMPOSER_NAME = "ep0-ba{step}"
DCP_FILES = "/__0_0.distcp /__1_0.distcp /.metadata"
OLMO_DCP_FILES = DCP_FILES.replace("/", "/model_and_optim/")
OLMO_TRAIN_FILES = "/train/rank0.pt /train/rank1.pt"
TORCHTUNE_SHARDS = (
    "/model-00001-of-00002.safetensors /model-00002-of-00002.safetensors /model.safetensors.index.json"
)
SHARED_RECIPE_STATE = ("recipe_state/recipe_state.pt", "logs/log_1.txt")
LEVANTER_EXPORTS = tuple(
    f"hf/step-{step}/{name}" for step in STEPS for name in ("config.json", "model.safetensors")
)
LEROBOT_POLICY = (
    "/pretrained_model/config.json /pretrained_model/model.safetensors /pretrained_model/train_config.json"
)
LEROBOT_STATE = "/training_state/training_step.json /training_state/rng_state.safetensors"
VARIANTS = {
    "composer": Variant(
        "composer",
        COMPOSER_NAME,
        "-rank0.pt",
        (
            "latest-rank0.pt",
            "ep0-ba100-rank0.json",
            *(
                f"huggingface/ba{step}/{name}"
                for step in STEPS
                for name in ("config.json", "model.safetensors")
            ),
        ),
    ),
    "composer-compressed": Variant("composer", COMPOSER_NAME, "-rank0.pt.lz4"),
    "composer-tarball": Variant("composer", COMPOSER_NAME, "-rank0.tar.gz"),
    "composer-deepspeed": Variant("composer", COMPOSER_NAME, "-rank0.pt.tar -rank1.pt.tar"),
    "composer-without-extension": Variant("composer", COMPOSER_NAME, "-rank0"),
    "composer-without-rank": Variant("composer", COMPOSER_NAME, ".pt"),
    "composer-changing-epoch": Variant("composer", "ep{step}-ba{step}", "-rank0.pt"),
    "composer-sharded-in-later-epoch": Variant("composer", "ep1-ba{step}", "/ep1-ba{step}-rank0.pt"),
    "composer-iteration": Variant("composer", "it{step}-ep0-ba{step}", "-rank0.pt"),
    "composer-run-name": Variant("composer", "mpt-7b-ep{step}-ba{step}", "-rank0.pt"),
    "composer-epoch-only": Variant("composer", "ep{step}", "-rank0.pt"),
    "composer-batch-only": Variant("composer", "ba{step}", "-rank0.pt"),
    "composer-sharded": Variant("composer", COMPOSER_NAME, DCP_FILES),
    "composer-sharded-batch-only": Variant("composer", "ba{step}", DCP_FILES),
    "composer-sharded-without-dcp": Variant(
        "composer", COMPOSER_NAME, "/ep0-ba{step}-rank0.pt /ep0-ba{step}-rank1.pt"
    ),
    "composer-rank-files": Variant("composer", COMPOSER_NAME, "/rank0.pt /rank1.pt"),
    "composer-save-to-disk": Variant(
        "composer", COMPOSER_NAME, "/model/model.pt +/optim/optim.pt /composer_metadata.json /resumption.pkl"
    ),
    "olmo-core": Variant(
        "olmo",
        "step{step}",
        f"{OLMO_TRAIN_FILES} {OLMO_DCP_FILES} /.metadata.json /config.json /data_paths.txt",
        (
            "step100-hf/model.safetensors",
            "step100-merged/model_and_optim/__0_0.distcp",
            "metrics_step100.json",
        ),
    ),
    "olmo-torch-new": Variant("olmo", "step{step}", f"{OLMO_DCP_FILES} {OLMO_TRAIN_FILES} /config.yaml"),
    "olmo-torch-legacy": Variant("olmo", "step{step}", "/rank0.pt /rank1.pt /config.yaml", ("config.yaml",)),
    "olmo-local": Variant(
        "olmo", "step{step}", "/model/rank0.pt +/optim/rank0.pt /train/rank0.pt /metadata.yaml /config.yaml"
    ),
    "olmo-unsharded": Variant("olmo", "step{step}-unsharded", "/model.pt +/optim.pt /train.pt /config.yaml"),
    "olmo-unsharded-safetensors": Variant(
        "olmo", "step{step}-unsharded", "/model.safetensors +/optim.safetensors /train.pt /config.yaml"
    ),
    "torchtune-0.5": Variant("torchtune", "epoch_{step}", TORCHTUNE_SHARDS.replace("/model-", "/ft-model-")),
    "torchtune-0.6": Variant(
        "torchtune", "epoch_{step}", f"{TORCHTUNE_SHARDS} /config.json", SHARED_RECIPE_STATE
    ),
    "torchtune-meta": Variant(
        "torchtune", "epoch_{step}", "/model-00001-of-00001.bin /params.json", ("torchtune_config.yaml",)
    ),
    "torchtune-adapter": Variant(
        "torchtune", "epoch_{step}", "/adapter_model.pt /adapter_model.safetensors", SHARED_RECIPE_STATE
    ),
    "torchtune-steps": Variant(
        "torchtune", "step_{step}", f"{TORCHTUNE_SHARDS} /config.json +/recipe_state.pt"
    ),
    "torchtune-single-file": Variant(
        "torchtune", "epoch_{step}", "/model.safetensors /config.json +/recipe_state.pt"
    ),
    "levanter": Variant(
        "levanter",
        "step-{step}",
        "/manifest.json /d/{step:032x} /manifest.ocdbt /metadata.json",
        LEVANTER_EXPORTS,
    ),
    "levanter-zarr": Variant(
        "levanter",
        "step-{step}",
        "/model/lm_head/weight/.zarray /model/lm_head/weight/0.0 "
        "+/opt_state/1/mu/weight/.zarray +/opt_state/1/mu/weight/0.0 /step/.zarray /step/0 /metadata.json",
    ),
    "nanotron": Variant(
        "nanotron",
        "{step}",
        "/config.yaml /model/model/decoder/0/pp_block/input_layernorm/model_weight.safetensors "
        "/model/model/decoder/1/pp_block/input_layernorm/model_weight.safetensors "
        "/optimizer/optimizer_config.json +/optimizer/optimizer_pp-0-of-1_tp-0-of-2_exp-0-of-1.pt "
        "+/optimizer/optimizer_pp-0-of-1_tp-1-of-2_exp-0-of-1.pt "
        "/lr_scheduler/lr_scheduler_pp-0-of-1_tp-0-of-2_exp-0-of-1.pt /checkpoint_metadata.json "
        "/random/tp-0-of-2_dp-0-of-1_pp-0-of-1.pt /model_config.json",
    ),
    "lerobot": Variant(
        "lerobot",
        "{step:06}",
        f"{LEROBOT_POLICY} /pretrained_model/policy_preprocessor_step_3_normalizer_processor.safetensors "
        f"{LEROBOT_STATE} +/training_state/optimizer_state.safetensors "
        "/training_state/optimizer_param_groups.json /training_state/scheduler_state.json",
        ("last/pretrained_model/model.safetensors", "last/training_state/training_step.json"),
    ),
    "lerobot-several-optimizers": Variant(
        "lerobot",
        "{step:07}",
        f"{LEROBOT_POLICY} {LEROBOT_STATE} +/training_state/actor/optimizer_state.safetensors "
        "/training_state/actor/optimizer_param_groups.json /training_state/training_state.pt",
    ),
    "lerobot-sharded": Variant(
        "lerobot",
        "{step:06}",
        "/pretrained_model/pytorch_model_fsdp_0/__0_0.distcp "
        "/pretrained_model/pytorch_model_fsdp_0/.metadata "
        f"+/training_state/optimizer_0/__0_0.distcp +/training_state/optimizer_0/.metadata {LEROBOT_STATE}",
    ),
    "lerobot-2024": Variant(
        "lerobot",
        "{step:06}",
        "/pretrained_model/model.safetensors /pretrained_model/config.yaml +/training_state.pth",
    ),
}


async def collect_keys(objects, layout="auto", **options):
    """Return the deleted keys, after a check that a second run would delete nothing."""
    fake_bucket = build_bucket(objects, page_size=3)
    report = await fake_bucket.collect(layout=layout, **options)
    assert (await fake_bucket.plan(layout=layout, **options)).totals.eligible == 0
    return set(report.deleted)


@pytest.mark.parametrize("is_auto", [True, False], ids=["auto", "named"])
@pytest.mark.parametrize("name", VARIANTS)
async def test_keep_last_deletes_exactly_the_older_checkpoints(name, is_auto):
    variant = VARIANTS[name]
    deleted = await collect_keys(variant.build_run(), "auto" if is_auto else variant.layout, keep_last=2)
    assert deleted == variant.build_saves(100, 200).keys()


@pytest.mark.parametrize("name", VARIANTS)
async def test_sibling_runs_do_not_keep_each_others_steps(name):
    variant = VARIANTS[name]
    sibling = {f"other-{key}": body for key, body in variant.build_run(STEPS[:1]).items()}
    deleted = await collect_keys(variant.build_run() | sibling, keep_last=2)
    assert deleted == variant.build_saves(100, 200).keys()


@pytest.mark.parametrize("name", VARIANTS)
async def test_restore_hold_on_one_file_keeps_its_checkpoint(name):
    variant = VARIANTS[name]
    fake_bucket = build_bucket(variant.build_run())
    async with fake_bucket.open() as store:
        await store.add_hold(min(variant.build_save(100)), kind="restore")
    report = await fake_bucket.collect(layout="auto", keep_last=2)
    assert set(report.deleted) == variant.build_save(200).keys()


@pytest.mark.parametrize("name", VARIANTS)
def test_optimizer_pattern_matches_only_optimizer_state(name):
    variant = VARIANTS[name]
    framework = FRAMEWORKS[variant.layout]
    for suffix in variant.files.split():
        file_name = suffix.lstrip("+" if framework.as_files else "+/")
        assert get_matcher(framework).classify_file(file_name).is_optimizer == suffix.startswith("+"), suffix


@pytest.mark.parametrize("name", VARIANTS)
async def test_save_killed_after_any_file_never_displaces_the_last_whole_one(name):
    variant = VARIANTS[name]
    for file_count in range(1, len(variant.files.split())):
        deleted = await collect_keys(variant.build_run() | variant.build_save(1100, file_count), keep_last=1)
        assert deleted == variant.build_saves(100, 200, 900).keys(), file_count


@pytest.mark.parametrize(
    ("name", "file_count"),
    [
        ("composer-sharded", 1),
        ("olmo-core", 3),
        ("olmo-unsharded", 1),
        ("torchtune-0.6", 1),
        ("levanter", 2),
        ("nanotron", 1),
        ("nanotron", 8),
        ("lerobot", 6),
    ],
)
async def test_killed_save_is_not_counted_and_is_deleted_once_superseded(name, file_count):
    variant = VARIANTS[name]
    killed_save = variant.build_save(950, file_count)
    objects = variant.build_run((100, 200, 900)) | killed_save | variant.build_save(1000)
    assert await collect_keys(objects, keep_last=2) == {*variant.build_saves(100, 200), *killed_save}


@pytest.mark.parametrize("policy", [{"keep_last": 1}, EVERYTHING_EXPIRES], ids=["active", "ended"])
@pytest.mark.parametrize(
    "name", ["composer-sharded", "olmo-core", "torchtune-steps", "levanter", "nanotron", "lerobot"]
)
@pytest.mark.parametrize("remaining_index", [0, 1])
async def test_run_killed_after_deleting_markers_resumes(name, policy, remaining_index):
    variant = VARIANTS[name]
    planned = await collect_keys(variant.build_run(), **policy)
    fake_bucket = build_bucket(variant.build_run())
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", layout="auto", **policy)
    await fake_bucket.discard(planned - {list(variant.build_save(step))[remaining_index] for step in STEPS})
    fake_bucket.time += HOUR
    report = await fake_bucket.collect("run", layout="auto", **policy)
    assert (report.pending, report.skipped) == (0, {})
    assert fake_bucket.get_data_keys() == variant.build_run().keys() - planned


@pytest.mark.parametrize(
    ("name", "pointer_name", "text"),
    [
        ("composer", "latest-rank0.pt.symlink", "old-name/checkpoints/ep0-ba200-rank0.pt"),
        ("composer-compressed", "latest-rank0.pt.lz4.symlink", "run/ep0-ba200-rank0.pt.lz4"),
        ("composer-deepspeed", "latest-rank0.pt.tar.symlink", "run/ep0-ba200-rank0.pt.tar"),
        ("composer-sharded", "latest-sharded-rank0.symlink", "run/ep0-ba200"),
        ("composer-sharded-without-dcp", "latest-rank0.pt.symlink", "run/ep0-ba200/ep0-ba200-rank0.pt"),
        ("nanotron", "latest.txt", "200"),
    ],
)
async def test_pointer_keeps_an_older_checkpoint(name, pointer_name, text):
    variant = VARIANTS[name]
    objects = variant.build_run() | {f"run/{pointer_name}": text.encode()}
    assert await collect_keys(objects, keep_last=1) == variant.build_saves(100, 900).keys()


@pytest.mark.parametrize("text", [b"", b"5"], ids=["empty", "dangling"])
@pytest.mark.parametrize(
    ("name", "pointer_name"), [("composer", "latest-rank0.pt.symlink"), ("nanotron", "latest.txt")]
)
async def test_broken_pointer_keeps_the_task(name, pointer_name, text):
    assert not await collect_keys(VARIANTS[name].build_run() | {f"run/{pointer_name}": text}, keep_last=1)


@pytest.mark.parametrize(
    ("name", "link_name", "target"),
    [
        ("composer-deepspeed", "latest-rank0.pt.tar", "ep0-ba200-rank0.pt.tar"),
        ("composer-sharded", "latest-rank0.pt", "ep0-ba200"),
        ("olmo-torch-legacy", "latest", "step200"),
        ("olmo-unsharded", "latest-unsharded", "step200-unsharded"),
        ("lerobot-2024", "last", "000200"),
    ],
)
async def test_symbolic_link_keeps_an_older_checkpoint(name, link_name, target, tmp_path):
    variant = VARIANTS[name]
    for index, step in enumerate(STEPS):
        cli.write_files(tmp_path, variant.build_save(step), EXPIRED_AGE - index * HOUR)
    (tmp_path / "run" / link_name).symlink_to(target)
    async with asyncret.open(tmp_path, layout="auto", keep_last=1) as store:
        decisions = (await store.plan(details=True)).decisions
    assert {key for key in decisions if decisions[key] == "eligible"} == variant.build_saves(100, 900).keys()


@pytest.mark.parametrize(
    "template",
    [
        "sweep/model-ep3-ba{}.pt",
        "graphs/ba{}.pt",
        "graphs/ba{}",
        "models/ep{}.pt",
        "traces/ep0-ba{}-rank0.json",
        "run/huggingface/ba{}/model.safetensors",
        "pythia/step{}/model.safetensors",
        "preprocessing/step{}/train.pt",
        "activations/step{}/rank0.pt",
        "exported/epoch_{}/model-00001-of-00001.safetensors",
        "exported/epoch_{}/adapter_model.safetensors",
        "arrays/step-{}/manifest.ocdbt",
        "evaluations/step-{}/metadata.json",
        "jobs/{}/checkpoint_metadata.json",
        "jobs/{}/config.yaml",
        "jobs/482{}/training_state.pth",
        "policies/20250{}/pretrained_model/train_config.json",
    ],
)
async def test_auto_deletes_nothing_of_similar_names(template):
    assert not await collect_keys({template.format(step): b"x" * 100 for step in STEPS}, **EVERYTHING_EXPIRES)


async def test_composer_runs_in_one_directory_are_separate_series():
    first, second = (
        Variant("composer", f"{name}-{COMPOSER_NAME}", "-rank0.pt") for name in ("seed1", "seed2")
    )
    deleted = await collect_keys(first.build_saves(1, 2) | second.build_saves(3, 4), keep_last=1)
    assert deleted == {*first.build_save(1), *second.build_save(3)}


async def test_olmo_unsharded_checkpoints_are_a_separate_series():
    sharded, unsharded = VARIANTS["olmo-torch-legacy"], VARIANTS["olmo-unsharded"]
    deleted = await collect_keys(unsharded.build_saves(100, 200) | sharded.build_saves(200, 900), keep_last=1)
    assert deleted == {*unsharded.build_save(100), *sharded.build_save(200)}


@pytest.mark.parametrize("name", ["olmo-core", "olmo-unsharded"])
async def test_olmo_temporary_directory_with_every_file_is_incomplete(name):
    variant = VARIANTS[name]
    temporary = variant._replace(name_template=f"{variant.name_template}-tmp")
    objects = temporary.build_save(100) | variant.build_saves(200, 900) | temporary.build_save(1000)
    assert await collect_keys(objects, keep_last=2) == temporary.build_save(100).keys()


async def test_olmo_leaves_dcp_checkpoints_with_rank_files_to_torch_dcp():
    variant = Variant("torch-dcp", "step{step}", f"/rank0.pt /optim.pt {DCP_FILES}")
    deleted = await collect_keys(variant.build_run(), "torch-dcp", keep_last=2)
    assert deleted == variant.build_saves(100, 200).keys()


async def test_olmo_core_marker_of_a_failed_asynchronous_save_is_not_counted():
    variant = VARIANTS["olmo-core"]
    objects = variant.build_run()
    del objects["run/step1000/model_and_optim/.metadata"]
    assert await collect_keys(objects, keep_last=2) == variant.build_save(100).keys()


@pytest.mark.parametrize("name", ["torchtune-steps", "torchtune-single-file"])
async def test_torchtune_final_checkpoint_and_newest_recipe_state_outlive_their_task(name):
    variant = VARIANTS[name]
    objects = variant.build_run() | variant.build_save(1100, file_count=-1)
    assert (
        await collect_keys(objects, keep_last=1, idle_after="1d") == variant.build_saves(100, 200, 900).keys()
    )


@pytest.mark.parametrize(
    ("name_template", "files"),
    [
        ("dist_epoch_{step}", DCP_FILES),
        ("epoch_{step}", f"/recipe_state.pt {DCP_FILES}"),
        ("step_{step}", DCP_FILES.replace("/", "/adapter_model/") + " /recipe_state.pt"),
    ],
)
async def test_auto_collects_asynchronous_torchtune_checkpoints_and_keeps_the_final_model(
    name_template, files
):
    variant = Variant("torchtune", name_template, files)
    objects = variant.build_run() | VARIANTS["torchtune-0.6"].build_run([1100])
    assert await collect_keys(objects, keep_last=2) == variant.build_saves(100, 200).keys()


async def test_lerobot_policy_without_training_state_is_kept_without_being_counted():
    variant = VARIANTS["lerobot"]
    objects = (
        variant.build_save(100, 4)
        | variant.build_save(200)
        | variant.build_save(900, 4)
        | variant.build_save(1000)
    )
    report = await build_bucket(objects).plan(layout="auto", keep_last=2)
    assert get_keep_reasons(report).keys() == {"run/000200/", "run/000900/", "run/001000/"}


# Every file that the trainers in tests/frameworks wrote for one save, with the steps that they left.
REAL_RUNS = {
    "composer-0.32.1": (Variant("composer", "checkpoints/ep2-ba{step}", "-rank0.pt"), range(1, 13)),
    "olmo-core-3.0.0": (
        Variant(
            "olmo",
            "step{step}",
            "/train/rank0.pt "
            + "".join(f"/model_and_optim/__0_{index}.distcp " for index in range(6))
            + "/model_and_optim/.metadata /.metadata.json",
        ),
        (0, 2, 4, 6, 8, 10, 11, 12),
    ),
    "torchtune-0.6.1": (
        Variant(
            "torchtune",
            "epoch_{step}",
            "/model-00001-of-00001.safetensors /model.safetensors.index.json /config.json",
            ("recipe_state/recipe_state.pt",),
        ),
        range(1, 13),
    ),
    "marin-levanter-0.2.227": (
        Variant(
            "levanter",
            "step-{step}",
            "/manifest.json /d/a{step:031x} /d/b{step:031x} /d/c{step:031x} /manifest.ocdbt /metadata.json",
        ),
        range(2, 13, 2),
    ),
    "lerobot-0.4.4": (
        Variant(
            "lerobot",
            "checkpoints/{step:06}",
            f"{LEROBOT_POLICY} {LEROBOT_STATE} /training_state/optimizer_state.safetensors "
            "/training_state/optimizer_param_groups.json",
        ),
        range(1, 13),
    ),
}


@pytest.mark.parametrize("name", REAL_RUNS)
async def test_listing_of_a_real_run_keeps_the_last_three_checkpoints(name):
    variant, steps = REAL_RUNS[name]
    assert (
        await collect_keys(variant.build_run(steps), keep_last=3) == variant.build_saves(*steps[:-3]).keys()
    )
