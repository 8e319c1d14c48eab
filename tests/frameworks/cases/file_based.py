"""The frameworks whose checkpoints are numbered files."""

from tests.frameworks.case import LAST_AND_BEST_STEPS, LAST_STEPS, Case

# These frameworks pickle their own classes into a checkpoint, which PyTorch 2.6 and later refuse by default.
ALLOW_PICKLES = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
CASES = {
    "mmengine": Case(
        "mmengine", "with_mmengine", r"/epoch_(\d+)\.pth", LAST_STEPS, "common", variables=ALLOW_PICKLES
    ),
    "detectron2": Case("detectron2", "with_detectron2", r"/model_(\d+)\.", LAST_AND_BEST_STEPS, "detectron2"),
    "fairseq": Case(
        "fairseq", "with_fairseq", r"/checkpoint_?(\d+)[._]", LAST_STEPS, "fairseq", variables=ALLOW_PICKLES
    ),
    "timm": Case("timm", "with_timm", r"/checkpoint-(\d+)\.", LAST_AND_BEST_STEPS, "common"),
    "keras": Case(
        "keras",
        "with_keras",
        # The best of the second series is deleted, since its names do not say what the value is.
        r"/(?:epoch_|weights\.)(\d+)-",
        LAST_STEPS,
        "common",
        variables={"KERAS_BACKEND": "torch"},
        retained_pattern="/epoch_03-",
        is_suggested=True,
    ),
    "stable-baselines3": Case(
        "stable-baselines3", "with_stable_baselines3", r"_(\d+)_steps\.", LAST_STEPS, "common"
    ),
}
