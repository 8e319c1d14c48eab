"""The variants of DCP, and trainers for several ranks, run here on one."""

from tests.frameworks.case import LAST_STEPS, Case

CASES = {
    **{
        f"dcp-{variant}": Case(
            "torch-dcp", "with_dcp_variants", r"/step-(\d+)/", LAST_STEPS, variables={"DCP_VARIANT": variant}
        )
        for variant in ("subdirectories", "safetensors", "consolidated")
    },
    "torchtitan": Case(
        "torch-dcp",
        "with_torchtitan",
        r"/step-(\d+)/",
        LAST_STEPS,
        environment="torchtitan",
        retained_pattern="/step-13/",  # the final export
    ),
    "verl": Case("verl", "with_verl", r"/global_step_(\d+)/", LAST_STEPS, environment="verl"),
}
