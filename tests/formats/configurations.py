"""Options of `asyncret.open` whose run digests are pinned. Uses only names that every release exports."""

import json
import sys
from functools import partial

import asyncret

BUILT_IN_LAYOUTS = (
    *("torch-dcp", "huggingface", "accelerate", "lightning", "orbax", "deepspeed", "tensorflow"),
    *("ray-train", "megatron", "nemo", "auto", "native"),
)
MAX_AGES = dict.fromkeys(("raw_evidence", "native_resume", "preview", "vector", "operational_log"), "7d")
POLICY = {"corpus": "swarm", "version": "1", "max_age_seconds": MAX_AGES, "keep_last": 1}
FULL_POLICY = POLICY | {
    **dict.fromkeys(("keep_hourly", "keep_daily", "keep_weekly", "keep_monthly", "keep_every"), 2),
    **dict.fromkeys(("idle_after", "settle", "purge_after", "abort_uploads_after"), "2d"),
    "keep_best": {"metric": "loss", "mode": "min"},
    "max_checkpoints": 9,
    "max_bytes": "1GiB",
}
DECLARED_LAYOUT = {
    "name": "mine",
    "pattern": "snap-{step}",
    "marker": "DONE",
    "unfinished": "**/*.tmp",
    "optimizer": "optim-[0-9]?.*",
    "pointer": "latest.txt",
    "metrics": "metrics.json",
}
PYTHON_FIELDS = {"name": "mine", "pattern": r"snap-(?P<step>[0-9]+)", "markers": "DONE"}
OVERLAPPING_RULES = [
    {"match": "./logs/", "layout": "files", "corpus": "team", "data_class": "operational_log"},
    {"match": "runs/*/step-*/**", "layout": "torch-dcp", "corpus": "swarm", "keep_if": "size > 100"},
    {"match": "caf\u00e9/**", "layout": "auto", "corpus": "swarm"},
    {"match": "**/final/*", "layout": "files", "corpus": "swarm", "data_class": "preview"}
    | {"retention": "retain-until-deleted"},
    {"match": "personal/**", "layout": "native"},
]


def build_declared_options(layout):
    rule = {"match": "**", "layout": "mine", "corpus": "swarm"}
    return {"config": {"layouts": [layout], "rules": [rule], "policies": [POLICY]}}


def build_python_options(**fields):
    return {"layout": asyncret.Framework(**PYTHON_FIELDS | fields), "keep_last": 1}


def create_pointer_parser(field_name):
    return lambda text: asyncret.State(resume=[json.loads(text)[field_name]])


CONFIGURATIONS = {
    **{name: {"layout": name, "max_age": "7d", "keep_last": 1} for name in BUILT_IN_LAYOUTS},
    "files": {"layout": "files", "max_age": "7d"},
    "implied-max-age": {"layout": "auto", "keep_last": 2},
    "cap-only": {"layout": "torch-dcp", "max_checkpoints": 2},
    "rules": {"config": {"rules": OVERLAPPING_RULES, "policies": [FULL_POLICY, POLICY | {"corpus": "team"}]}},
    "toml": build_declared_options(DECLARED_LAYOUT),
    "toml-minimal": build_declared_options({"name": "mine", "pattern": "snap-{step}", "kind": "folder"}),
    "toml-file": build_declared_options({"name": "mine", "pattern": "{series}_{step}*.pt", "kind": "file"}),
    "python": build_python_options(),
    "python-built-in-name": build_python_options(name="torch-dcp"),
    "python-fields": build_python_options(
        as_files=True,
        kept={"snap-0": "seed"},
        own_files=[],
        task_files=[asyncret.StateFile("latest", partial(float), True, "run")],
        version="2",
    ),
}
if sys.version_info[:2] == (3, 11):  # a function's digest covers its bytecode, which each Python changes
    CONFIGURATIONS["python-3.11-functions"] = build_python_options(
        is_complete=lambda members: members.has_marker,
        task_files=[asyncret.StateFile("latest.json", create_pointer_parser("step"))],
    )


async def compute_digest(options):
    """The digest that a dry run with `options` writes to its journal."""
    bucket = asyncret.MemoryStore()
    async with asyncret.open(bucket, dry_run=True, **options) as store:
        await store.collect("dry")
    journal = asyncret.ObjectJournal(bucket, ".asyncret/journals/")
    [[planned]] = [entries async for entries in journal.read("dry")]
    return planned["digest"]
