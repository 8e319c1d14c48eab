"""The hooks of `DefaultTrainer`, around a model that needs no dataset."""

from itertools import repeat

import torch
from common import STEPS, build_model, get_loss, main, sum_weights
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import SimpleTrainer, hooks
from detectron2.utils.events import JSONWriter


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = build_model()

    def forward(self, inputs):
        return {"loss": self.linear(inputs).square().mean()}


def build_trainer(output_directory):
    model = Model()
    trainer = SimpleTrainer(model, repeat(torch.randn(8, 4)), torch.optim.Adam(model.parameters()))
    checkpointer = DetectionCheckpointer(model, str(output_directory), trainer=trainer)
    trainer.register_hooks(
        [
            hooks.PeriodicCheckpointer(checkpointer, period=1),
            hooks.EvalHook(1, lambda: {"val_loss": get_loss(trainer.iter)}),
            hooks.BestCheckpointer(1, checkpointer, "val_loss", mode="min"),
            hooks.PeriodicWriter([JSONWriter(str(output_directory / "metrics.json"))], period=1),
        ]
    )
    return trainer, checkpointer


def train(output_directory):
    output_directory.mkdir()
    trainer, _ = build_trainer(output_directory)
    trainer.train(STEPS[0], STEPS[-1] + 1)
    return trainer.iter - 1, sum_weights(trainer.model)


def resume(output_directory):
    trainer, checkpointer = build_trainer(output_directory)
    checkpointer.resume_or_load("", resume=True)
    restored = trainer.iter, sum_weights(trainer.model)
    trainer.train(trainer.iter + 1, trainer.iter + 2)
    return restored


main(train, resume)
