"""The variants of DCP and Megatron, verl and NeMo-RL."""

from tests.simulation.disturbance.formats.base import (
    METRIC,
    Format,
    build_dcp_shards,
    build_json,
    build_shards,
    build_small_files,
)
from tests.simulation.disturbance.formats.general import Megatron, TorchDcp
from tests.simulation.disturbance.model import Role


class DcpSubdirectories(TorchDcp):
    name = "dcp-subdirectories"

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/model/__{rank}_0.distcp", save)
            | build_shards(Role.OPTIMIZER, "/optim/__{rank}_0.distcp", save)
            | build_small_files(Role.MARKER, "/model/.metadata", "/optim/.metadata")
        )


class DcpS3Prefixes(TorchDcp):
    name = "dcp-s3-prefixes"
    is_identified_by_marker = True

    def build_files(self, save, directory):
        shards = build_dcp_shards("/{rank}000000000/epoch_1", save)
        return shards | build_small_files(Role.MARKER, "/.metadata")


class DcpSafetensors(TorchDcp):
    name = "dcp-safetensors"

    def build_files(self, save, directory):
        shards = build_shards(
            Role.WEIGHTS, "/sharded/shard-{number:05}-model-00001-of-00001.safetensors", save
        )
        return shards | build_small_files(Role.MARKER, "/model.safetensors.index.json")


class TorchCheckpointing(TorchDcp):
    name = "torch-checkpointing"
    is_identified_by_marker = True

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/model_{rank}.pt", save)
            | build_shards(Role.OPTIMIZER, "/optimizer_{rank}.pt", save)
            | build_small_files(Role.MARKER, "/metadata.pkl")
        )

    def interrupt_save(self, save):
        save.name = f"tmp_{save.name}"


class MegatronDcp(Megatron):
    name = "megatron-dcp"
    is_verified_by_pointer = True

    def build_files(self, save, directory):
        return build_dcp_shards("", save) | build_small_files(Role.MARKER, "/.metadata")


class Verl(Format):
    name = layout = "verl"
    name_template = "global_step_{step}"
    has_pointer = True

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/actor/model_world_size_{count}_rank_{rank}.pt", save)
            | build_shards(Role.OPTIMIZER, "/actor/optim_world_size_{count}_rank_{rank}.pt", save)
            | build_small_files(Role.AUXILIARY, "/actor/huggingface/config.json", "/actor/fsdp_config.json")
            | build_small_files(Role.MARKER, "/data.pt")
        )

    def build_state_files(self, run):
        return {"latest_checkpointed_iteration.txt": str(run.resume_target.step).encode()}


class VerlMegatron(Verl):
    name = "verl-megatron"

    def build_files(self, save, directory):
        return (
            build_shards(Role.WEIGHTS, "/actor/model/dist_ckpt/__{rank}_0.distcp", save)
            | build_shards(Role.OPTIMIZER, "/actor/optimizer/dist_ckpt/__{rank}_0.distcp", save)
            | build_small_files(Role.MARKER, "/actor/ckpt_contents.json", "/data.pt")
        )


class NemoRl(Format):
    name = layout = "nemo-rl"
    name_template = "step_{step}"
    has_metric = True

    def build_files(self, save, directory):
        return (
            build_dcp_shards("/policy/weights/iter_0000000", save)
            | build_small_files(Role.AUXILIARY, "/config.yaml", "/train_dataloader.pt")
            | build_small_files(Role.MARKER, "/policy/weights/iter_0000000/metadata.json")
            | build_json(Role.MARKER, "/training_info.json", **{METRIC: save.loss})
        )

    def interrupt_save(self, save):
        save.name = f"tmp_{save.name}"
