"""The contents of benchmark buckets. Each shape is a repeatable stream, so none is held in memory."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench.state_files import STEP_INTERVAL, build_lightning_metrics, build_trainer_state
from tests.support.s3sim import DAY, md5

ROOT = "runs/"
MAX_AGE_DAYS = 30
EXPIRED_AGE, RECENT_AGE = 40 * DAY, 5 * DAY
CHECKPOINTS = 20  # of a task
FILES = 100  # of a checkpoint
MARKER = ".metadata"
TRAINER_FILES = 40  # of a checkpoint

NameGenerator = Callable[[int], str]


class Item(NamedTuple):
    key: str
    age: float
    body: bytes | None = None
    protected: bool = False  # by a manifest or a hold, which only asyncret reads
    is_new: bool = False  # written after the untimed run that precedes a later run

    @property
    def is_old(self) -> bool:
        return self.age > MAX_AGE_DAYS * DAY


def hash_seed(seed: object) -> str:
    return hashlib.sha256(str(seed).encode()).hexdigest()


def get_team_prefix(task: int) -> str:
    return f"team-{task % 7}/{md5(str(task).encode())[:8]}"


def get_step_name(number: int) -> str:
    return f"step-{number * STEP_INTERVAL}"


def count_tasks(objects: int, files: int = FILES) -> int:
    return max(1, objects // (CHECKPOINTS * files))


def get_age(number: int, expired_count: int, count: int) -> float:
    """Later checkpoints are younger, by a minute each or by as much as fits in a day."""
    return (EXPIRED_AGE if number <= expired_count else RECENT_AGE) - number * min(60, DAY / count)


def generate_dcp_task(
    task_prefix: str, *, expired_count: int, checkpoints: int = CHECKPOINTS, files: int = FILES
) -> Iterator[Item]:
    names = [MARKER, *(f"__{rank}_0.distcp" for rank in range(files - 1))]
    for number in range(1, checkpoints + 1):
        prefix, age = (
            f"{ROOT}{task_prefix}/{get_step_name(number)}/",
            get_age(number, expired_count, checkpoints),
        )
        for name in names:
            yield Item(prefix + name, age)


def generate_nested(
    objects: int, *, expired_count: int, generate_name: NameGenerator = get_team_prefix, files: int = FILES
) -> Iterator[Item]:
    """Training runs in the torch-dcp layout, each with its first `expired_count` checkpoints expired."""
    for task in range(count_tasks(objects, files)):
        yield from generate_dcp_task(generate_name(task), expired_count=expired_count, files=files)


def generate_skewed(objects: int) -> Iterator[Item]:
    """One task holds nine tenths of the keys."""
    checkpoints = max(10, objects * 9 // 10 // FILES)
    yield from generate_dcp_task("team-0/giant", expired_count=checkpoints // 10, checkpoints=checkpoints)
    yield from generate_nested(objects // 10, expired_count=2)


def generate_large_task(objects: int) -> Iterator[Item]:
    """One task, whose checkpoints have 25 files."""
    checkpoints = max(10, objects // 25)
    return generate_dcp_task(
        "team-0/giant", expired_count=checkpoints // 10, checkpoints=checkpoints, files=25
    )


def generate_many_tasks(objects: int) -> Iterator[Item]:
    """Tasks of three files: an abandoned save, old in three tasks of ten, and a complete checkpoint."""
    for task in range(objects // 3):
        task_prefix = f"{ROOT}team-{task % 7}/{hash_seed(task)[:16]}"
        yield Item(
            f"{task_prefix}/{get_step_name(1)}/__0_0.distcp",
            EXPIRED_AGE if task % 10 < 3 else RECENT_AGE + 60,
        )
        yield Item(f"{task_prefix}/{get_step_name(2)}/__0_0.distcp", RECENT_AGE)
        yield Item(f"{task_prefix}/{get_step_name(2)}/{MARKER}", RECENT_AGE)


def generate_small_tasks(objects: int) -> Iterator[Item]:
    """Tasks of three files that are one checkpoint. Every tenth is instead the old one of its neighbour."""
    for number in range(objects // 3):
        task, step, age = (number - 1, 1, EXPIRED_AGE) if number % 10 == 9 else (number, 2, RECENT_AGE)
        task_prefix = f"{ROOT}team-{task % 7}/{hash_seed(task)[:16]}/{get_step_name(step)}"
        yield from (Item(f"{task_prefix}/{name}", age) for name in (MARKER, "__0_0.distcp", "__1_0.distcp"))


def generate_trainer(
    objects: int, *, state_bytes: int = 300_000, checkpoints: int = CHECKPOINTS
) -> Iterator[Item]:
    """Hugging Face Trainer runs. A tenth of the checkpoints are old, and one run in ten has a new one."""
    names = [
        "config.json",
        "model.safetensors.index.json",
        "optimizer.pt",
        "scheduler.pt",
        "training_args.bin",
    ]
    names += ["generation_config.json", "tokenizer.json"]
    names += (f"rng_state_{rank}.pth" for rank in range(16))
    shard_count = TRAINER_FILES - len(names) - 1
    names += (f"model-{shard + 1:05}-of-{shard_count:05}.safetensors" for shard in range(shard_count))
    for task in range(max(1, objects // (checkpoints * TRAINER_FILES))):
        for number in range(1, checkpoints + 1):
            step = number * STEP_INTERVAL
            prefix = f"{ROOT}{get_team_prefix(task)}/checkpoint-{step}/"
            age = get_age(number, max(1, checkpoints // 10), checkpoints)
            is_new = number == checkpoints and task % 10 == 0
            yield from (Item(prefix + name, age, is_new=is_new) for name in names)
            yield Item(
                f"{prefix}trainer_state.json", age, build_trainer_state(step, state_bytes), is_new=is_new
            )


def generate_lightning(objects: int) -> Iterator[Item]:
    """Lightning runs with a `metrics.csv` of 260 kB. A tenth of the checkpoints are old."""
    for task in range(max(1, objects // (CHECKPOINTS + 1))):
        prefix = f"{ROOT}{get_team_prefix(task)}/lightning_logs/version_0/"
        for number in range(1, CHECKPOINTS + 1):
            name = f"epoch={number - 1}-step={number * STEP_INTERVAL}.ckpt"
            yield Item(f"{prefix}checkpoints/{name}", get_age(number, 2, CHECKPOINTS))
        yield Item(f"{prefix}metrics.csv", RECENT_AGE, build_lightning_metrics(CHECKPOINTS, 260_000))


def generate_flat(objects: int, *, generate_name: NameGenerator = hash_seed) -> Iterator[Item]:
    """Plain objects under one prefix, one in ten of them old."""
    for number in range(objects):
        yield Item(ROOT + generate_name(number), RECENT_AGE if number % 10 else EXPIRED_AGE)


def generate_native(objects: int) -> Iterator[Item]:
    """A manifest and an evidence hold for every 100 objects. A task's checkpoints share ten old objects."""
    for task in range(count_tasks(objects)):
        shared_keys: list[str] = []
        for number in range(1, CHECKPOINTS + 1):
            age = get_age(number, 2, CHECKPOINTS)
            own_keys = [f"swarm/native_resume/{hash_seed((task, number, part))}" for part in range(FILES)]
            shared_keys, held_key = shared_keys or own_keys[:10], own_keys[-1]
            for key in own_keys:
                yield Item(ROOT + key, age, protected=key == held_key or key in shared_keys)
            yield build_manifest(f"task-{task}", number, sorted({*shared_keys, *own_keys}), age)
            yield build_evidence_hold(ROOT + held_key)


def build_manifest(task: str, sequence: int, objects: list[str], age: float) -> Item:
    body = {"format": 1, "task_id": task, "sequence": sequence, "complete": True, "objects": objects}
    return Item(f"{ROOT}swarm/manifests/{task}/{sequence}.json", age, json.dumps(body).encode())


def build_evidence_hold(key: str) -> Item:
    body = {"format": 1, "kind": "evidence", "keys": [key], "created_at": 1.0, "owner": "bench"}
    name = hash_seed(key)
    return Item(f".asyncret/holds/{name[:16]}.{name[16:24]}.json", RECENT_AGE, json.dumps(body).encode())
