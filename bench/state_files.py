"""The contents of state and metrics files, as training frameworks write them."""

import json
import math
from functools import cache

STEP_INTERVAL = 500  # between two checkpoints
TRAINER_ENTRY_BYTES = 165  # of one indented entry of `log_history`


def compute_loss(step: float) -> float:
    """A loss that falls with `step`, and has as many digits as a real one."""
    return 0.5 + 3 / math.sqrt(step + 2)


@cache  # tasks share their bodies, or the simulator would hold gigabytes
def build_trainer_state(step: int, size: int) -> bytes:
    """Return a `trainer_state.json` of about `size` bytes, which names its own checkpoint as the best."""
    entry_count = size // TRAINER_ENTRY_BYTES
    history: list[dict[str, float]] = [
        {
            "epoch": index / 977,
            "grad_norm": compute_loss(index + 7),
            "learning_rate": 5e-5 / (index + 3),
            "loss": round(compute_loss(index), 4),
            "step": index * step // entry_count,
        }
        for index in range(entry_count)
    ]
    history.append({"epoch": 3.0, "eval_loss": compute_loss(step), "eval_runtime": 12.5, "step": step})
    state = {
        "best_metric": compute_loss(step),
        "best_model_checkpoint": f"output/checkpoint-{step}",
        "global_step": step,
        "log_history": history,
        "max_steps": 100_000,
        "stateful_callbacks": {"TrainerControl": {"args": {"should_save": True}, "attributes": {}}},
    }
    return json.dumps(state, indent=2).encode() + b"\n"


@cache
def build_lightning_metrics(checkpoint_count: int, size: int) -> bytes:
    """Return a `metrics.csv` of about `size` bytes, with one epoch and one validation for each checkpoint."""
    lines = ["epoch,lr-AdamW,step,train_loss,val_loss"]
    rows_per_epoch = min(STEP_INTERVAL, size // 52 // checkpoint_count)
    for epoch in range(checkpoint_count):
        for index in range(rows_per_epoch):
            step = epoch * STEP_INTERVAL + index * STEP_INTERVAL // rows_per_epoch
            lines.append(f"{epoch},{1e-3 / (step + 3)},{step},{compute_loss(step)},")
        step = (epoch + 1) * STEP_INTERVAL - 1
        lines.append(f"{epoch},,{step},,{compute_loss(step)}")
    return "\r\n".join([*lines, ""]).encode()
