"""The frameworks whose checkpoints are numbered files."""

from tests.simulation.disturbance.formats.base import (
    METRIC,
    Format,
    build_payload,
    build_shards,
    build_small_files,
)
from tests.simulation.disturbance.model import Role

COPY_BODY = b"x" * 4000


class SingleFile(Format):
    is_directory = False
    extension: str

    def build_files(self, save, directory):
        return build_payload(Role.WEIGHTS, self.extension)


class MMEngine(SingleFile):
    name = layout = "mmengine"
    name_template = "iter_{step}"
    extension = ".pth"
    has_pointer = True

    def build_state_files(self, run):
        pointer = f"/mnt/{run.directory}{run.resume_target.name}.pth"
        return {"last_checkpoint": pointer.encode(), "best_accuracy_iter_100.pth": COPY_BODY}


class MMEngineDeepSpeed(Format):
    name = "mmengine-deepspeed"
    layout = "mmengine"
    name_template = "iter_{step}.pth"
    has_pointer = True

    def build_files(self, save, directory):
        shards = build_shards(Role.OPTIMIZER, "/zero_pp_rank_{rank}_mp_rank_00_optim_states.pt", save)
        return build_payload(Role.WEIGHTS, "/mp_rank_00_model_states.pt") | shards

    def build_state_files(self, run):
        return {"last_checkpoint": f"/mnt/{run.directory}{run.resume_target.name}".encode()}


class MMEngineColossalAI(MMEngineDeepSpeed):
    name = "mmengine-colossalai"

    def build_files(self, save, directory):
        return (
            build_payload(Role.WEIGHTS, "/model/pytorch_model-00001.bin")
            | build_payload(Role.OPTIMIZER, "/optimizer/pytorch_optim-00001.bin")
            | build_small_files(Role.MARKER, "/meta.pth")
        )


class Detectron2(SingleFile):
    name = layout = "detectron2"
    name_template = "model_{step:07}"
    extension = ".pth"
    has_pointer = True

    def build_state_files(self, run):
        return {"last_checkpoint": f"{run.resume_target.name}.pth".encode(), "model_best.pth": COPY_BODY}


class Fairseq(SingleFile):
    name = layout = "fairseq"
    name_template = "checkpoint_{epoch}_{step}"
    extension = ".pt"

    def build_state_files(self, run):
        return {"checkpoint_last.pt": COPY_BODY, "checkpoint_best.pt": COPY_BODY}

    def interrupt_save(self, save):
        suffix, file = save.files.popitem()
        save.files[f"{suffix}.tmp"] = file
        save.is_visibly_incomplete = True


class FairseqSharded(Fairseq):
    name = "fairseq-sharded"

    def build_files(self, save, directory):
        return build_shards(Role.WEIGHTS, "-shard{rank}.pt", save)

    def build_state_files(self, run):
        return {f"checkpoint_last-shard{rank}.pt": COPY_BODY for rank in range(run.rank_count)}


class Timm(SingleFile):
    name = layout = "timm"
    name_template = "checkpoint-{step}"
    extension = ".pth.tar"
    has_metric = True

    def build_state_files(self, run):
        summary = f"epoch,{METRIC}\n" + "".join(f"{save.step},{save.loss}\n" for save in run.saves)
        return {"summary.csv": summary.encode(), "last.pth.tar": COPY_BODY, "model_best.pth.tar": COPY_BODY}


class Keras(SingleFile):
    name = layout = "keras"
    name_template = "epoch_{step:04}-val_loss{loss:.4f}"
    extension = ".weights.h5"
    is_collected_by_auto = False
    has_metric = True


class StableBaselines3(Format):
    name = layout = "stable-baselines3"
    name_template = "{step}_steps"
    is_directory = False

    def format_path(self, save, suffix):
        return f"rl_model_{'replay_buffer_' if suffix == '.pkl' else ''}{save.name}{suffix}"

    def build_files(self, save, directory):
        # Like optimizer state, the replay buffer is needed only to resume.
        return build_payload(Role.WEIGHTS, ".zip") | build_payload(Role.OPTIMIZER, ".pkl")
