"""Saves and resumes as diffusers' example scripts do, with hooks that write a sub-model directory."""

import torch
from accelerate import Accelerator
from common import STEPS, main, sum_weights
from diffusers import UNet2DModel


def save_model(models, weights, directory):
    models[0].save_pretrained(f"{directory}/unet")
    weights.pop()


def load_model(models, directory):
    models.pop().load_state_dict(UNet2DModel.from_pretrained(directory, subfolder="unet").state_dict())


def build_trainer():
    model = UNet2DModel(
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
    )
    accelerator = Accelerator(cpu=True)
    accelerator.register_save_state_pre_hook(save_model)
    accelerator.register_load_state_pre_hook(load_model)
    return accelerator, *accelerator.prepare(model, torch.optim.Adam(model.parameters()))


def run_step(accelerator, model, optimizer):
    optimizer.zero_grad()
    accelerator.backward(model(torch.randn(1, 3, 4, 4), 1).sample.square().mean())
    optimizer.step()


def train(output_directory):
    accelerator, model, optimizer = build_trainer()
    for step in STEPS:
        run_step(accelerator, model, optimizer)
        accelerator.save_state(output_directory / f"checkpoint-{step}")
    model.save_pretrained(output_directory / "unet")
    return STEPS[-1], sum_weights(model)


def resume(output_directory):
    accelerator, model, optimizer = build_trainer()
    latest = max(output_directory.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    accelerator.load_state(latest)
    restored = int(optimizer.state_dict()["state"][0]["step"]), sum_weights(model)
    run_step(accelerator, model, optimizer)
    return restored


def load_weights(output_directory):
    model = UNet2DModel.from_pretrained(output_directory / f"checkpoint-{STEPS[-1]}", subfolder="unet")
    return STEPS[-1], sum_weights(model)


main(train, resume, load_weights)
