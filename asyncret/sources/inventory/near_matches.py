"""Rejects an id that matches nothing, but differs from an existing id only in spelling.

Ids are compared exactly, so such a hold or reference would not protect the object that its writer intended.
"""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from asyncret.core.errors import InvalidInput
from asyncret.core.model import Checkpoint
from asyncret.core.offload import iter_cooperatively
from asyncret.sources.inventory.protocols import HoldSet


def _normalize_id(identifier: str) -> str:
    """`identifier` in NFKC form, without white space, invisible characters, or slashes at either end."""
    if not identifier.isascii():
        characters = unicodedata.normalize("NFKC", identifier)
        identifier = "".join(character for character in characters if unicodedata.category(character) != "Cf")
    return "".join(identifier.split()).removeprefix("./").strip("/")


class _IdIndex:
    """Existing ids, searchable by their normalized and case-folded form."""

    def __init__(self, ids: Collection[str]) -> None:
        self._ids = ids

    @cached_property
    def _by_folded_id(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for identifier in iter_cooperatively(self._ids):
            index.setdefault(_normalize_id(identifier).casefold(), []).append(identifier)
        return index

    def check_ids(self, field: str, given_ids: Collection[str], exempt: Collection[str]) -> None:
        """Raise `InvalidInput` if a given id does not exist, but nearly matches an id not in `exempt`."""
        for unknown_id in sorted(given_id for given_id in given_ids if given_id not in self._ids):
            for candidate in sorted(self._by_folded_id.get(_normalize_id(unknown_id).casefold(), ())):
                if candidate not in exempt:
                    raise InvalidInput(f"{field}: {unknown_id!a} names nothing; did you mean {candidate!a}?")


def check_hold_ids(object_ids: Iterable[str], checkpoints: Sequence[Checkpoint], hold_set: HoldSet) -> None:
    """Raise `InvalidInput` for a held id or an active task that only nearly matches an existing one."""
    if hold_set.restoring or hold_set.evidence:
        index = _IdIndex({*object_ids, *(checkpoint.checkpoint_id for checkpoint in checkpoints)})
        index.check_ids("holds.restoring", hold_set.restoring, exempt=hold_set.restoring)
        index.check_ids("holds.evidence", hold_set.evidence, exempt=hold_set.evidence)
    if active_tasks := hold_set.active_tasks:
        task_ids = {checkpoint.task_id for checkpoint in checkpoints}
        _IdIndex(task_ids).check_ids("holds.active_tasks", active_tasks, exempt=active_tasks)
        # Two existing tasks may differ in case. If they differ in less, one is a misspelling of the other.
        active_by_normalized_id = {_normalize_id(task_id): task_id for task_id in sorted(active_tasks)}
        for task_id in sorted(task_ids.difference(active_tasks)):
            candidate = active_by_normalized_id.get(_normalize_id(task_id))
            if candidate is not None:
                raise InvalidInput(f"task_id: {task_id!a} is not an active task; did you mean {candidate!a}?")


def check_reference_ids(
    object_ids: Collection[str], checkpoints: Sequence[Checkpoint], hold_set: HoldSet
) -> None:
    """Raise `InvalidInput` if a checkpoint's id or one of its references only nearly matches an object."""
    index = _IdIndex(object_ids)
    checkpoint_ids = {checkpoint.checkpoint_id for checkpoint in checkpoints}
    if missing_ids := checkpoint_ids.difference(object_ids):
        referenced_ids = checkpoint_ids.union(*(checkpoint.objects for checkpoint in checkpoints))
        index.check_ids("checkpoint_id", missing_ids, exempt=referenced_ids)
    for checkpoint in iter_cooperatively(
        _iter_protecting_checkpoints(object_ids, checkpoints, hold_set.restoring)
    ):
        field = f"objects of checkpoint {checkpoint.checkpoint_id!a}"
        index.check_ids(field, checkpoint.objects, exempt=checkpoint.objects)


def _iter_protecting_checkpoints(
    object_ids: Collection[str], checkpoints: Sequence[Checkpoint], restoring: Collection[str]
) -> Iterator[Checkpoint]:
    """The checkpoints whose references can keep an object. The others reference ids that were collected."""
    highest_sequences: dict[str, int] = {}
    for checkpoint in checkpoints:
        if checkpoint.complete:
            highest = highest_sequences.get(checkpoint.task_id, checkpoint.sequence)
            highest_sequences[checkpoint.task_id] = max(highest, checkpoint.sequence)
    for checkpoint in checkpoints:
        is_highest = checkpoint.sequence == highest_sequences.get(checkpoint.task_id)
        if is_highest or checkpoint.checkpoint_id in object_ids or checkpoint.checkpoint_id in restoring:
            yield checkpoint
