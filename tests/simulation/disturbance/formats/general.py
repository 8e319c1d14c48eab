"""The general-purpose checkpointers, Megatron, NeMo, `native` and a declared layout.

File names follow real runs, or for Megatron, NeMo and Ray Train the frameworks' source.
"""

import json
from datetime import UTC, datetime

from tests.simulation.disturbance.formats.base import (
    METRIC,
    Format,
    build_dcp_shards,
    build_json,
    build_payload,
    build_shards,
    build_small_files,
)
from tests.simulation.disturbance.model import File, Role


class TorchDcp(Format):
    name = layout = "torch-dcp"
    name_template = "step-{step}"

    def build_files(self, save, directory):
        return build_dcp_shards("", save) | build_small_files(Role.MARKER, "/.metadata")


class HuggingFace(Format):
    name = layout = "huggingface"
    name_template = "checkpoint-{step}"
    has_metric = records_shard_count = True
    unfinished_suffix = "/checkpoint-is-incomplete.txt"
    records_best = True

    def build_files(self, save, directory):
        best = f"./{directory}{save.best.name}" if save.best else None
        state = {"global_step": save.step, "best_model_checkpoint": best}
        history = [{"step": save.step, METRIC: save.loss}]
        return (
            build_small_files(Role.AUXILIARY, "/config.json")
            | build_shards(Role.WEIGHTS, "/model-{number:05}-of-{count:05}.safetensors", save)
            | build_small_files(Role.AUXILIARY, "/training_args.bin")
            | build_payload(Role.OPTIMIZER, "/optimizer.pt")
            | build_small_files(Role.AUXILIARY, "/scheduler.pt")
            | build_json(Role.MARKER, "/trainer_state.json", **state, log_history=history)
        )

    def build_state_files(self, run):
        return {"config.json": b"{}", "model.safetensors": b"x" * 4000}


class HuggingFaceWithoutBest(HuggingFace):
    name = "huggingface-without-best"
    records_best = False


class Accelerate(Format):
    name = layout = "accelerate"
    name_template = "checkpoint_{step}"

    def build_files(self, save, directory):
        random_states = (f"/random_states_{rank}.pkl" for rank in range(save.rank_count))
        return (
            build_payload(Role.WEIGHTS, "/model.safetensors")
            | build_payload(Role.OPTIMIZER, "/optimizer.bin")
            | build_small_files(Role.AUXILIARY, "/scheduler.bin", *random_states)
        )


class Lightning(Format):
    name = layout = "lightning"
    name_template = "epoch={epoch}-step={step}-val_loss={loss:.4f}"
    is_directory = False
    has_metric = True

    def build_files(self, save, directory):
        return build_payload(Role.WEIGHTS, ".ckpt")


class Orbax(Format):
    """0.12.13, which writes `commit_success.txt` on every file system."""

    name = layout = "orbax"
    name_template = "{step}"
    has_bare_steps = has_metric = True
    marker_suffixes = ("/commit_success.txt",)

    def build_files(self, save, directory):
        timestamps = {"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2}
        metadata_role = Role.STATE if self.marker_suffixes else Role.MARKER
        return (
            build_json(Role.STATE, "/metrics/metrics", **{METRIC: save.loss})
            | build_small_files(Role.AUXILIARY, "/params/_METADATA", "/params/manifest.ocdbt")
            | build_shards(Role.WEIGHTS, "/params/ocdbt.process_{rank}/d/{digest}", save)
            | build_shards(Role.OPTIMIZER, "/opt_state/ocdbt.process_{rank}/d/{digest}", save)
            | build_json(metadata_role, "/_CHECKPOINT_METADATA", item_handlers={}, **timestamps)
            | build_small_files(Role.MARKER, *self.marker_suffixes)
        )

    def interrupt_save(self, save):
        save.name += ".orbax-checkpoint-tmp"
        timestamps = {"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": None}
        body = json.dumps({"item_handlers": {}, **timestamps}).encode()
        save.files["/_CHECKPOINT_METADATA"] = File(Role.STATE, body, modified=save.get_last_write())


class OrbaxWithoutCommitFile(Orbax):
    """0.11 to 0.12.2 on a file system, which commit by a rename."""

    name = "orbax-without-commit-file"
    is_identified_by_marker = True
    marker_suffixes = ()


class DeepSpeed(Format):
    name = layout = "deepspeed"
    name_template = "global_step{step}"
    has_pointer = True

    def build_files(self, save, directory):
        shards = build_shards(Role.OPTIMIZER, "/zero_pp_rank_{rank}_mp_rank_00_optim_states.pt", save)
        return build_payload(Role.WEIGHTS, "/mp_rank_00_model_states.pt") | shards

    def build_state_files(self, run):
        return {"latest": run.resume_target.name.encode(), "zero_to_fp32.py": b"pass"}


class TensorFlow(Format):
    name = layout = "tensorflow"
    name_template = "ckpt-{step}"
    is_directory = False
    has_pointer = records_shard_count = True
    listed_count = 2

    def build_files(self, save, directory):
        shards = build_shards(Role.WEIGHTS, ".data-{rank:05}-of-{count:05}", save)
        return shards | build_small_files(Role.MARKER, ".index")

    def build_state_files(self, run):
        lines = [f'model_checkpoint_path: "/mnt/{run.directory}{run.resume_target.name}"\n']
        lines += [f'all_model_checkpoint_paths: "/mnt/{run.directory}{save.name}"\n' for save in run.listed]
        return {"checkpoint": "".join(lines).encode()}


class Megatron(Format):
    name = layout = "megatron"
    name_template = "iter_{step:07}"
    has_pointer = True

    def build_files(self, save, directory):
        return build_dcp_shards("", save) | build_small_files(Role.MARKER, "/.metadata", "/metadata.json")

    def build_state_files(self, run):
        return {"latest_checkpointed_iteration.txt": str(run.resume_target.step).encode()}


class MegatronLegacy(Megatron):
    name = "megatron-legacy"
    is_verified_by_pointer = True

    def build_files(self, save, directory):
        weights = build_shards(Role.WEIGHTS, "/mp_rank_{rank:02}/model_optim_rng.pt", save)
        return weights | build_shards(Role.OPTIMIZER, "/mp_rank_{rank:02}/distrib_optim.pt", save)


class Nemo(Format):
    name = layout = "nemo"
    name_template = "gpt--val_loss={loss:.4f}-epoch=0-consumed_samples={step}.0"
    has_metric = True
    unfinished_suffix = "-unfinished"

    def build_files(self, save, directory):
        return (
            build_dcp_shards("/weights", save)
            | build_small_files(Role.MARKER, "/weights/.metadata", "/weights/metadata.json")
            | build_small_files(Role.AUXILIARY, "/context/model.yaml")
        )


class RayTrain(Format):
    name = layout = "ray-train"
    has_step_in_name = False
    has_pointer = is_verified_by_pointer = True
    listed_count = 2

    def format_name(self, save):
        return f"checkpoint_{datetime.fromtimestamp(1_780_000_000 + save.step, UTC):%Y-%m-%d_%H-%M-%S.%f}"

    def build_files(self, save, directory):
        weights = build_shards(Role.WEIGHTS, "/model-rank{rank}.pt", save)
        return weights | build_shards(Role.OPTIMIZER, "/optimizer-rank{rank}.pt", save)

    def build_state_files(self, run):
        results = [{"checkpoint_dir_name": save.name, "metrics": {}} for save in run.listed]
        snapshot = {"checkpoint_results": results, "latest_checkpoint_result": results[-1]}
        return {"checkpoint_manager_snapshot.json": json.dumps(snapshot).encode()}


class Native(Format):
    name = layout = "native"
    name_template = "{step}"
    is_directory = False
    has_manifest = has_metric = records_shard_count = True

    def format_path(self, save, suffix):
        return f"swarm/{'manifests/t' if suffix == '.json' else 'native_resume'}/{save.name}{suffix}"

    def build_files(self, save, directory):
        files = build_shards(Role.WEIGHTS, "/model-{rank}", save)
        files |= build_payload(Role.OPTIMIZER, "/optimizer")
        objects = [self.format_path(save, suffix) for suffix in files]
        fields = {"format": 1, "task_id": "t", "sequence": save.step, "complete": True, "objects": objects}
        return files | build_json(Role.MARKER, ".json", **fields, metrics={METRIC: save.loss})


class Declared(Format):
    name = layout = "declared"
    name_template = "snap-{step}"
    is_collected_by_auto = False
    is_identified_by_marker = has_metric = has_pointer = True
    unfinished_suffix = "/WRITING"
    declaration = """
[[layouts]]
name = "declared"
pattern = "snap-{step}"
marker = "DONE"
unfinished = "WRITING"
optimizer = "optimizer-*"
pointer = "latest.txt"
metrics = "metrics.json"
"""

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/model-{rank}.bin", save)
            | build_shards(Role.OPTIMIZER, "/optimizer-{rank}.bin", save)
            | build_json(Role.STATE, "/metrics.json", **{METRIC: save.loss})
            | {"/DONE": File(Role.MARKER, b"")}
        )

    def build_state_files(self, run):
        return {"latest.txt": f"/scratch/{run.directory}{run.resume_target.name}\n".encode()}
