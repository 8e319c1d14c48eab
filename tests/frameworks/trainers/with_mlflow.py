"""Lightning with MLflow on a local store: by autologging if AUTOLOG is set, or else by `MLFlowLogger`."""

import os

import mlflow
from common import STEPS, main, sum_weights
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger
from lightning_common import fit_model

EXPERIMENT = "training"


def connect_store(output_directory):
    """Only the artifacts are in `output_directory`, as when they are in a bucket."""
    mlflow.set_tracking_uri(f"sqlite:///{output_directory.parent}/mlflow.db")


def train(output_directory):
    connect_store(output_directory)
    mlflow.create_experiment(EXPERIMENT, artifact_location=output_directory.as_uri())
    mlflow.set_experiment(EXPERIMENT)
    if "AUTOLOG" in os.environ:
        mlflow.pytorch.autolog(log_models=False, checkpoint_save_best_only=False)
        model = fit_model(STEPS[-1], logger=False, callbacks=[])
    else:
        logger = MLFlowLogger(EXPERIMENT, tracking_uri=mlflow.get_tracking_uri(), log_model="all")
        callback = ModelCheckpoint(output_directory.parent / "local", monitor="val_loss", save_top_k=-1)
        model = fit_model(STEPS[-1], logger, [callback])
    return STEPS[-1], sum_weights(model)


def resume(output_directory):
    connect_store(output_directory)
    (run,) = mlflow.search_runs(experiment_names=[EXPERIMENT], output_format="list")
    name = f"epoch={STEPS[-1] - 1}-step={STEPS[-1]}"
    artifact_path = run.data.tags.get("mlflow.latest_checkpoint_artifact", f"{name}/{name}.ckpt")
    path = mlflow.artifacts.download_artifacts(run_id=run.info.run_id, artifact_path=artifact_path)
    return fit_model(STEPS[-1] + 2, logger=False, callbacks=[], ckpt_path=path).started_from


main(train, resume)
