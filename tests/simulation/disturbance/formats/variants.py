"""Variants of the Trainer's, Accelerate's, Lightning's and Ray's output, and kohya's state directories."""

import json

from tests.simulation.disturbance.formats import general
from tests.simulation.disturbance.formats.base import (
    METRIC,
    Format,
    build_json,
    build_payload,
    build_small_files,
)
from tests.simulation.disturbance.model import File, Role


class HuggingFaceStaged(general.HuggingFace):
    """Transformers 4.36 to 4.38."""

    name = "huggingface-staged"
    unfinished_suffix = None

    def interrupt_save(self, save):
        save.name = f"tmp-{save.name}"


class Diffusers(Format):
    name = "diffusers"
    layout = "accelerate"
    name_template = "checkpoint-{step}"

    def build_files(self, save, directory):
        random_states = (f"/random_states_{rank}.pkl" for rank in range(save.rank_count))
        return (
            build_small_files(Role.AUXILIARY, "/unet/config.json")
            | build_payload(Role.WEIGHTS, "/unet/diffusion_pytorch_model.safetensors")
            | build_payload(Role.OPTIMIZER, "/optimizer.bin")
            | build_small_files(Role.AUXILIARY, "/scheduler.bin", *random_states)
        )


class Kohya(general.Accelerate):
    name = layout = "kohya"
    name_template = "style-step{step:08}-state"

    def build_files(self, save, directory):
        return build_small_files(Role.AUXILIARY, "/train_state.json") | super().build_files(save, directory)

    def build_state_files(self, run):
        return {f"style-step{save.step:08}.safetensors": b"x" * 4000 for save in run.saves}


class LightningCustomName(general.Lightning):
    name = "lightning-custom-name"
    name_template = "model_val_loss={loss:.4f}_epoch={step}"


class LightningAutologged(Format):
    name = "lightning-autologged"
    layout = "lightning"
    name_template = "global_step_{step}"
    has_metric = True

    def build_files(self, save, directory):
        metrics = build_json(Role.STATE, "/checkpoint_metrics.json", **{METRIC: save.loss})
        return metrics | build_payload(Role.WEIGHTS, "/checkpoint.pth")

    def interrupt_save(self, save):
        save.is_visibly_incomplete = True  # it has no payload


class LightningLogged(Format):
    """The artifacts of `MLFlowLogger(log_model="all")`."""

    name = "lightning-logged"
    layout = "lightning"
    name_template = "epoch={epoch}-step={step}"
    has_metric = True

    def build_files(self, save, directory):
        metadata = f"Checkpoint:\n  monitor: {METRIC}\nscore: {save.loss}\n"
        return build_payload(Role.WEIGHTS, f"/{save.name}.ckpt") | {
            "/metadata.yaml": File(Role.STATE, metadata.encode()),
            "/aliases.txt": File(Role.STATE, b"['latest']"),
        }


class RayTune(general.RayTrain):
    name = "ray-tune"
    is_collected_by_auto = False
    listed_count = 0

    def format_name(self, save):
        return f"checkpoint_{save.step:06}"

    def interrupt_save(self, save):
        save.is_visibly_incomplete = True  # it is not reported, and lacks files that the reported ones have

    def build_state_files(self, run):
        reported = [save for save in run.saves if save.is_verified]
        lines = [json.dumps({"checkpoint_dir_name": save.name}) + "\n" for save in reported]
        return {"params.json": b"{}", "result.json": "".join(lines).encode()}
