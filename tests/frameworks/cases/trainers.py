"""Trainers that have a layout of their own."""

from tests.frameworks.case import LAST_STEPS, Case

CASES = {
    "composer": Case("composer", "with_composer", r"-ba(\d+)-", LAST_STEPS, environment="composer"),
    # The trainer deletes each ephemeral checkpoint but the last.
    "olmo": Case(
        "olmo",
        "with_olmo",
        r"/step(\d+)/",
        LAST_STEPS,
        environment="olmo",
        saved_steps={0, 2, 4, 6, 8, *LAST_STEPS},
    ),
    "torchtune": Case("torchtune", "with_torchtune", r"/epoch_(\d+)/", LAST_STEPS, environment="torchtune"),
    "lerobot": Case("lerobot", "with_lerobot", r"/checkpoints/(\d+)/", LAST_STEPS, environment="lerobot"),
    # Each permanent checkpoint replaces the temporary one before it.
    "levanter": Case(
        "levanter",
        "with_levanter",
        r"/step-(\d+)/",
        {8, 10, 12},
        environment="levanter",
        saved_steps={2, 4, 6, 8, 10, 12},
    ),
}
