"""Composer, OLMo, torchtune, Levanter, nanotron and LeRobot."""

from tests.simulation.disturbance.formats.base import (
    Format,
    build_dcp_shards,
    build_payload,
    build_shards,
    build_small_files,
)
from tests.simulation.disturbance.model import Role


class Composer(Format):
    name = layout = "composer"
    name_template = "ep{epoch}-ba{step}"
    is_directory = False
    has_pointer = True

    def build_files(self, save, directory):
        return build_payload(Role.WEIGHTS, "-rank0.pt")

    def build_state_files(self, run):
        return {"latest-rank0.pt.symlink": f"runs/{run.directory}{run.resume_target.name}-rank0.pt".encode()}


class ComposerSharded(Composer):
    name = "composer-sharded"
    is_directory = True

    def build_files(self, save, directory):
        return build_dcp_shards("", save) | build_small_files(Role.MARKER, "/.metadata")

    def build_state_files(self, run):
        return {"latest-sharded-rank0.symlink": f"runs/{run.directory}{run.resume_target.name}".encode()}


class OlmoCore(Format):
    name = "olmo-core"
    layout = "olmo"
    name_template = "step{step}"

    def build_files(self, save, directory):
        train_states = (f"/train/rank{rank}.pt" for rank in range(save.rank_count))
        return (
            build_small_files(Role.AUXILIARY, *train_states)
            | build_dcp_shards("/model_and_optim", save)
            | build_small_files(Role.AUXILIARY, "/model_and_optim/.metadata")
            | build_small_files(Role.MARKER, "/.metadata.json")
        )

    def interrupt_save(self, save):
        save.name += "-tmp"


class OlmoUnsharded(OlmoCore):
    name = "olmo-unsharded"
    name_template = "step{step}-unsharded"
    is_identified_by_marker = True

    def build_files(self, save, directory):
        return (
            build_payload(Role.WEIGHTS, "/model.pt")
            | build_payload(Role.OPTIMIZER, "/optim.pt")
            | build_small_files(Role.AUXILIARY, "/train.pt")
            | build_small_files(Role.MARKER, "/config.yaml")
        )


class Torchtune(Format):
    name = layout = "torchtune"
    name_template = "step_{step}"
    records_shard_count = True

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/model-{number:05}-of-{count:05}.safetensors", save)
            | build_small_files(Role.AUXILIARY, "/model.safetensors.index.json", "/config.json")
            | build_payload(Role.OPTIMIZER, "/recipe_state.pt")
        )


class Levanter(Format):
    name = layout = "levanter"
    name_template = "step-{step}"
    is_identified_by_marker = True

    def build_files(self, save, directory):
        return (
            build_small_files(Role.AUXILIARY, "/manifest.json", "/manifest.ocdbt")
            | build_shards(Role.WEIGHTS, "/d/{digest}", save)
            | build_small_files(Role.MARKER, "/metadata.json")
        )


class Nanotron(Format):
    name = layout = "nanotron"
    name_template = "{step}"
    has_bare_steps = has_pointer = True

    def build_files(self, save, directory):
        weights = "/model/model/decoder/0/pp_block/mlp/model_weight_pp-rank-0-of-1_tp-rank-{rank}-of-{count}"
        optimizer = "/optimizer/optimizer_pp-0-of-1_tp-{rank}-of-{count}_exp-0-of-1"
        return (
            build_small_files(Role.AUXILIARY, "/config.yaml")
            | build_shards(Role.WEIGHTS, f"{weights}.safetensors", save)
            | build_shards(Role.OPTIMIZER, f"{optimizer}.pt", save)
            | build_small_files(Role.MARKER, "/checkpoint_metadata.json", "/model_config.json")
        )

    def build_state_files(self, run):
        return {"latest.txt": run.resume_target.name.encode()}


class LeRobot(Format):
    name = layout = "lerobot"
    name_template = "{step:06}"
    has_bare_steps = True

    def build_files(self, save, directory):
        state_names = "/training_state/training_step.json", "/training_state/rng_state.safetensors"
        return (
            build_small_files(Role.AUXILIARY, "/pretrained_model/config.json")
            | build_payload(Role.WEIGHTS, "/pretrained_model/model.safetensors")
            | build_small_files(Role.AUXILIARY, "/pretrained_model/train_config.json", *state_names)
            | build_payload(Role.OPTIMIZER, "/training_state/optimizer_state.safetensors")
            | build_small_files(Role.MARKER, "/training_state/optimizer_param_groups.json")
        )
