"""Assembles listed keys, in any order of pages, into the checkpoints of frameworks.

Every built-in framework is matched under every rule, so that a named layout leaves alone what another
layout outranks it on. A rule's layout only selects which of the resulting checkpoints it collects.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter

import msgspec

from asyncret.core.keys import get_parent_prefix
from asyncret.core.offload import iter_cooperatively
from asyncret.layouts.accumulator import PartialAssembly, PathAccumulator
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.claims import Claim, ClaimFinder, ClaimsByPath
from asyncret.layouts.framework_index import FileSet, NameMatches, get_framework_index
from asyncret.layouts.overlap import resolve_overlaps
from asyncret.layouts.registry import is_built_in
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.steps import is_below_step_directory
from asyncret.layouts.unknown_series import NamePattern, NumberedPath, UnknownSeries
from asyncret_backends.prefixes import get_key_prefix
from asyncret_backends.types import ObjectInfo

_encode = msgspec.msgpack.encode
_NAMES_OF_A_FILE = _encode([""])
_OCDBT_NAME = re.compile("[0-9a-f]{32}")
_OCDBT_PLACEHOLDER = "f" * 32


@dataclass(frozen=True, kw_only=True)
class Assembly:
    """The result of a complete listing. Each accumulated key is in one of the first three lists."""

    checkpoints: list[AssembledCheckpoint] = field(default_factory=list)  # in order of id
    # Those that overlap a rule or another checkpoint, so that they are kept whole.
    ambiguous_checkpoints: list[AssembledCheckpoint] = field(default_factory=list)
    # Paths that are in no checkpoint of their rule. Their keys are spooled, to be evaluated one by one.
    unclaimed_paths: list[PathAccumulator] = field(default_factory=list)
    contested: list[Claim] = field(default_factory=list)  # no precedence settles them
    other_layout_claims: list[Claim] = field(
        default_factory=list
    )  # of frameworks that their rule does not name
    unknown_series: list[UnknownSeries] = field(default_factory=list)


def retain_no_keys(rule: Rule) -> float:
    """The key retention cutoff of a caller that needs only the totals of each checkpoint."""
    return -math.inf


class Assembler:
    """Accumulates pages in `partial`. After the last page, `finish` resolves that into checkpoints."""

    def __init__(
        self,
        rules: Rules,
        get_key_retention_cutoff: Callable[[Rule], float] = retain_no_keys,
        known_ids: Collection[str] = (),
        *,
        finds_unknown_series: bool = False,
    ) -> None:
        """A checkpoint's keys are spooled only if it was last modified by its rule's key retention cutoff.

        The keys of `known_ids` are always spooled, and those are checkpoints even without identifying files.
        """
        self.partial = PartialAssembly()
        self._rules = rules
        self._index = get_framework_index(tuple(item for item in rules.frameworks if not is_built_in(item)))
        self._get_key_retention_cutoff = cache(get_key_retention_cutoff)
        self._known_ids = known_ids
        self._last_parent = ("", False)  # a prefix, and the result of `_is_in_known_checkpoint` for it
        self._finds_unknown_series = finds_unknown_series
        self._selected_positions = {
            rule: frozenset(self._index.positions[framework] for framework in rule.layout.frameworks)
            for rule in rules.rules
        }

    def add_page(self, page: list[ObjectInfo]) -> None:
        """Add a sorted page, whose keys may have any rules."""
        for rule, entries in self._rules.group_by_rule(page):
            self.add_entries(rule, entries)

    def add_entries(self, rule: Rule, entries: list[ObjectInfo]) -> list[ObjectInfo]:
        """Add sorted entries of one rule. Return those that cannot be in a checkpoint."""
        if not rule.layout.frameworks:
            return entries
        index = self._index
        unmatched: list[ObjectInfo] = []
        for prefix, siblings, names in group_by_prefix(entries):
            directory = index.find_enclosing_directory(prefix)
            if directory is None or directory[0] != prefix or directory[1].numbered:
                self._record_if_numbered(rule, prefix, index.match_path(prefix), siblings)
            if directory is None:
                remaining = self._extract_file_checkpoints(rule, siblings, index.find_file_matches(names))
                if self._finds_unknown_series and remaining:
                    if remaining is not siblings:
                        names = [entry.key[len(prefix) :] for entry in remaining]
                    self.partial.series_finder.add_files(prefix, names, [entry.size for entry in remaining])
                unmatched += remaining
                continue
            path, matches = directory
            subdirectory = prefix[len(path) :]
            file_set = index.inspect_files(matches.signature, _pack_names(names, subdirectory))
            if file_set.file_match_indexes:
                siblings = self._extract_file_checkpoints(rule, siblings, file_set.file_match_indexes)
                names = [entry.key[len(prefix) :] for entry in siblings]
                file_set = index.inspect_files(matches.signature, _pack_names(names, subdirectory))
            if siblings:
                self._accumulate_entries(rule, path, siblings, file_set)
        return unmatched

    def finish(self) -> Assembly:
        """Resolve `partial` into checkpoints. This removes its accumulators, to bound memory."""
        claims_by_path = ClaimFinder(self._index, self._rules, self._known_ids).find_claims(
            self.partial.accumulators
        )
        self.partial.accumulators.clear()
        assembly = Assembly(
            contested=[claim for claim in resolve_overlaps(claims_by_path) if claim.role.is_selected],
        )
        assigned_paths: set[str] = set()
        unsettled = []
        for claim in iter_cooperatively(
            dict.fromkeys(claim for _, claims in claims_by_path for claim in claims)
        ):
            is_settled = not (claim.is_ambiguous or claim.is_outranked)
            if claim.role.is_selected and is_settled:
                assembly.checkpoints.append(self._build_checkpoint(claim, assigned_paths))
            elif claim.role.is_selected:
                unsettled.append(claim)
            elif is_settled:
                assembly.other_layout_claims.append(claim)
        assembly.checkpoints.sort(key=attrgetter("id"))
        _add_outranked_state_files(assembly.checkpoints, unsettled)
        # A planned checkpoint must be reported under its own id, so it takes its paths first.
        for claim in sorted(
            unsettled, key=lambda claim: (claim.id not in self._known_ids, claim.is_outranked)
        ):
            checkpoint = self._build_checkpoint(claim, assigned_paths)
            if checkpoint.object_count:
                assembly.ambiguous_checkpoints.append(checkpoint)
        assembly.unclaimed_paths.extend(
            accumulator for accumulator, _ in claims_by_path if accumulator.path not in assigned_paths
        )
        if self._finds_unknown_series:
            assembly.unknown_series.extend(self._find_unknown_series(assembly, claims_by_path))
        return assembly

    def _find_unknown_series(self, assembly: Assembly, claims_by_path: ClaimsByPath) -> list[UnknownSeries]:
        finder = self.partial.series_finder
        if not (finder.paths or assembly.unclaimed_paths):
            return []
        claims = {claim for _, claims in claims_by_path for claim in claims}
        recognized = {accumulator for claim in claims for accumulator in claim.paths + claim.nested_paths}
        for accumulator in iter_cooperatively(assembly.unclaimed_paths):
            if accumulator not in recognized and accumulator.path.endswith("/"):
                for file_set, packed_writes in zip(
                    accumulator.file_sets, accumulator.packed_writes, strict=True
                ):
                    finder.add_files(
                        accumulator.path, file_set.names, msgspec.msgpack.decode(packed_writes)[1]
                    )
        return finder.find_series({claim.task_prefix for claim in claims})

    def _extract_file_checkpoints(
        self, rule: Rule, entries: list[ObjectInfo], match_indexes: Sequence[int]
    ) -> list[ObjectInfo]:
        """Accumulate those of `match_indexes` that have a checkpoint's name. Return the other entries."""
        extracted = set()
        shards: dict[tuple[int, str], list[ObjectInfo]] = {}  # by framework and checkpoint name
        for index in match_indexes:
            entry = entries[index]
            matches = self._index.match_path(entry.key)
            if matches and matches.shard_of:
                shards.setdefault(matches.shard_of, []).append(entry)
                extracted.add(index)
                continue
            self._record_if_numbered(rule, entry.key, matches, [entry])
            if matches and matches.parsed:
                file_set = self._index.inspect_files(matches.signature, _NAMES_OF_A_FILE)
                self._accumulate_entries(rule, entry.key, [entry], file_set)
                extracted.add(index)
        for (position, name), batch in shards.items():
            stem = get_key_prefix(batch[0].key) + name
            suffixes = _encode([entry.key[len(stem) :] for entry in batch])
            self._accumulate_entries(
                rule, batch[0].key, batch, self._index.inspect_shards(position, suffixes), stem
            )
        return (
            [entry for index, entry in enumerate(entries) if index not in extracted] if extracted else entries
        )

    def _accumulate_entries(
        self, rule: Rule, path: str, entries: Sequence[ObjectInfo], file_set: FileSet, stem: str = ""
    ) -> None:
        rule_index = self._rules.get_index(rule)
        accumulator = self.partial.accumulators.get(path)
        if accumulator is None:
            accumulator = self.partial.accumulators[path] = PathAccumulator(path, rule_index, stem)
        elif accumulator.rule_index != rule_index:
            accumulator.has_mixed_rules = True
        accumulator.add_entries(entries, file_set)
        if not self._selected_positions[rule].isdisjoint(file_set.identifies):
            accumulator.is_identified = True
        if (
            not accumulator.is_identified
            or accumulator.last_modified <= self._get_key_retention_cutoff(rule)
            or (self._known_ids and self._is_in_known_checkpoint(path))
        ):
            accumulator.segments += (self.partial.spool.put(entries),)

    def _is_in_known_checkpoint(self, path: str) -> bool:
        if not path:
            return False
        task_prefix = get_parent_prefix(path)
        matches = self._index.match_path(path)
        for _, parsed in matches.parsed if matches else ():
            if task_prefix + parsed.name in self._known_ids:
                return True
        if task_prefix != self._last_parent[0]:
            self._last_parent = task_prefix, self._is_in_known_checkpoint(task_prefix)
        return path in self._known_ids or self._last_parent[1]

    def _record_if_numbered(
        self, rule: Rule, path: str, matches: NameMatches | None, entries: Sequence[ObjectInfo]
    ) -> None:
        """`path` is the key of the only entry, or the prefix of all `entries` with its trailing slash."""
        if matches is None:
            return
        parent_prefix = get_parent_prefix(path)
        for position, numbered in matches.numbered:
            matcher = self._index.matchers[position]
            base_path = parent_prefix + numbered.name
            name_start = len(base_path) if matcher.framework.as_files else len(path)
            if position in self._selected_positions[rule] and matcher.has_framework_file(
                tuple([entry.key[name_start:] for entry in entries])
            ):
                self.partial.numbered_paths.add(path.removesuffix("/"))
                if not (is_below_step_directory(parent_prefix) or matcher.is_excluded(parent_prefix)):
                    finder = self.partial.series_finder
                    is_file = matcher.framework.as_files
                    finder.patterns[base_path if is_file else path] = NamePattern(
                        numbered.prefix, numbered.suffix, is_file, layout=matcher.framework.name
                    )
                    if is_file:  # the keys of a directory are added with the other unrecognized ones
                        finder.add_path(base_path, NumberedPath(size=sum(entry.size for entry in entries)))

    def _build_checkpoint(self, claim: Claim, assigned_paths: set[str]) -> AssembledCheckpoint:
        """Sum the paths of `claim` that are not in `assigned_paths`, and add them to that set."""
        checkpoint = AssembledCheckpoint(
            id=claim.id,
            task_prefix=claim.task_prefix,
            name=claim.parsed.name,
            step=claim.parsed.step,
            series=claim.parsed.series,
            rule=claim.rule,
            framework=claim.framework,
            matcher=claim.matcher,
            spool=self.partial.spool,
        )
        if claim.framework.as_files:
            checkpoint.parts = tuple(
                dict.fromkeys(part for item in claim.paths for part in item.list_parts())
            )
        for accumulator in claim.paths + claim.nested_paths:
            if accumulator.path not in assigned_paths:
                assigned_paths.add(accumulator.path)
                checkpoint.add_path(accumulator)
        return checkpoint


def _add_outranked_state_files(checkpoints: Sequence[AssembledCheckpoint], claims: Sequence[Claim]) -> None:
    """A `trainer_state.json` names the best checkpoint even if a declared layout outranks `huggingface`."""
    outranked = [claim for claim in claims if claim.is_outranked and claim.framework.own_files]
    checkpoints_by_id = {checkpoint.id: checkpoint for checkpoint in checkpoints} if outranked else {}
    for claim in outranked:
        if checkpoint := checkpoints_by_id.get(claim.id):
            checkpoint.outranked_state_files += tuple(claim.framework.own_files)


def _pack_names(names: list[str], subdirectory: str) -> bytes:
    if subdirectory == "d/" or subdirectory.endswith("/d/"):
        # TensorStore names OCDBT's data files at random, which would miss every cache that is keyed by names.
        names = [_OCDBT_PLACEHOLDER if _OCDBT_NAME.fullmatch(name) else name for name in names]
    return _encode([subdirectory + name for name in names] if subdirectory else names)


def group_by_prefix(entries: list[ObjectInfo]) -> Iterator[tuple[str, list[ObjectInfo], list[str]]]:
    """Yield each run of consecutive keys with the same parent prefix: the prefix, entries and base names."""
    start = 0
    prefix = get_key_prefix(entries[0].key) if entries else ""
    name_start = len(prefix)
    names: list[str] = []
    for entry in entries:
        key = entry.key
        name = key[name_start:]
        if "/" in name or not key.startswith(prefix):
            yield prefix, entries[start : (start := start + len(names))], names
            name_start = key.rfind("/") + 1
            prefix, names = key[:name_start], [key[name_start:]]
        else:
            names.append(name)
    if names:
        yield prefix, entries[start:], names
