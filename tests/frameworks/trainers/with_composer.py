"""Composer uploads through a logger, as to an object store, so it writes and follows `.symlink` files."""

import contextlib
import shutil
import tempfile

import torch
from common import STEPS, build_model, main, sum_weights
from composer import Trainer
from composer.loggers import LoggerDestination
from composer.models import ComposerModel


class Model(ComposerModel):
    def __init__(self):
        super().__init__()
        self.linear = build_model()

    def forward(self, batch):
        return self.linear(batch)

    def loss(self, outputs, batch):
        return outputs.square().mean()


class DirectoryUploader(LoggerDestination):
    def __init__(self, directory):
        self.directory = directory

    def can_upload_files(self):
        return True

    def upload_file(self, state, remote_file_name, file_path, *, overwrite):
        (path := self.directory / remote_file_name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file_path, path)

    def download_file(self, remote_file_name, destination, overwrite=False, progress_bar=True):
        shutil.copyfile(self.directory / remote_file_name, destination)


@contextlib.contextmanager
def open_trainer(output_directory):
    """The local checkpoints are in a temporary directory, so that autoresume needs the uploaded ones."""
    model = Model()
    with tempfile.TemporaryDirectory() as local_directory, contextlib.chdir(local_directory):
        yield Trainer(
            model=model,
            optimizers=torch.optim.Adam(model.parameters()),
            train_dataloader=torch.utils.data.DataLoader(torch.randn(40, 4), batch_size=8),
            max_duration=f"{len(STEPS)}ba",
            run_name="run",
            save_folder="checkpoints",
            save_interval="1ba",
            autoresume=True,
            loggers=[DirectoryUploader(output_directory)],
            progress_bar=False,
        )


def train(output_directory):
    with open_trainer(output_directory) as trainer:
        trainer.fit()
        return trainer.state.timestamp.batch, sum_weights(trainer.state.model)


def resume(output_directory):
    with open_trainer(output_directory) as trainer:
        restored = trainer.state.timestamp.batch, sum_weights(trainer.state.model)
        trainer.fit(duration="1ba")
        return restored


main(train, resume)
