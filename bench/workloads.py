"""The named workloads: a shape, where it is served, and what clients need to know of it."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from bench import shapes
from bench.layout_shapes import LAYOUT_SHAPES, generate_layout

NON_ASCII_WORDS = ["études", "обучение", "学習 実験", "πείραμα", "🚀"]


@dataclass(frozen=True)
class Workload:
    summary: str
    items: Callable[[int], Iterator[shapes.Item]]
    layout: str = "auto"
    objects: int = 1_000_000
    old_steps: int | None = None  # if set, the first old_steps checkpoints of every task are expired
    throttled: bool = False
    on_minio: bool = False


def build_nested_workload(summary: str, *, expired_count: int = 2, **shape: object) -> Workload:
    return Workload(
        summary,
        partial(shapes.generate_nested, expired_count=expired_count, **shape),
        old_steps=expired_count,
    )


def build_flat_workload(summary: str, generate_name: shapes.NameGenerator) -> Workload:
    return Workload(summary, partial(shapes.generate_flat, generate_name=generate_name), layout="files")


def get_uuid_name(number: int) -> str:
    return str(uuid.UUID(shapes.hash_seed(number)[:32], version=4))


def get_non_ascii_name(number: int) -> str:
    letters = "".join(chr(0x4E00 + byte * 80) for byte in bytes.fromhex(shapes.hash_seed(number)[:12]))
    return f"{NON_ASCII_WORDS[number % len(NON_ASCII_WORDS)]}-{letters}"


def get_deep_prefix(task: int) -> str:
    return "/".join(f"level-{int(digit, 16) % 3}" for digit in shapes.hash_seed(task)[:12]) + f"/run-{task}"


def get_long_name(number: int) -> str:
    return "learning-rate=0.0003,warmup=2000," * 12 + f"{number:09}"


WORKLOADS = {
    "nightly": build_nested_workload("training runs of 20 checkpoints of 100 files, a tenth old"),
    "trainer": Workload(
        "Trainer runs of 20 checkpoints of 40 files with 300 kB states, a tenth old",
        shapes.generate_trainer,
        objects=200_000,
    ),
    "small-states": Workload(
        "trainer, with 10 kB states", partial(shapes.generate_trainer, state_bytes=10_000)
    ),
    "large-states": Workload(
        "Trainer runs of four checkpoints with 30 MB states",
        partial(shapes.generate_trainer, state_bytes=30_000_000, checkpoints=4),
        objects=1_600,
    ),
    "large-metrics": Workload(
        "Lightning runs of 20 checkpoints with a 260 kB metrics.csv",
        shapes.generate_lightning,
        objects=10_500,
    ),
    "flat": build_flat_workload("hash-named objects under one prefix, a tenth old", shapes.hash_seed),
    "native": Workload(
        "shared objects, with manifests and evidence holds", shapes.generate_native, layout="native"
    ),
    "skewed": Workload("one task holds nine tenths of the keys", shapes.generate_skewed),
    "large-task": Workload(
        "one task of 20,000 checkpoints, a tenth old", shapes.generate_large_task, objects=500_000
    ),
    "many-tasks": Workload(
        "tasks of three files, in two checkpoints", shapes.generate_many_tasks, objects=300_000
    ),
    "small-tasks": Workload(
        "tasks of three files, in one checkpoint", shapes.generate_small_tasks, objects=300_000
    ),
    "mostly-old": build_nested_workload("nightly, with nine tenths old", expired_count=18),
    "uuid": build_flat_workload("flat, with UUID names", get_uuid_name),
    "non-ascii": build_nested_workload(
        "nightly, with non-ASCII task names", generate_name=get_non_ascii_name
    ),
    "flat-non-ascii": build_flat_workload("flat, with non-ASCII names", get_non_ascii_name),
    "deep": build_nested_workload("nightly, with tasks 13 levels deep", generate_name=get_deep_prefix),
    "long-prefix": build_flat_workload(
        "flat, with names that share their first 396 characters", get_long_name
    ),
    "small": replace(build_nested_workload("nightly, with checkpoints of five files", files=5), objects=100),
    "throttled": replace(
        build_nested_workload("mostly-old, at 3,500 deletes a second for each team", expired_count=18),
        throttled=True,
    ),
    "minio": replace(
        build_nested_workload("nightly, in a versioned bucket on a local MinIO"),
        objects=100_000,
        on_minio=True,
    ),
}

# For `bench.layouts`. Their size is a number of checkpoints.
LAYOUT_WORKLOADS = {
    f"layout-{name}": Workload(
        f"{name} runs of 20 checkpoints, a tenth old",
        partial(generate_layout, layout=name),
        layout="auto" if shape.is_detected else name,
    )
    for name, shape in LAYOUT_SHAPES.items()
}
ALL_WORKLOADS = WORKLOADS | LAYOUT_WORKLOADS
