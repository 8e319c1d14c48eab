from common import STEPS, main, sum_weights
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_common import fit_model


def fit(output_directory, epochs, **options):
    callback = ModelCheckpoint(save_top_k=-1, save_last=True)
    return fit_model(epochs, CSVLogger(output_directory, version=0), [callback], **options)


def train(output_directory):
    return STEPS[-1], sum_weights(fit(output_directory, STEPS[-1]))


def resume(output_directory):
    newest = max(output_directory.rglob("epoch=*.ckpt"), key=lambda path: int(path.stem.rpartition("=")[2]))
    assert (newest.parent / "last.ckpt").exists()
    return fit(output_directory, STEPS[-1] + 1, ckpt_path=newest).started_from


main(train, resume)
