"""Whether a task is active, which decides whether its latest checkpoint is protected."""

from typing import Literal

from asyncret.policy.model import Policy

TaskState = Literal["active", "finished", "idle"]


def get_task_state(
    last_write: float, finished_at: float | None, policy: Policy | None, now: float
) -> TaskState:
    """The state of a task. A write at exactly `finished_at` may have followed the mark, so it reopens it."""
    if finished_at is not None and last_write < finished_at:
        return "finished"
    if policy and policy.idle_after and now - last_write >= policy.idle_after:
        return "idle"
    return "active"
