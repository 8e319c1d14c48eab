"""diffusers, Lightning with custom file names and with MLflow, and Ray."""

from dataclasses import replace

from tests.frameworks.case import ALL_STEPS, LAST_AND_BEST_STEPS, LAST_STEPS, Case

MLFLOW_VARIABLES = {"MLFLOW_DISABLE_TELEMETRY": "true"}
# These names have the epoch, which counts from 0.
NAMED_BY_EPOCH = Case(
    "lightning",
    "with_lightning_names",
    r"epoch[=_](\d+)",
    {step - 1 for step in LAST_AND_BEST_STEPS},
    environment="common",
    saved_steps={step - 1 for step in ALL_STEPS},
)
CASES = {
    "diffusers": Case("accelerate", "with_diffusers", r"/checkpoint-(\d+)/", LAST_STEPS, "common"),
    "lightning-epoch-name": replace(NAMED_BY_EPOCH, variables={"FILENAME": "model_{epoch:02d}"}),
    "lightning-slash-metric": replace(
        NAMED_BY_EPOCH, variables={"FILENAME": "{epoch}-{val/loss:.2f}", "METRIC": "val/loss"}
    ),
    "mlflow-logger": replace(NAMED_BY_EPOCH, trainer="with_mlflow", variables=MLFLOW_VARIABLES),
    "mlflow-autolog": replace(
        NAMED_BY_EPOCH, trainer="with_mlflow", variables=MLFLOW_VARIABLES | {"AUTOLOG": "1"}
    ),
    "ray-tune": Case(
        "ray-train", "with_ray_tune", r"/weight-(\d+)\.", LAST_AND_BEST_STEPS, "common", is_suggested=True
    ),
    "ray-train": Case("ray-train", "with_ray_train", r"/weight-(\d+)\.", LAST_STEPS, "common"),
}
