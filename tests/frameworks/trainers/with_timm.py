"""timm's `train.py` is not in its package, so this loop calls the same saver and summary writer."""

import torch
from common import STEPS, build_model, get_loss, main, step_torch, sum_weights
from timm.models import resume_checkpoint
from timm.utils import CheckpointSaver, update_summary


def build_trainer(output_directory):
    model = build_model()
    optimizer = torch.optim.Adam(model.parameters())
    directories = {"checkpoint_dir": str(output_directory), "recovery_dir": str(output_directory)}
    return CheckpointSaver(model, optimizer, decreasing=True, max_history=len(STEPS), **directories)


def run_epoch(saver, epoch):
    step_torch(saver.model, saver.optimizer)
    saver.save_recovery(epoch)
    metrics = {"loss": get_loss(epoch)}
    update_summary(epoch, metrics, metrics, f"{saver.checkpoint_dir}/summary.csv")
    saver.save_checkpoint(epoch, metrics["loss"])


def train(output_directory):
    output_directory.mkdir()
    saver = build_trainer(output_directory)
    for epoch in STEPS:
        run_epoch(saver, epoch)
    return epoch, sum_weights(saver.model)


def resume(output_directory):
    saver = build_trainer(output_directory)
    path = str(output_directory / "last.pth.tar")
    next_epoch = resume_checkpoint(saver.model, path, saver.optimizer)
    saver.load_state_dict_from_checkpoint(path)  # its history names checkpoints that were collected
    restored = next_epoch - 1, sum_weights(saver.model)
    run_epoch(saver, next_epoch)
    return restored


main(train, resume)
