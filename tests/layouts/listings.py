"""Small buckets in each framework's layout, in write order, and what a 7-day max age keeps of them.

File names follow real runs, or for megatron, nemo and ray-train the frameworks' source.
"""

import json
from typing import NamedTuple

from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket

LATEST = "latest_checkpoint"
LAST_WRITTEN = "latest_checkpoint: written last"
INCOMPLETE = "not_expired: incomplete"
UNVERIFIED = "not_expired: unverified"
BEST = "kept_by_rule: the best of a checkpoint that is kept"
LAST_CKPT = "kept_by_rule: Lightning's last checkpoint"
STEPS = 100, 200, 900, 1000


def build_files(directory, *names, size=100):
    return {f"{directory}/{name}": b"x" * size for name in names}


def build_each(build_objects, *values):
    """Return the union of the objects that `build_objects` returns for each of `values`."""
    return {key: body for value in values for key, body in build_objects(value).items()}


def build_dcp(directory, *markers, size=100):
    shards = build_files(directory, "__0_0.distcp", "__1_0.distcp", size=size)
    return shards | build_files(directory, *markers, size=10)


def build_trainer(directory, best=None, optimizer=True, loss=1.0):
    step = int(directory.rpartition("-")[2])
    history = [{"step": step - 1, "eval_loss": -1}, {"step": step, "eval_loss": loss, "eval_runtime": 0.1}]
    state = {"global_step": step, "best_model_checkpoint": best, "log_history": history}
    names = "config.json", "model.safetensors", "training_args.bin", *["optimizer.pt"] * optimizer
    return build_files(directory, *names, size=1000) | {
        f"{directory}/trainer_state.json": json.dumps(state).encode()
    }


def build_accelerate(directory, ranks=1):
    states = [f"random_states_{rank}.pkl" for rank in range(ranks)]
    return build_files(directory, "model.safetensors", "optimizer.bin", "scheduler.bin", *states)


def build_orbax(directory, loss=1.0, committed=True):
    chunk = f"{len(directory) * 7919 + int(loss * 1000):032x}"
    item = f"ocdbt.process_0/d/{chunk}", "ocdbt.process_0/manifest.ocdbt", "_METADATA", "commit_success.txt"
    return (
        {f"{directory}/metrics/metrics": json.dumps({"loss": loss}).encode()}
        | build_files(f"{directory}/default", *item)
        | build_files(directory, "_CHECKPOINT_METADATA", *["commit_success.txt"] * committed)
    )


def build_deepspeed(directory, ranks=2):
    shards = [f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(ranks)]
    return build_files(directory, "mp_rank_00_model_states.pt", *shards)


def build_megatron(directory):
    return build_dcp(directory, ".metadata", "metadata.json")


def build_nemo(directory):
    return build_megatron(f"{directory}/weights") | build_files(directory, "context/model.yaml")


def build_tensorflow(name, shards=2):
    parts = [f".data-{shard:05}-of-00002" for shard in range(shards)]
    return {name + part: b"x" * 100 for part in (*parts, ".index")}


def build_tensorflow_state(*paths):
    lines = [
        f'model_checkpoint_path: "{paths[-1]}"',
        *(f'all_model_checkpoint_paths: "{path}"' for path in paths),
    ]
    return "\n".join([*lines, "last_preserved_timestamp: 1785578460.0\n"]).encode()


def format_ray_name(minute):
    return f"checkpoint_2026-08-01_10-{minute:02}-00.123456"


def build_ray_snapshot(*minutes):
    results = [
        {"checkpoint_dir_name": format_ray_name(minute), "metrics": {"loss": abs(minute - 20)}}
        for minute in minutes
    ]
    return json.dumps({"checkpoint_results": results, "latest_checkpoint_result": results[-1]}).encode()


def format_lightning_name(step, suffix=""):
    return f"epoch={step // 10 - 1}-step={step}{suffix}.ckpt"


def format_nemo_path(loss, samples, suffix=""):
    return f"a/checkpoints/gpt--val_loss={loss:.4f}-epoch=0-consumed_samples={samples}.0{suffix}"


class Listing(NamedTuple):
    layout: str
    objects: dict[str, bytes]
    keep_reasons: dict[str, str]  # by checkpoint id, if the objects are written in the given order
    key_order_changes: dict[str, str | None]  # if they are written in key order; None means deleted
    unknown_prefixes: tuple[str, ...] = ()  # of the keys that are in no checkpoint


LOGS = "default/lightning_logs/version_0"
RAY_LISTED = "kept_by_rule: named by v2/checkpoint_manager_snapshot.json"
LISTINGS = {
    "pytorch-dcp": Listing(
        "torch-dcp",
        build_each(lambda step: build_dcp(f"a/step-{step}", ".metadata"), *STEPS)
        | build_dcp("a/step-1100")
        | build_each(lambda step: build_dcp(f"by-rank/step-{step}", "__0.metadata", "__1.metadata"), *STEPS),
        {"a/step-1000/": LATEST, "a/step-1100/": UNVERIFIED, "by-rank/step-1000/": LATEST},
        {"a/step-900/": LAST_WRITTEN, "by-rank/step-900/": LAST_WRITTEN},
    ),
    "torchtitan": Listing(
        "torch-dcp",
        build_each(lambda step: build_dcp(f"a/checkpoint/step-{step}", ".metadata"), 0, *STEPS)
        | build_dcp("a/checkpoint/step-1100", ".metadata", size=25)
        | build_each(lambda step: build_dcp(f"export/step-{step}", ".metadata"), 100, 200)
        | build_files("export/step-300", "model-00001-of-00001.safetensors", "model.safetensors.index.json"),
        {
            "a/checkpoint/step-0/": "kept_by_rule: torchtitan's seed checkpoint",
            "a/checkpoint/step-1000/": "latest_checkpoint: richer than the checkpoints after it",
            "a/checkpoint/step-1100/": LATEST,
            "export/step-200/": LATEST,
        },
        {"a/checkpoint/step-900/": LAST_WRITTEN},
        ("export/step-300/",),
    ),
    "huggingface": Listing(
        "huggingface",
        build_each(
            lambda step: build_trainer(f"a/checkpoint-{step}", "/mnt/a/checkpoint-10"), 10, 20, 90, 100
        )
        | build_files("a", "config.json", "model.safetensors", "trainer_state.json")
        | build_each(lambda step: build_trainer(f"rewound/checkpoint-{step}"), 5, 10, 25, 30, 15, 20)
        | build_each(
            lambda step: build_trainer(f"forked/checkpoint-{step}", "out/a/checkpoint-20"), 10, 20, 30
        )
        | build_each(lambda step: build_trainer(f"killed/checkpoint-{step}"), 10, 20)
        | build_files("killed/checkpoint-30", "config.json", "model.safetensors")
        | build_each(
            lambda step: build_trainer(f"weights/checkpoint-{step}", optimizer=step < 30), 10, 20, 30, 40, 50
        ),
        {
            "a/checkpoint-10/": BEST,
            "a/checkpoint-20/": BEST,
            "a/checkpoint-100/": LATEST,
            "rewound/checkpoint-20/": LAST_WRITTEN,
            "rewound/checkpoint-30/": LATEST,
            "forked/checkpoint-20/": BEST,
            "forked/checkpoint-30/": LATEST,
            "killed/checkpoint-20/": LATEST,
            "killed/checkpoint-30/": INCOMPLETE,
            "weights/checkpoint-20/": "latest_checkpoint: the newest with optimizer state",
            "weights/checkpoint-50/": LATEST,
        },
        {
            "a/checkpoint-90/": LAST_WRITTEN,
            "rewound/checkpoint-5/": LAST_WRITTEN,
            "rewound/checkpoint-20/": None,
        },
        ("a/config", "a/model", "a/trainer_state"),
    ),
    "accelerate": Listing(
        "accelerate",
        build_each(lambda number: build_accelerate(f"auto/checkpoints/checkpoint_{number}"), 0, 1, 9, 10)
        | build_files("auto/final", "model.safetensors")
        | build_each(
            lambda name: build_accelerate(f"manual/{name}"), "step_100", "epoch_0", "step_200", "epoch_1"
        )
        | build_files("manual/step_300", "model.safetensors"),
        {
            "auto/checkpoints/checkpoint_10/": LATEST,
            "manual/epoch_1/": LATEST,
            "manual/step_200/": LATEST,
            "manual/step_300/": UNVERIFIED,
        },
        {"auto/checkpoints/checkpoint_9/": LAST_WRITTEN},
        ("auto/final/",),
    ),
    "lightning": Listing(
        "lightning",
        build_files(
            f"{LOGS}/checkpoints",
            format_lightning_name(10),
            format_lightning_name(20),
            format_lightning_name(100),
            format_lightning_name(110),
            "last.ckpt",
        )
        | {f"{LOGS}/metrics.csv": b"epoch,step,val_loss\r\n0,9,0.3\r\n1,19,0.1\r\n9,99,\r\n10,109,0.9\r\n"}
        | build_files(
            "twice",
            format_lightning_name(10),
            format_lightning_name(20),
            format_lightning_name(30),
            "last.ckpt",
            format_lightning_name(10, "-v1"),
            "last-v1.ckpt",
        )
        | build_files(
            "metric",
            *(format_lightning_name(step, f"-val_loss=0.{abs(step - 20) + 10}") for step in (10, 20, 30)),
        ),
        {
            f"{LOGS}/checkpoints/{format_lightning_name(110)}": LATEST,
            f"{LOGS}/checkpoints/last.ckpt": LAST_CKPT,
            f"twice/{format_lightning_name(30)}": LATEST,
            f"twice/{format_lightning_name(10, '-v1')}": LATEST,
            "twice/last.ckpt": LAST_CKPT,
            "twice/last-v1.ckpt": LAST_CKPT,
            f"metric/{format_lightning_name(30, '-val_loss=0.20')}": LATEST,
        },
        {
            f"{LOGS}/checkpoints/{format_lightning_name(100)}": LAST_WRITTEN,
        },
        (f"{LOGS}/metrics.csv",),
    ),
    "orbax": Listing(
        "orbax",
        build_files("rename/metadata", "_ROOT_METADATA")
        | build_each(lambda step: build_orbax(f"rename/{step}", loss=abs(step - 200)), 0, *STEPS)
        | build_orbax("rename/1100.orbax-checkpoint-tmp")
        | build_each(lambda step: build_orbax(f"rename/_SNAPSHOTS/{step}"), 100, 200)
        | build_each(lambda step: build_orbax(f"prefix/ckpt_{step:08}", committed=step < 1000), *STEPS),
        {
            "rename/1000/": LATEST,
            "rename/1100.orbax-checkpoint-tmp/": INCOMPLETE,
            "prefix/ckpt_00000900/": LATEST,
            "prefix/ckpt_00001000/": UNVERIFIED,
        },
        {"rename/900/": LAST_WRITTEN},
        ("rename/metadata/", "rename/_SNAPSHOTS/"),
    ),
    "deepspeed": Listing(
        "deepspeed",
        build_each(lambda step: build_deepspeed(f"a/global_step{step}"), *STEPS)
        | {"a/latest": b"global_step1000", "a/latest_universal": b"global_step200\n"}
        | build_deepspeed("a/global_step1100", ranks=1)
        | build_each(
            lambda tag: build_deepspeed(f"tags/{tag}"), "warmup", "global_step100", "global_step200", "best"
        )
        | {"tags/latest": b"best"}
        | build_each(lambda step: build_deepspeed(f"hf/checkpoint-{step}/global_step{step}"), 100, 200)
        | {"hf/checkpoint-100/latest": b"global_step100"},
        {
            "a/global_step200/": "latest_checkpoint: named by a/latest_universal",
            "a/global_step1000/": LATEST,
            "a/global_step1100/": UNVERIFIED,
            "tags/global_step200/": LATEST,
        },
        {"a/global_step900/": LAST_WRITTEN},
        ("a/latest", "tags/warmup/", "tags/best/", "tags/latest", "hf/"),
    ),
    "megatron": Listing(
        "megatron",
        build_megatron("base/release")
        | {"base/latest_checkpointed_iteration.txt": b"release"}
        | build_each(lambda step: build_megatron(f"a/iter_{step:07}"), *STEPS)
        | {"a/latest_checkpointed_iteration.txt": b"1000"}
        | build_megatron("a/non_persistent/iter_0001050")
        | build_dcp("a/iter_0001100", ".metadata")
        | build_each(lambda step: build_files(f"old/iter_{step:07}", "mp_rank_00/model_optim_rng.pt"), *STEPS)
        | {"old/latest_checkpointed_iteration.txt": b"200"},
        {
            "a/iter_0001000/": LATEST,
            "a/iter_0001100/": UNVERIFIED,
            "a/non_persistent/iter_0001050/": LATEST,
            "old/iter_0000200/": LATEST,
            "old/iter_0001000/": UNVERIFIED,
        },
        {},
        ("base/", "a/latest", "old/latest"),
    ),
    "nemo": Listing(
        "nemo",
        build_each(
            build_nemo,
            format_nemo_path(2.9, 800),
            format_nemo_path(1.2, 1600),
            format_nemo_path(1.2, 1600, "-last"),
            format_nemo_path(1.7, 8800),
        )
        | build_nemo(format_nemo_path(1.7, 8800, "-last"))
        | {format_nemo_path(1.8, 9600, "-last-unfinished"): b""}
        | build_nemo(format_nemo_path(1.8, 9600, "-last"))
        | build_each(
            lambda name: build_files("f", f"asr--{name}.ckpt", f"asr--{name}-EMA.ckpt"),
            *("wer=0.5000-epoch=0", "wer=0.4000-epoch=1", "wer=0.3000-epoch=2", "wer=0.3000-epoch=2-last"),
        )
        | build_files("f", "asr.nemo", "asr--wer=0.5000-epoch=0.nemo"),
        {
            format_nemo_path(1.7, 8800): LATEST,
            format_nemo_path(1.7, 8800, "-last"): LATEST,
            format_nemo_path(1.8, 9600, "-last"): UNVERIFIED,
            "f/asr--wer=0.3000-epoch=2": LATEST,
            "f/asr--wer=0.3000-epoch=2-last": LATEST,
        },
        {format_nemo_path(2.9, 800): LAST_WRITTEN, "f/asr--wer=0.5000-epoch=0": LAST_WRITTEN},
        ("f/asr.nemo", "f/asr--wer=0.5000-epoch=0.nemo"),
    ),
    "tensorflow": Listing(
        "tensorflow",
        build_each(lambda number: build_tensorflow(f"a/ckpt-{number}"), 1, 2, 9, 10, 11)
        | {"a/checkpoint": build_tensorflow_state("ckpt-2", "ckpt-11")}
        | build_tensorflow("a/ckpt-12", shards=1)
        | build_files("a", "ckpt-13.part-00000-of-00002.data-00000-of-00001", "words-1.index"),
        {
            "a/ckpt-2": "kept_by_rule: named by a/checkpoint",
            "a/ckpt-11": LATEST,
            "a/ckpt-12": INCOMPLETE,
            "a/ckpt-13": INCOMPLETE,
        },
        {"a/ckpt-9": LAST_WRITTEN},
        ("a/checkpoint", "a/words"),
    ),
    "ray-train": Listing(
        "ray-train",
        build_each(lambda minute: build_files(f"v2/{format_ray_name(minute)}", "model.pt"), 0, 10, 20, 30)
        | {"v2/checkpoint_manager_snapshot.json": build_ray_snapshot(10, 20, 30)}
        | build_files(f"v2/{format_ray_name(40)}", "model.pt")
        | build_each(lambda number: build_files(f"v1/checkpoint_{number:06}", "model.pt"), 0, 1),
        {
            f"v2/{format_ray_name(10)}/": RAY_LISTED,
            f"v2/{format_ray_name(20)}/": RAY_LISTED,
            f"v2/{format_ray_name(30)}/": LATEST,
            f"v2/{format_ray_name(40)}/": UNVERIFIED,
        },
        {},
        ("v1/", "v2/checkpoint_manager"),
    ),
    "flink": Listing(
        "auto",
        build_files("020f423a/shared", "275cc8a5-20ab-5154-b083-6a36f694fed4")
        | build_each(lambda number: build_files(f"020f423a/chk-{number}", "_metadata"), 7, 8, 9, 10)
        | build_files("aa0ce6f8/chk-11", "8558d34a-d3c6-5881-a6e3-bf8f3e6110ea"),
        {},
        {},
        ("",),
    ),
}


def populate_bucket(fake_bucket, objects, prefix="", age=EXPIRED_AGE):
    """Add `objects` in order, one second apart."""
    for second, (key, body) in enumerate(objects.items()):
        fake_bucket.add(prefix + key, body, age=age - second)
    return fake_bucket


def build_bucket(objects, **options):
    return populate_bucket(FakeBucket(**options), objects)


def get_keep_reasons(report):
    return {
        row.id: ": ".join(filter(None, (row.reason, row.detail)))
        for row in report.checkpoints
        if row.reason not in ("eligible", "unknown_class")
    }
