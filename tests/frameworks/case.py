"""The description of one training run, and of what a collection must leave of it."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

# By default a run saves steps 1 to 12. One that records a validation metric is best at step 3.
ALL_STEPS = frozenset(range(1, 13))
LAST_STEPS = frozenset({10, 11, 12})
LAST_AND_BEST_STEPS = LAST_STEPS | {3}


@dataclass(frozen=True)
class Case:
    layout: str
    trainer: str  # a script in trainers/, without ".py"
    step_pattern: str  # a regex whose group 1 is the step in a checkpoint's key; every key starts with "run/"
    expected_steps: Set[int]  # the steps that remain after the collection
    environment: str = "general"  # a file in requirements/, without ".txt"
    variables: Mapping[str, str] = field(default_factory=dict)  # the trainer's extra environment variables
    saved_steps: Set[int] = ALL_STEPS  # the run must have saved at least these
    resumed_step: int = 12
    retained_pattern: str | None = None  # a regex for the keys that remain whatever their step
    is_suggested: bool = False  # `auto` collects nothing, and `init` writes the rule as a comment

    def get_step(self, key):
        """Return the step of the checkpoint that `key` belongs to, or None."""
        match = re.search(self.step_pattern, key)
        return int(match[1]) if match else None

    def is_retained(self, key):
        if self.retained_pattern and re.search(self.retained_pattern, key):
            return True
        return self.get_step(key) in {None, *self.expected_steps}
