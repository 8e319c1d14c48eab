import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from common import STEPS, build_model, main, step_torch, sum_weights


def build_trainer(output_directory):
    project = ProjectConfiguration(
        str(output_directory), automatic_checkpoint_naming=True, iteration=STEPS[0]
    )
    accelerator, model = Accelerator(cpu=True, project_config=project), build_model()
    return accelerator, *accelerator.prepare(model, torch.optim.Adam(model.parameters()))


def count_steps(optimizer):
    return optimizer.state_dict()["state"][0]["step"]


def train(output_directory):
    accelerator, model, optimizer = build_trainer(output_directory)
    for _ in STEPS:
        step_torch(model, optimizer)
        accelerator.save_state()
    return count_steps(optimizer), sum_weights(model)


def resume(output_directory):
    accelerator, model, optimizer = build_trainer(output_directory)
    accelerator.load_state()
    restored = int(count_steps(optimizer)), sum_weights(model)
    step_torch(model, optimizer)
    return restored


def load_weights(output_directory):
    accelerator = Accelerator(cpu=True)
    model = accelerator.prepare(build_model())
    accelerator.load_state(output_directory / f"checkpoints/checkpoint_{STEPS[-1]}")
    return STEPS[-1], sum_weights(model)


main(train, resume, load_weights)
