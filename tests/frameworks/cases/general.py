"""General-purpose training libraries and checkpoint formats."""

from dataclasses import replace

from tests.frameworks.case import LAST_AND_BEST_STEPS, LAST_STEPS, Case

ORBAX = Case("orbax", "with_orbax", r"^run/(\d+)/", LAST_AND_BEST_STEPS)
CASES = {
    "torch-dcp": Case("torch-dcp", "with_dcp", r"/step-(\d+)/", LAST_STEPS),
    "huggingface": Case("huggingface", "with_huggingface", r"/checkpoint-(\d+)/", LAST_AND_BEST_STEPS),
    "accelerate": Case("accelerate", "with_accelerate", r"/checkpoint_(\d+)/", LAST_STEPS),
    "lightning": Case("lightning", "with_lightning", r"-step=(\d+)\.ckpt", LAST_AND_BEST_STEPS),
    "orbax": ORBAX,
    "orbax-0.11": replace(ORBAX, environment="orbax-0.11.40"),
    "orbax-0.12.2": replace(ORBAX, environment="orbax-0.12.2"),
    "deepspeed": Case(
        "deepspeed", "with_deepspeed", r"/global_step(\d+)/", LAST_STEPS, variables={"LOCAL_RANK": "0"}
    ),
    "tensorflow": Case("tensorflow", "with_tensorflow", r"/ckpt-(\d+)\.", LAST_STEPS),
}
