"""Distributed trainers: the variants of DCP, Megatron and NeMo, and verl and NeMo-RL."""

import io
import json
import zipfile
from typing import NamedTuple

import pytest

from asyncret.layouts.declaration import LayoutSpec
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.parsers.megatron import parse_train_state
from asyncret.layouts.parsers.verl import parse_checkpoint_tracker
from asyncret.layouts.registry import FRAMEWORKS
from tests.layouts.listings import build_bucket, build_dcp, build_each, build_files, get_keep_reasons
from tests.support.fake_bucket import DAY, SimulatedCrash, build_policy, raise_crash

pytestmark = pytest.mark.anyio
KEEP_LATEST = {"max_age": "7d"}
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}
STEPS = 10, 20, 30, 40
TEXT_TRACKER = "run/latest_checkpointed_iteration.txt"
BINARY_TRACKER = "run/latest_train_state.pt"
INDEX = "model.safetensors.index.json"


class Variant(NamedTuple):
    layout: str
    name_template: str
    files: tuple[str, ...]  # in write order
    markers: tuple[str, ...]
    has_tracker: bool = False
    optimizer_files: tuple[str, ...] = ()

    def format_path(self, step):
        return "run/" + self.name_template.format(step=step)

    def build_save(self, step):
        directory = self.format_path(step)
        objects = build_files(directory, *self.files, *self.optimizer_files)
        return objects | {f"{directory}/{marker}": b"{}" for marker in self.markers}

    def build_run(self, steps=STEPS, tracked_step=None):
        tracker = {TEXT_TRACKER: str(tracked_step or steps[-1]).encode()} if self.has_tracker else {}
        return build_each(self.build_save, *steps) | tracker


def list_ranks(*templates):
    return tuple(template.format(rank=rank, number=rank + 1) for template in templates for rank in range(2))


def list_dcp_files(directory, *other_names):
    return tuple(directory + name for name in (*list_ranks("__{rank}_0.distcp"), *other_names))


def list_mcore_files(directory):
    return list_dcp_files(directory, "common.pt", ".metadata", "metadata.json")


def list_fsdp_files(*roles):
    shards = list_ranks("model_world_size_2_rank_{rank}.pt", "extra_state_world_size_2_rank_{rank}.pt")
    names = *shards, "fsdp_config.json", "huggingface/config.json"
    return tuple(role + name for role in roles for name in names)


def list_fsdp_optimizer_files(*roles):
    return list_ranks(*(role + "optim_world_size_2_rank_{rank}.pt" for role in roles))


def build_s3_variant(prefixes, epoch_directory=""):
    shards = tuple(f"{prefix}/{epoch_directory}__{rank}_0.distcp" for rank, prefix in enumerate(prefixes))
    return Variant("torch-dcp", "step-{step}", shards, (".metadata",))


def build_verl_variant(files, markers=("data.pt",), optimizer_files=()):
    return Variant("verl", "global_step_{step}", files, markers, True, optimizer_files)


def build_megatron_variant(files, markers, optimizer_files=()):
    return Variant("megatron", "iter_{step:07}", files, markers, True, optimizer_files)


def build_nemo_rl_variant(files, optimizer_files=()):
    files = "config.yaml", *files, "train_dataloader.pt"
    return Variant("nemo-rl", "step_{step}", files, ("training_info.json",), False, optimizer_files)


def build_train_state(step, key=b"step"):
    """The members of a `torch.save` archive that the parser reads, with the pickle's first opcodes."""
    header = (
        b"\x80\x02}q\x00(X" + len(key).to_bytes(4, "little") + key + b"q\x01ctorch._utils\n"
        b"_rebuild_tensor_v2\nq\x02((X\x07\x00\x00\x00storageq\x03ctorch\nLongStorage\nq\x04X\x01\x00\x00\x000"
    )
    body = io.BytesIO()
    with zipfile.ZipFile(body, "w") as archive:
        archive.writestr("train_state/data.pkl", header)
        archive.writestr("train_state/data/0", step.to_bytes(8, "little"))
    return body.getvalue()


SAFETENSORS_SHARDS = list_ranks("shard-{number:05}-model-00001-of-00001.safetensors")
CONSOLIDATED_FILES = *(f"sharded/{name}" for name in SAFETENSORS_SHARDS), "model-00001-of-00001.safetensors"
S3_PREFIXES = {
    "binary": ("0000000000", "1000000000", "0100000000"),
    "hex": tuple(f"{rank:010x}"[::-1] for rank in range(17)),
    "short": ("00", "10", "01"),
    "round-robin": ("east", "west", "east"),
}
VARIANTS = {
    "dcp-subdirectories": Variant(
        "torch-dcp",
        "step-{step}",
        (*list_dcp_files("model/"), "rng.pt"),
        ("model/.metadata",),
        optimizer_files=list_dcp_files("optim/", ".metadata"),
    ),
    "dcp-pipeline-stages": Variant(
        "torch-dcp",
        "iter_{step}",
        list_dcp_files("model/"),
        ("model/.metadata",),
        optimizer_files=list_ranks("optimizer/pp_{rank}/__{rank}_0.distcp", "optimizer/pp_{rank}/.metadata"),
    ),
    **{f"s3-{name}": build_s3_variant(prefixes) for name, prefixes in S3_PREFIXES.items()},
    **{f"s3-{name}-epoch": build_s3_variant(prefixes, "epoch_1/") for name, prefixes in S3_PREFIXES.items()},
    "safetensors-shards": Variant("torch-dcp", "step-{step}", SAFETENSORS_SHARDS, ()),
    "safetensors-consolidated": Variant("torch-dcp", "step-{step}", CONSOLIDATED_FILES, (INDEX,)),
    "torch-checkpointing": Variant(
        "torch-dcp",
        "step-{step}",
        list_ranks("model_{rank}.pt", "other_{rank}.pt"),
        ("metadata.pkl",),
        optimizer_files=list_ranks("optimizer_{rank}.pt"),
    ),
    "megatron-torch-dist": build_megatron_variant(
        list_dcp_files("", "common.pt"), (".metadata", "metadata.json")
    ),
    "megatron-torch-dcp": build_megatron_variant(list_dcp_files(""), (".metadata",)),
    "megatron-bridge": build_megatron_variant(
        list_dcp_files("", "train_state.pt", "run_config.yaml", "tokenizer/tokenizer.json"),
        (".metadata", "metadata.json"),
    ),
    "megatron-zarr": build_megatron_variant(
        ("common.pt", *list_ranks("decoder.weight/{rank}.0"), "decoder.weight/.zarray"),
        ("metadata.json",),
        list_ranks("optimizer.state.exp_avg.decoder.weight/{rank}.0"),
    ),
    "megatron-legacy": build_megatron_variant(
        list_ranks("mp_rank_0{rank}_000/model_optim_rng.pt"),
        (),
        list_ranks("mp_rank_0{rank}_000/distrib_optim.pt"),
    ),
    "nemo-2": Variant(
        "nemo",
        "gpt--val_loss=1.00-step={step}-consumed_samples={step}0.0",
        (*list_dcp_files("weights/", "common.pt"), "context/model.yaml"),
        ("weights/.metadata", "weights/metadata.json"),
    ),
    "verl-fsdp": build_verl_variant(
        list_fsdp_files("actor/"), optimizer_files=list_fsdp_optimizer_files("actor/")
    ),
    "verl-fsdp-critic": build_verl_variant(
        list_fsdp_files("actor/", "critic/"), optimizer_files=list_fsdp_optimizer_files("actor/", "critic/")
    ),
    "verl-lora": build_verl_variant(
        (*list_fsdp_files("actor/"), "actor/lora_adapter/adapter_model.safetensors")
    ),
    "verl-sft": build_verl_variant(
        list_fsdp_files(""), list_ranks("data_{rank}.pt"), list_fsdp_optimizer_files("")
    ),
    "verl-megatron-v1": build_verl_variant(
        (*list_mcore_files("actor/dist_ckpt/"), *list_mcore_files("critic/dist_ckpt/"))
    ),
    "verl-megatron-v2": build_verl_variant(
        ("actor/model/huggingface/model.safetensors", *list_mcore_files("actor/extra/dist_ckpt/")),
        ("actor/ckpt_contents.json", "data.pt"),
        list_mcore_files("actor/optimizer/dist_ckpt/"),
    ),
    "verl-sft-megatron": build_verl_variant(
        list_mcore_files("model/dist_ckpt/"), ("ckpt_contents.json", "data_0.pt")
    ),
    "verl-sft-automodel": build_verl_variant(
        tuple(f"model/{name}" for name in SAFETENSORS_SHARDS),
        ("data_0.pt",),
        list_dcp_files("optim/", ".metadata"),
    ),
    "verl-torchtitan": build_verl_variant(list_dcp_files("step-1/", ".metadata")),
    "nemo-rl-dtensor": build_nemo_rl_variant(
        (*list_dcp_files("policy/weights/", ".metadata"), "policy/tokenizer/tokenizer.json"),
        list_dcp_files("policy/optimizer/", ".metadata"),
    ),
    "nemo-rl-safetensors": build_nemo_rl_variant(
        tuple(f"policy/weights/model/{name}" for name in SAFETENSORS_SHARDS),
        list_dcp_files("policy/optimizer/optim/", ".metadata"),
    ),
    "nemo-rl-adapter": build_nemo_rl_variant(("policy/weights/model/adapter_model.safetensors",)),
    "nemo-rl-megatron": build_nemo_rl_variant(
        (
            *list_mcore_files("policy/weights/iter_0000000/"),
            *list_mcore_files("value/weights/iter_0000000/"),
            "policy/weights/latest_checkpointed_iteration.txt",
            "policy/weights/latest_train_state.pt",
        )
    ),
}
with_each_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


async def assert_deleted(objects, expected_objects, layout, **policy):
    """Check under `layout` and under `auto`, and that a second run deletes nothing more."""
    for name in layout, "auto":
        fake_bucket = build_bucket(objects)
        assert set((await fake_bucket.collect(layout=name, **policy)).deleted) == set(expected_objects)
        assert (await fake_bucket.plan(layout=name, **policy)).totals.eligible == 0


@with_each_variant
@pytest.mark.parametrize("policy", [{}, {"idle_after": "1d"}], ids=["active", "ended"])
async def test_keep_last_deletes_older_checkpoints_whole(variant, policy):
    objects = variant.build_run() | build_files("run", "config.yaml", "final/model.safetensors")
    await assert_deleted(
        objects, build_each(variant.build_save, 10, 20), variant.layout, keep_last=2, **policy
    )


@with_each_variant
async def test_interrupted_save_does_not_supersede_last_complete_one(variant):
    objects = variant.build_run((10, 20)) | build_files(variant.format_path(30), variant.files[0])
    await assert_deleted(objects, variant.build_save(10), variant.layout, keep_last=1)


@with_each_variant
async def test_run_killed_after_marker_deletion_resumes(variant):
    fake_bucket = build_bucket(variant.build_run((10, 20)))
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", layout="auto", **KEEP_LATEST)
    remaining_key = f"{variant.format_path(10)}/{variant.files[-1]}"
    await fake_bucket.discard([key for key in variant.build_save(10) if key != remaining_key])
    fake_bucket.time += DAY / 24
    report = await fake_bucket.collect("run", layout="auto", **KEEP_LATEST)
    assert (report.pending, report.skipped) == (0, {})
    assert fake_bucket.get_data_keys() == variant.build_run((20,)).keys()


@with_each_variant
def test_optimizer_pattern_matches_exactly_the_optimizer_files(variant):
    framework = FRAMEWORKS[variant.layout]
    prefix = "/" if framework.as_files else ""
    names = *variant.files, *variant.markers, *variant.optimizer_files
    matched = [name for name in names if get_matcher(framework).classify_file(prefix + name).is_optimizer]
    assert matched == list(variant.optimizer_files)


@pytest.mark.parametrize("name", [name for name, variant in VARIANTS.items() if variant.has_tracker])
async def test_tracker_that_names_older_checkpoint_keeps_it(name):
    variant = VARIANTS[name]
    report = await build_bucket(variant.build_run(tracked_step=20)).plan(layout="auto", **KEEP_LATEST)
    assert get_keep_reasons(report).keys() == {f"{variant.format_path(step)}/" for step in (20, 40)}


@pytest.mark.parametrize(
    "directories",
    [
        ("llama-epoch{step}/model", "llama-epoch{step}/optim"),
        ("llama-epoch{step}/final",),
        ("llama-epoch{step}/step-100",),
        ("llama-epoch{step}/step-100/model",),
        ("epoch_{step}/lr_0.1", "epoch_{step}/lr_0.2"),
        ("seed-{step}/model",),
        ("{step}/model",),
    ],
    ids=lambda directories: directories[0],
)
async def test_run_directories_and_sweeps_are_not_checkpoints(directories):
    paths = (directory.format(step=step) for step in STEPS for directory in directories)
    objects = build_each(lambda path: build_dcp(path, ".metadata"), *paths)
    await assert_deleted(objects, (), "torch-dcp", **EVERYTHING_EXPIRES)


async def test_run_directory_beside_checkpoints_of_the_same_name_is_kept():
    objects = build_each(lambda path: build_dcp(path, ".metadata"), "llama-epoch1/model", "llama-epoch2")
    await assert_deleted(objects, build_dcp("llama-epoch2", ".metadata"), "torch-dcp", **EVERYTHING_EXPIRES)


@pytest.mark.parametrize(
    ("layout", "name_template", "files"),
    [
        ("torch-dcp", "step_{}", (".metadata", "lib/main.dart")),
        ("torch-dcp", "step-{}", ("metadata.pkl", "embeddings.npy")),
        ("torch-dcp", "step-{}", ("model-00001-of-00001.safetensors", INDEX)),
        ("torch-dcp", "llama-epoch{}", (*CONSOLIDATED_FILES, INDEX)),
        ("megatron", "energon/iter_{:07}", ("train_dataloader_dprank000.pt",)),
        ("megatron", "iter_{:07}", ("mp_rank_00/train_dataloader_dprank000.pt",)),
        ("megatron", "wgrads/iter_{:07}", ("mp_rank_00.pth",)),
        ("verl", "global_step_{}", ("data.pt",)),
        ("verl", "global_step_{}", ("config.json", "model.safetensors")),
        ("verl", "global_step_{}", ("data.pt", "actor/huggingface/model.safetensors")),
        ("verl", "global_step_{}", ("data.pt", *list_fsdp_files("policy/", "critic/"))),
        ("nemo-rl", "step_{}", ("training_info.json", "config.yaml")),
        ("nemo-rl", "step_{}", ("policy/weights/actor.npz",)),
    ],
)
async def test_directories_with_only_common_file_names_are_kept(layout, name_template, files):
    objects = build_each(lambda step: build_files(name_template.format(step), *files), *STEPS)
    await assert_deleted(objects, (), layout, **EVERYTHING_EXPIRES)


async def test_extending_layout_reads_subdirectories_of_its_own_names():
    objects = build_each(lambda step: build_dcp(f"llama-epoch{step}/model", ".metadata"), 1, 2)
    config = {
        "layouts": [{"name": "mine", "extends": "torch-dcp", "pattern": "llama-epoch{step}"}],
        "rules": [{"match": "**", "layout": "mine", "corpus": "swarm"}],
        "policies": [build_policy()],
    }
    deleted = (await build_bucket(objects).collect(config=config)).deleted
    assert set(deleted) == build_dcp("llama-epoch1/model", ".metadata").keys()


async def test_subdirectory_without_metadata_makes_checkpoint_unverified():
    variant = VARIANTS["dcp-subdirectories"]
    objects = variant.build_run()
    del objects["run/step-40/optim/.metadata"]
    await assert_deleted(objects, variant.build_save(10), "torch-dcp", keep_last=2)


async def test_dcp_save_added_to_a_checkpoint_keeps_it():
    variant = VARIANTS["dcp-subdirectories"]
    fake_bucket = build_bucket(variant.build_run())
    for key, body in build_dcp("run/step-20/merged", ".metadata").items():
        fake_bucket.add(key, body, age=8 * DAY)
    deleted = (await fake_bucket.collect(layout="auto", **KEEP_LATEST)).deleted
    assert set(deleted) == build_each(variant.build_save, 10, 30).keys()


@pytest.mark.parametrize("prefixes", S3_PREFIXES.values(), ids=S3_PREFIXES)
async def test_s3_epochs_below_one_path_keep_last_full_epoch_in_every_prefix(prefixes):
    def build_epoch(epoch):
        return build_files("run", *build_s3_variant(prefixes, f"epoch_{epoch}/").files)

    interrupted = build_files("run", f"{prefixes[0]}/epoch_4/__0_0.distcp")
    objects = build_each(build_epoch, 1, 2, 3) | build_files("run", ".metadata") | interrupted
    await assert_deleted(objects, build_each(build_epoch, 1, 2), "torch-dcp", keep_last=1)


@pytest.mark.parametrize("name", ["step-50", "exports/step-50"])
@pytest.mark.parametrize(
    "export_files",
    [CONSOLIDATED_FILES, ("sharded/metadata.pkl", "sharded/model_0.safetensors", "model.safetensors")],
    ids=["dcp", "torch-checkpointing"],
)
@pytest.mark.parametrize(
    ("policy", "deleted_steps"), [({"keep_last": 2}, (10, 20)), (EVERYTHING_EXPIRES, STEPS)]
)
async def test_torchtitan_final_model_is_kept_and_counts_toward_no_floor(
    name, export_files, policy, deleted_steps
):
    def build_save(step):
        return build_dcp(f"run/step-{step}", ".metadata")

    objects = build_each(build_save, *STEPS) | build_files(f"run/{name}", *export_files, INDEX)
    await assert_deleted(objects, build_each(build_save, *deleted_steps), "torch-dcp", **policy)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("torch-checkpointing", "tmp_"), ("nemo-rl-dtensor", "tmp_"), ("nemo-rl-dtensor", "old_")],
)
async def test_staging_directory_expires_only_when_superseded(name, prefix):
    variant = VARIANTS[name]
    staged = variant._replace(name_template=prefix + variant.name_template)
    objects = staged.build_save(10) | variant.build_save(20) | staged.build_save(30)
    await assert_deleted(objects, staged.build_save(10), variant.layout, keep_last=1)


@pytest.mark.parametrize(
    ("trackers", "deleted_steps"),
    [
        ({BINARY_TRACKER: build_train_state(20)}, (10, 30)),
        ({BINARY_TRACKER: build_train_state(10), TEXT_TRACKER: b"30"}, (20,)),
        ({BINARY_TRACKER: b"PK\x03\x04\xff", TEXT_TRACKER: b"30"}, (10, 20)),
        ({BINARY_TRACKER: b"PK\x03\x04\xff"}, ()),
        ({BINARY_TRACKER: b"PK\x03\x04\xff", TEXT_TRACKER: b""}, ()),
        ({BINARY_TRACKER: build_train_state(20, key=b"epoch")}, ()),
        ({BINARY_TRACKER: build_train_state(25), TEXT_TRACKER: b"40"}, ()),
    ],
    ids=["alone", "disagree", "fallback", "truncated", "both invalid", "unknown format", "dangling"],
)
async def test_megatron_binary_tracker_keeps_what_it_may_name(trackers, deleted_steps):
    build_save = VARIANTS["megatron-bridge"].build_save
    objects = build_each(build_save, *STEPS) | trackers
    await assert_deleted(objects, build_each(build_save, *deleted_steps), "megatron", **KEEP_LATEST)


def test_parse_train_state_returns_step():
    assert parse_train_state(build_train_state(1 << 33).decode("latin-1")).resume == [1 << 33]


async def test_megatron_dcp_checkpoint_above_tracker_is_unverified():
    variant = VARIANTS["megatron-torch-dcp"]
    objects = variant.build_run(tracked_step=30)
    await assert_deleted(objects, variant.build_save(10), "megatron", keep_last=2)


async def test_megatron_converted_model_outlives_its_task():
    objects = VARIANTS["megatron-bridge"].build_save(0) | {TEXT_TRACKER: b"0"}
    await assert_deleted(objects, (), "megatron", **EVERYTHING_EXPIRES)


async def test_verl_rotation_remnants_expire_and_count_toward_no_floor():
    variant = VARIANTS["verl-fsdp-critic"]
    remnants = build_files("run/global_step_20", "data.pt") | build_files(
        "run/global_step_30", *list_fsdp_files("critic/"), "data.pt"
    )
    objects = variant.build_save(10) | remnants | variant.build_run((40,))
    await assert_deleted(objects, remnants, "verl", keep_last=2)


async def test_verl_asynchronous_save_without_role_marker_is_not_complete():
    variant = VARIANTS["verl-megatron-v1"]
    objects = variant.build_run(tracked_step=30)
    del objects["run/global_step_40/critic/dist_ckpt/metadata.json"]
    await assert_deleted(objects, variant.build_save(10), "verl", keep_last=2)


@with_each_variant
async def test_runs_with_one_parent_are_not_a_split_task(variant):
    other_run = {key.replace("run/", "other/"): body for key, body in variant.build_run((10,)).items()}
    objects = variant.build_run((10, 20)) | other_run
    await assert_deleted(objects, variant.build_save(10), variant.layout, keep_last=1)


async def test_verl_fork_tracker_keeps_best_step_after_task_ends():
    variant = build_verl_variant(list_fsdp_files("actor/"), ("dataloader.pt",))
    tracker = json.dumps({"best_global_step": 20, "last_global_step": 40}).encode()
    objects = build_each(variant.build_save, *STEPS) | {"run/checkpoint_tracker.json": tracker}
    await assert_deleted(
        objects, build_each(variant.build_save, 10, 30), "verl", keep_last=1, idle_after="1d"
    )


@pytest.mark.parametrize("text", ["{}", '{"last_global_step": 1, "best_global_step": "1"}'])
def test_parse_checkpoint_tracker_without_integer_steps_raises(text):
    with pytest.raises(ValueError, match="global_step is not an integer"):
        parse_checkpoint_tracker(text)


@pytest.mark.parametrize("keep_best", ["auto", {"metric": "val:accuracy", "mode": "max", "count": 1}])
async def test_nemo_rl_keep_best_reads_training_info(keep_best):
    variant = VARIANTS["nemo-rl-megatron"]
    objects = variant.build_run()
    for step in STEPS:
        info = {"current_step": step, "val:accuracy": 0.9 if step == 20 else 0.5}
        objects[f"run/step_{step}/training_info.json"] = json.dumps(info).encode()
    await assert_deleted(
        objects, build_each(variant.build_save, 10, 30), "nemo-rl", keep_last=1, keep_best=keep_best
    )


@pytest.mark.parametrize("name", ["verl-sft-automodel", "verl-torchtitan", "nemo-rl-megatron"])
@pytest.mark.parametrize("library", ["torch-dcp", "megatron"])
async def test_library_layout_keeps_checkpoints_of_a_trainer(name, library):
    report = await build_bucket(VARIANTS[name].build_run()).plan(layout=library, **EVERYTHING_EXPIRES)
    assert report.totals.eligible == 0


async def test_real_verl_listing_keeps_tracked_checkpoint():
    """The names that verl 0.10.0's SFT checkpoint handler wrote on one rank."""
    shards = (f"{name}_world_size_1_rank_0.pt" for name in ("model", "optim", "extra_state"))
    variant = build_verl_variant((*shards, "huggingface/config.json", "fsdp_config.json"), ("data_0.pt",))
    objects = variant.build_run((9, 10, 11, 12))
    await assert_deleted(objects, build_each(variant.build_save, 9, 10, 11), "verl", **KEEP_LATEST)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"identified_by": "a", "identified_by_all": ["b", "c"]}, "at least two globs"),
        ({"identified_by": "a", "identified_by_all": [["b", "{c"]]}, "unbalanced brace"),
        ({"identified_by_all": [["a", "b"]]}, "identified_by_all needs identified_by"),
        ({"task_files": [{"path": "a", "fallback": "b"}]}, "fallback 'b' is not the path of another item"),
        ({"task_files": [{"path": "a", "fallback": "a"}]}, "fallback 'a' is not the path of another item"),
    ],
)
def test_declaration_with_invalid_glob_group_or_fallback_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        LayoutSpec.model_validate({"name": "mine", "pattern": "snap-{step}", **fields})
