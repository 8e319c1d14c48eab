"""The numbers in the names of a checkpoint's files, in which a missing rank shows as a gap."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

MAX_RANK = 1 << 16  # unless the file is a declared shard, a larger number is a step, a time or an id
_FIRST_NUMBER = re.compile(r"[0-9]+")
# A world size, the part of a model that is split by size, and Composer's epoch and batch.
_NOT_A_RANK = re.compile(r"world_size_[0-9]+|model-[0-9]{5}-of-[0-9]{5}|ep[0-9]+-ba[0-9]+")
_SAFETENSORS_SHARD = re.compile(r"shard-0*([1-9][0-9]*)-model-")  # DCP numbers these from 1


def parse_rank(path: str) -> int | None:
    """Return the first number in the file's name, or else in its directories. Skip those of `_NOT_A_RANK`."""
    if shard := _SAFETENSORS_SHARD.search(path):
        return int(shard[1]) - 1
    path = _NOT_A_RANK.sub("", path)
    match = _FIRST_NUMBER.search(path, path.rfind("/") + 1) or _FIRST_NUMBER.search(path)
    return int(match[0]) if match else None


class Numbering(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """Sorted, distinct numbers. A kind has a gap, or is consecutive, only if it has at least two."""

    numbers: Mapping[tuple[str, int], tuple[int, ...]]  # by file kind and position of the number in the name
    shard_ranks: tuple[int, ...]  # the rank of each file that matches `Framework.shards`
    kinds_with_gap: frozenset[str]
    consecutive_kinds: frozenset[str]
    lacks_first_shard: bool  # there are shards, but none of rank 0
    has_rank_gap: bool  # a rank below the highest has no shard, which a rank with nothing to save can cause

    @classmethod
    def from_files(
        cls, files: Iterable[tuple[str, Sequence[int]]], shard_ranks: Iterable[int]
    ) -> "Numbering":
        """`files` has the kind and the numbers of each file."""
        numbers = defaultdict(set)
        for kind, file_numbers in files:
            for position, number in enumerate(file_numbers):
                if number < MAX_RANK:
                    numbers[kind, position].add(number)
        return cls._from_sets(numbers, set(shard_ranks))

    @classmethod
    def merge(cls, numberings: Sequence["Numbering"]) -> "Numbering":
        numbers: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        for numbering in numberings:
            for kind_and_position, values in numbering.numbers.items():
                numbers[kind_and_position].update(values)
        return cls._from_sets(numbers, {rank for numbering in numberings for rank in numbering.shard_ranks})

    @classmethod
    def _from_sets(
        cls, number_sets: Mapping[tuple[str, int], set[int]], shard_ranks: set[int]
    ) -> "Numbering":
        numbers = {key: tuple(sorted(values)) for key, values in number_sets.items()}
        numbered_kinds = frozenset(kind for (kind, _), values in numbers.items() if len(values) > 1)
        kinds_with_gap = frozenset(kind for (kind, _), values in numbers.items() if _has_gap(values))
        sorted_ranks = tuple(sorted(shard_ranks))
        lacks_first_shard = bool(shard_ranks) and 0 not in shard_ranks
        return cls(
            numbers=numbers,
            shard_ranks=sorted_ranks,
            kinds_with_gap=kinds_with_gap,
            consecutive_kinds=numbered_kinds - kinds_with_gap,
            lacks_first_shard=lacks_first_shard,
            has_rank_gap=lacks_first_shard or _has_gap(sorted_ranks),
        )


def _has_gap(sorted_numbers: Sequence[int]) -> bool:
    return bool(sorted_numbers) and sorted_numbers[-1] - sorted_numbers[0] >= len(sorted_numbers)
