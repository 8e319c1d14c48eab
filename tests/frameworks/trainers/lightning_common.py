"""The model and the training loop that the Lightning trainers share."""

import os

import lightning
import torch
from common import build_model, get_loss, sum_weights


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = build_model()
        # The callback's state grows with each save, and must not dominate the checkpoint's size.
        self.register_buffer("padding", torch.zeros(20_000))

    def on_train_start(self):
        self.started_from = self.global_step, sum_weights(self)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.log(os.environ.get("METRIC", "val_loss"), get_loss(self.global_step))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def fit_model(epochs, logger, callbacks, ckpt_path=None):
    """Each epoch has one step."""
    trainer = lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=logger,
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
    )
    data = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=8)
    trainer.fit(model := Model(), data, data, ckpt_path=ckpt_path)
    return model
