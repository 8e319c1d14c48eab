import torch
from common import STEPS, build_model, get_loss, main, sum_weights
from mmengine import MessageHub
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.linear = build_model()

    def forward(self, inputs, mode):
        outputs = self.linear(inputs)
        return {"loss": outputs.square().mean()} if mode == "loss" else outputs


class ValidationLoss(BaseMetric):
    default_prefix = "val"

    def process(self, data_batch, data_samples):
        self.results.append(len(data_samples))

    def compute_metrics(self, results):
        return {"loss": get_loss(MessageHub.get_current_instance().get_info("epoch") + 1)}


def build_runner(output_directory, max_epochs):
    loader = torch.utils.data.DataLoader([{"inputs": torch.randn(4)} for _ in range(8)], batch_size=8)
    return Runner(
        model=Model(),
        work_dir=str(output_directory),
        train_dataloader=loader,
        train_cfg={"by_epoch": True, "max_epochs": max_epochs},
        val_dataloader=loader,
        val_cfg={},
        val_evaluator=[ValidationLoss()],
        optim_wrapper={"optimizer": {"type": "Adam"}},
        default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 1, "save_best": "val/loss"}},
        resume=True,
        log_level="WARNING",
    )


def train(output_directory):
    runner = build_runner(output_directory, STEPS[-1])
    runner.train()
    return runner.epoch, sum_weights(runner.model)


def resume(output_directory):
    restored = []

    class RecordRestoredState(Hook):
        def before_train_epoch(self, runner):
            restored.append((runner.epoch, sum_weights(runner.model)))

    runner = build_runner(output_directory, STEPS[-1] + 1)
    runner.register_hook(RecordRestoredState())
    runner.train()
    return restored[0]


main(train, resume)
