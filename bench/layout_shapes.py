"""One training run in each built-in layout, with the state and metrics files that its framework writes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from bench.shapes import CHECKPOINTS, RECENT_AGE, ROOT, Item, get_age, get_team_prefix, hash_seed
from bench.state_files import STEP_INTERVAL, build_lightning_metrics, build_trainer_state, compute_loss

RANKS = range(8)
LAST_STEP = CHECKPOINTS * STEP_INTERVAL
STEPS = range(STEP_INTERVAL, LAST_STEP + 1, STEP_INTERVAL)
RANDOM = "<random>"
Files = Mapping[str, bytes]


class LayoutShape(NamedTuple):
    name_format: str  # of a checkpoint, with the fields `step` and `number`
    suffixes: Sequence[str] = ("",)  # of the checkpoint's keys that nothing reads; RANDOM differs in each
    build_own_files: Callable[[int], Files] = lambda step: {}  # by suffix
    build_task_files: Callable[[], Files] = dict
    is_detected: bool = True  # False if `auto` only suggests the layout, so that the user names it


def format_ranks(template: str) -> list[str]:
    return [template.format(rank) for rank in RANKS]


def encode_json(value: object) -> bytes:
    return json.dumps(value).encode()


def build_metrics(step: int) -> dict[str, float]:
    return {"val_loss": compute_loss(step), "loss": compute_loss(step + 1), "lr": 1e-3 / step, "time": 0.41}


def build_pointer(name: str, value: object) -> Callable[[], Files]:
    return lambda: {name: str(value).encode()}


def build_detectron2_files() -> Files:
    lines = (encode_json({"iteration": step, **build_metrics(step)}) for step in range(20, LAST_STEP + 1, 20))
    return {"metrics.json": b"\n".join(lines), "last_checkpoint": f"model_{LAST_STEP:07}.pth".encode()}


def build_ray_files() -> Files:
    results = (
        {
            "checkpoint_dir_name": None if step % STEP_INTERVAL else f"checkpoint_{step // STEP_INTERVAL:06}",
            "training_iteration": step,
            "config": {"lr": 0.001, "batch_size": 64},
            **build_metrics(step),
        }
        for step in range(20, LAST_STEP + 1, 20)
    )
    return {"result.json": b"\n".join(map(encode_json, results)), "params.json": b"{}"}


def build_timm_files() -> Files:
    rows = "".join(f"{epoch},{compute_loss(epoch)},{compute_loss(epoch + 1)}\r\n" for epoch in range(300))
    return {"summary.csv": f"epoch,train_loss,eval_loss\r\n{rows}".encode(), "model_best.pth.tar": b"x"}


def build_lora_files(step: int) -> Files:
    adapter = {"base_model_name_or_path": "meta-llama/Llama-3.1-8B", "r": 16, "target_modules": ["q_proj"]}
    return {
        "/adapter_config.json": encode_json(adapter),
        "/trainer_state.json": build_trainer_state(step, 300_000),
    }


DCP_SHARDS = format_ranks("/__{}_0.distcp")
DCP_FILES = [*DCP_SHARDS, "/.metadata"]
RANDOM_STATES = [*format_ranks("/random_states_{}.pkl"), "/model.safetensors"]
TRAINER_FILES = [*format_ranks("/rng_state_{}.pth")[:4], "/optimizer.pt", "/training_args.bin"]
TRACKER = build_pointer("latest_checkpointed_iteration.txt", LAST_STEP)

# A checkpoint that is a directory has about nine files, so that the layouts' costs can be compared.
LAYOUT_SHAPES = {
    "torch-dcp": LayoutShape("step-{step}", DCP_FILES),
    "accelerate": LayoutShape("checkpoint_{number}", RANDOM_STATES),
    "composer": LayoutShape(
        "ep0-ba{step}", DCP_FILES, build_task_files=build_pointer("latest.symlink", f"ep0-ba{LAST_STEP}")
    ),
    "deepspeed": LayoutShape(
        "global_step{step}",
        [*format_ranks("/zero_pp_rank_{}_mp_rank_00_optim_states.pt"), "/mp_rank_00_model_states.pt"],
        build_task_files=build_pointer("latest", f"global_step{LAST_STEP}"),
    ),
    "detectron2": LayoutShape("model_{step:07}.pth", build_task_files=build_detectron2_files),
    "fairseq": LayoutShape("checkpoint{number}.pt", build_task_files=lambda: {"checkpoint_last.pt": b"x"}),
    "huggingface": LayoutShape(
        "checkpoint-{step}",
        [*TRAINER_FILES, "/config.json", "/model.safetensors"],
        lambda step: {"/trainer_state.json": build_trainer_state(step, 300_000)},
    ),
    "huggingface-lora": LayoutShape(
        "checkpoint-{step}", [*TRAINER_FILES, "/adapter_model.safetensors"], build_lora_files
    ),
    "keras": LayoutShape("model_epoch_{number:02}.keras", is_detected=False),
    "kohya": LayoutShape("style-step{step:08}-state", RANDOM_STATES),
    "lerobot": LayoutShape(
        "checkpoints/{step:06}",
        [
            *(
                f"/pretrained_model/{name}"
                for name in ("config.json", "model.safetensors", "train_config.json")
            ),
            *(f"/training_state/{name}_state.safetensors" for name in ("optimizer", "rng")),
            *(f"/training_state/{name}.json" for name in ("training_step", "optimizer_param_groups")),
        ],
    ),
    "levanter": LayoutShape("step-{step}", [*[f"/d/{RANDOM}"] * 7, "/manifest.ocdbt", "/metadata.json"]),
    "lightning": LayoutShape(
        "checkpoints/epoch={number}-step={step}.ckpt",
        build_task_files=lambda: {"metrics.csv": build_lightning_metrics(CHECKPOINTS, 260_000)},
    ),
    "megatron": LayoutShape("iter_{step:07}", [*DCP_FILES[1:], "/metadata.json"], build_task_files=TRACKER),
    "mmengine": LayoutShape(
        "iter_{step}.pth", build_task_files=build_pointer("last_checkpoint", f"/work/iter_{LAST_STEP}.pth")
    ),
    "nanotron": LayoutShape(
        "{step}",
        [
            *format_ranks("/optimizer/optimizer_pp-{}-of-7_tp-0-of-1.pt")[:7],
            "/checkpoint_metadata.json",
            "/model_config.json",
        ],
        build_task_files=build_pointer("latest.txt", LAST_STEP),
    ),
    "nemo": LayoutShape(
        "gpt--val_loss=1.{number:04}-epoch=0-consumed_samples={step}.0",
        [*format_ranks("/weights/__{}_0.distcp")[:7], "/weights/metadata.json", "/context/model.yaml"],
    ),
    "nemo-rl": LayoutShape(
        "step_{step}",
        [*format_ranks("/policy/weights/__{}_0.distcp")[:7], "/policy/weights/.metadata"],
        lambda step: {"/training_info.json": encode_json(build_metrics(step))},
    ),
    "olmo": LayoutShape(
        "step{step}",
        [
            *format_ranks("/model_and_optim/__{}_0.distcp")[:6],
            "/model_and_optim/.metadata",
            "/train/rank0.pt",
            "/.metadata.json",
        ],
    ),
    "orbax": LayoutShape(
        "{step}",
        [
            *(
                f"/default/{directory}{name}"
                for directory in ("", "ocdbt.process_0/")
                for name in ("manifest.ocdbt", f"d/{RANDOM}")
            ),
            f"/default/ocdbt.process_0/d/{RANDOM}",
            "/default/_METADATA",
            "/default/_sharding",
        ],
        lambda step: {
            "/_CHECKPOINT_METADATA": encode_json({"commit_timestamp_nsecs": step}),
            "/metrics/metrics": encode_json(build_metrics(step)),
        },
    ),
    "ray-train": LayoutShape(
        "checkpoint_{number:06}",
        [*format_ranks("/rank_{}.pt"), "/model.pt"],
        build_task_files=build_ray_files,
        is_detected=False,
    ),
    "stable-baselines3": LayoutShape("ppo_{step}_steps.zip", is_detected=False),
    "tensorflow": LayoutShape(
        "ckpt-{number}",
        [*format_ranks(".data-{:05}-of-00008"), ".index"],
        build_task_files=build_pointer("checkpoint", f'model_checkpoint_path: "ckpt-{CHECKPOINTS}"'),
    ),
    "timm": LayoutShape("checkpoint-{number}.pth.tar", build_task_files=build_timm_files, is_detected=False),
    "torchtune": LayoutShape(
        "epoch_{number}",
        [
            *(f"/model-{shard:05}-of-00007.safetensors" for shard in range(1, 8)),
            "/model.safetensors.index.json",
            "/recipe_state.pt",
        ],
    ),
    "verl": LayoutShape(
        "global_step_{step}",
        [*format_ranks("/actor/model_world_size_8_rank_{}.pt"), "/data.pt"],
        build_task_files=TRACKER,
    ),
}


def generate_layout(objects: int, *, layout: str) -> Iterator[Item]:
    """Runs of 20 checkpoints, a tenth of them old. Here `objects` is the number of checkpoints."""
    shape = LAYOUT_SHAPES[layout]
    build_own_files = cache(shape.build_own_files)
    task_files = shape.build_task_files()
    for task in range(max(1, objects // CHECKPOINTS)):
        prefix = f"{ROOT}{get_team_prefix(task)}/"
        for number, step in enumerate(STEPS, 1):
            path = prefix + shape.name_format.format(step=step, number=number)
            age = get_age(number, 2, CHECKPOINTS)
            for index, suffix in enumerate(shape.suffixes):
                yield Item(path + suffix.replace(RANDOM, hash_seed((path, index))[:32]), age)
            yield from (Item(path + suffix, age, body) for suffix, body in build_own_files(step).items())
        yield from (Item(prefix + name, RECENT_AGE - 3600, body) for name, body in task_files.items())
