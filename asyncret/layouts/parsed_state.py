"""A parsed state file, reduced to the rows of metrics that belong to checkpoints."""

from dataclasses import replace
from itertools import islice
from typing import Self

import msgspec

from asyncret.layouts.framework import CheckpointName, State

MAX_UNSELECTED_ROWS = 32

Selection = frozenset[CheckpointName]  # the names and steps of some checkpoints


class ParsedState(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A `state`. If `selection` is set, the rows of metrics of other checkpoints have been dropped."""

    state: State
    selection: Selection | None = None

    @classmethod
    def select_rows(cls, state: State, selection: Selection | None) -> Self:
        """Keep the rows for `selection`. A training log has thousands, of 13 bytes for each byte of text."""
        if selection is None or len(state.metrics_of) + len(state.metrics_by_epoch) <= MAX_UNSELECTED_ROWS:
            return cls(replace(state, metrics_of=dict(state.metrics_of)) if state.metrics_of else state)
        # The first row stays too, since a file that lists no checkpoint is no evidence of incompleteness.
        names = {*selection, *islice(state.metrics_of, 1)}
        metrics_of = {name: state.metrics_of[name] for name in state.metrics_of if name in names}
        metrics_by_epoch = {epoch: row for epoch, row in state.metrics_by_epoch.items() if epoch in selection}
        return cls(replace(state, metrics_of=metrics_of, metrics_by_epoch=metrics_by_epoch), selection)

    def covers(self, selection: Selection | None) -> bool:
        """Whether it has every row for `selection`, or for None every row of the file."""
        return self.selection is None or (selection is not None and selection <= self.selection)
