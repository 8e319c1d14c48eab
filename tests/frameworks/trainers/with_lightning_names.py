"""Lightning with the file name template in the variable FILENAME."""

import os

from common import STEPS, main, sum_weights
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_common import fit_model


def fit_with_template(output_directory, epochs, ckpt_path=None):
    callback = ModelCheckpoint(filename=os.environ["FILENAME"], save_top_k=-1)
    return fit_model(epochs, CSVLogger(output_directory, version=0), [callback], ckpt_path)


def train(output_directory):
    return STEPS[-1], sum_weights(fit_with_template(output_directory, STEPS[-1]))


def resume(output_directory):
    (newest,) = (path for path in output_directory.rglob("*.ckpt") if f"epoch={STEPS[-1] - 1}" in str(path))
    return fit_with_template(output_directory, STEPS[-1] + 1, newest).started_from


main(train, resume)
