"""The arguments of one decision, as its steps share them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from asyncret.core.model import Checkpoint, StoredObject
from asyncret.policy.model import Policies
from asyncret.policy.protections import Protections

Item = TypeVar("Item")
YieldPoint = Callable[[], None]


def never_yield() -> None:
    """The `YieldPoint` of a caller that shares its process with no event loop."""


@dataclass(frozen=True, kw_only=True)
class DecisionInputs:
    """The arguments of `decide`, which documents them."""

    objects: Mapping[str, StoredObject]
    checkpoints: Sequence[Checkpoint]
    protections: Protections
    policies: Policies
    now: float
    yield_point: YieldPoint

    @cached_property
    def checkpoints_by_id(self) -> Mapping[str, Checkpoint]:
        return {checkpoint.checkpoint_id: checkpoint for checkpoint in self.checkpoints}

    def iter_yielding(self, items: Iterable[Item]) -> Iterator[Item]:
        """Iterate over `items` and call `yield_point` after each. For loops that grow with the bucket."""
        yield_point = self.yield_point
        for item in items:
            yield item
            yield_point()
