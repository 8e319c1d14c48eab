"""Each trainer has `train` and `resume`, which both return a step and the sum of the weights at it."""

import json
import sys
from pathlib import Path

STEPS = range(1, 13)  # past 9, so that names sort unlike numbers
BEST_STEP = 3


def get_loss(step):
    return abs(step - BEST_STEP) + 0.5


def build_model():
    import torch

    return torch.nn.Linear(4, 1)


def step_torch(model, optimizer):
    import torch

    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()


def sum_weights(model):
    return sum(parameter.detach().double().sum().item() for parameter in model.parameters())


def main(train, resume, load_weights=None):
    """`load_weights` reads the last checkpoint without its optimizer files, and returns the same values."""
    action, output_directory, result = sys.argv[1:]
    step, weights = {"train": train, "resume": resume, "load_weights": load_weights}[action](
        Path(output_directory)
    )
    Path(result).write_text(json.dumps({"step": int(step), "weights": float(weights)}))
