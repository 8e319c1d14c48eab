"""Finds the frameworks that claim each path: by its files, or by its neighbors in a series."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from asyncret.core.keys import get_parent_prefix
from asyncret.core.offload import iter_cooperatively
from asyncret.layouts.accumulator import PathAccumulator
from asyncret.layouts.framework import ANY_FILE, CompositeFramework, Framework
from asyncret.layouts.framework_index import FileSet, FrameworkIndex
from asyncret.layouts.matcher import LayoutMatcher, ParsedName, intern_prefix
from asyncret.layouts.registry import get_rank, is_built_in
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules

# That of a temporary file is ignored, since an interrupted save can leave one.
_EXTENSION = re.compile(r"[^/]\.(?!tmp|temp|part|incomplete|lock)([a-z][a-z0-9]*)\Z")


class Role(NamedTuple):
    """The standing of a framework under one rule."""

    rank: float  # the lower wins
    is_selected: bool  # the rule collects its checkpoints; any other can only take a path from one that is


class Claim(msgspec.Struct, eq=False, gc=False):
    """One framework's reading of some paths as a checkpoint."""

    id: str
    task_prefix: str
    parsed: ParsedName
    matcher: LayoutMatcher
    rule: Rule
    role: Role
    paths: tuple[PathAccumulator, ...] = ()  # those that have its name
    nested_paths: tuple[PathAccumulator, ...] = ()  # those inside it that are a part of it
    is_identified: bool = False
    has_hint: bool = False
    is_export: bool = False  # only `export_files` identify it
    has_marker: bool = False  # only if the framework's parts have markers
    is_ambiguous: bool = False  # it overlaps several rules, or a checkpoint that it does not outrank
    is_outranked: bool = False  # another framework's checkpoint has its keys

    @property
    def framework(self) -> Framework:
        return self.matcher.framework

    @property
    def series_key(self) -> tuple[str, str]:
        return self.task_prefix, self.parsed.series

    @property
    def is_auto_detected(self) -> bool:
        return isinstance(self.rule.layout, CompositeFramework)


ClaimsByPath = list[tuple[PathAccumulator, tuple[Claim, ...]]]  # in order of path


class ClaimFinder:
    """Finds the claims on the paths of one complete listing."""

    def __init__(self, index: FrameworkIndex, rules: Rules, known_ids: Collection[str]) -> None:
        self._index = index
        self._rules = rules
        self._known_ids = known_ids
        self._roles_by_rule: dict[int, Mapping[int, Role]] = {}
        self._claims: dict[tuple[str, LayoutMatcher], Claim] = {}  # by id

    def find_claims(self, accumulators: dict[str, PathAccumulator]) -> ClaimsByPath:
        """Return every path, with the claims that identify it."""
        nested_evidence = self._collect_nested_evidence(accumulators)
        claims_by_path = []
        for path in iter_cooperatively(sorted(accumulators)):
            accumulator = accumulators[path]
            file_sets = accumulator.file_sets + nested_evidence.get(path, ())
            claims_by_path.append((accumulator, self._claim_path(accumulator, file_sets)))
        if all(claim.is_identified for claim in self._claims.values()):
            return claims_by_path
        doubtful = [item for item in claims_by_path if not all(claim.is_identified for claim in item[1])]
        self._reject_hints_with_other_extensions(doubtful, nested_evidence)
        self._identify_from_context(doubtful)
        return [
            (accumulator, tuple([claim for claim in claims if claim.is_identified]))
            for accumulator, claims in iter_cooperatively(claims_by_path)
        ]

    def _collect_nested_evidence(
        self, accumulators: dict[str, PathAccumulator]
    ) -> dict[str, tuple[FileSet, ...]]:
        """Return the evidence for each directory that lies in its subdirectories with checkpoints' names.

        A directory that has no keys outside those gets an accumulator too.
        """
        evidence: dict[str, list[FileSet]] = {}
        for inner in iter_cooperatively(list(accumulators.values())):
            parent_prefix = get_parent_prefix(inner.path)
            if self._index.find_enclosing_directory(parent_prefix) is None:
                continue
            is_checkpoint = any(file_set.identifies for file_set in inner.file_sets)
            for path, matches in self._index.iter_enclosing_directories(parent_prefix):
                is_read = matches.reads_nested_checkpoints if is_checkpoint else matches.reads_subdirectories
                # A killed run can leave a planned checkpoint with keys only in such subdirectories.
                if is_read or (path in self._known_ids and not is_checkpoint):
                    if path not in accumulators:
                        accumulators[path] = PathAccumulator(path, inner.rule_index)
                    evidence.setdefault(path, []).extend(
                        self._index.inspect_files(matches.signature, packed_names)
                        for packed_names in _iter_relative_names(inner, path)
                    )
        return {path: tuple(file_sets) for path, file_sets in evidence.items()}

    def _claim_path(self, accumulator: PathAccumulator, file_sets: tuple[FileSet, ...]) -> tuple[Claim, ...]:
        path = accumulator.path
        matches = self._index.match_path(path)
        roles = self._roles_by_rule.get(accumulator.rule_index) or self._assign_roles(accumulator.rule_index)
        task_prefix = intern_prefix(get_parent_prefix(path))
        evidence_positions = (
            file_sets[0].evidence_positions
            if len(file_sets) == 1
            else frozenset().union(*[file_set.evidence_positions for file_set in file_sets])
        )
        claims = []
        for position, parsed in matches.parsed if matches else ():
            matcher = self._index.matchers[position]
            as_files = matcher.framework.as_files  # then another of its parts may identify it
            claim_id = task_prefix + parsed.name if as_files else path
            is_possible = as_files or claim_id in self._known_ids
            if position not in roles or not (is_possible or position in evidence_positions):
                continue
            is_identified = has_hint = has_marker = False
            for file_set in file_sets:
                is_identified |= position in file_set.identifies
                has_hint |= position in file_set.hints_at
                has_marker |= position in file_set.marks
            is_export = False
            if not is_identified:
                is_identified = _has_identifying_group(matcher, position, file_sets)
                has_hint = has_hint and not _rejects_hints(matcher, file_sets)
                is_export = not is_identified and any(position in file_set.exports for file_set in file_sets)
            if not (is_identified or is_export or has_hint or has_marker or is_possible):
                continue
            rule = self._rules.get_by_index(accumulator.rule_index)
            claim = self._claims.get((claim_id, matcher))
            if claim is None:
                claim = Claim(claim_id, task_prefix, parsed, matcher, rule, roles[position])
                self._claims[claim_id, matcher] = claim
            claim.paths += (accumulator,)
            claim.is_identified |= is_identified
            claim.has_hint |= has_hint
            claim.is_export |= is_export
            claim.has_marker |= has_marker
            claim.is_ambiguous |= accumulator.has_mixed_rules or claim.rule is not rule
            claims.append(claim)
        return tuple(claims)

    def _assign_roles(self, rule_index: int) -> Mapping[int, Role]:
        """Return the role of each framework that takes part under a rule, by its position."""
        layout = self._rules.get_by_index(rule_index).layout
        roles = self._roles_by_rule[rule_index] = {
            position: Role(
                rank=get_rank(framework, layout),
                is_selected=framework in layout.frameworks,
            )
            for framework, position in self._index.positions.items()
            if is_built_in(framework) or framework in layout.frameworks
        }
        return roles

    def _reject_hints_with_other_extensions(
        self, doubtful: ClaimsByPath, nested_evidence: Mapping[str, tuple[FileSet, ...]]
    ) -> None:
        """Clear `has_hint` for a file extension that the series lacks, which no interrupted save has."""
        hinted_by_series = defaultdict(list)
        for _, claims in iter_cooperatively(doubtful):
            for claim in claims:
                if (
                    claim.has_hint
                    and not claim.is_identified
                    and claim.id not in self._known_ids
                    and claim.framework.hinted_by != ANY_FILE
                ):
                    hinted_by_series[claim.series_key].append(claim)
        if not hinted_by_series:
            return
        find_extensions = lru_cache(256)(_find_extensions)

        def get_extensions(claim: Claim) -> set[str]:
            return {
                extension
                for accumulator in claim.paths
                for file_set in accumulator.file_sets + nested_evidence.get(accumulator.path, ())
                for extension in find_extensions(file_set)
            }

        extensions_by_series: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for claim in iter_cooperatively(self._claims.values()):
            if claim.is_identified and claim.series_key in hinted_by_series:
                extensions_by_series[claim.series_key] |= get_extensions(claim)
        for series_key, extensions in iter_cooperatively(extensions_by_series.items()):
            for claim in hinted_by_series[series_key]:
                claim.has_hint = get_extensions(claim) <= extensions

    def _identify_from_context(self, doubtful: ClaimsByPath) -> None:
        """Identify interrupted and partially deleted saves, which may lack their identifying files."""
        for _, claims in doubtful:  # outermost first
            for claim in claims:
                if claim.has_marker and not claim.is_identified:
                    claim.is_identified = not self._is_inside_own_framework(claim)
        series_keys = {claim.series_key for claim in self._claims.values() if claim.is_identified}
        self._identify_exports([claim for _, claims in doubtful for claim in claims], series_keys)
        export_series_keys = {claim.series_key for claim in self._claims.values() if claim.is_export}
        for _, claims in iter_cooperatively(doubtful):
            for claim in sorted(claims, key=lambda claim: claim.role.rank):
                is_known = claim.id in self._known_ids
                if (
                    (claim.has_hint or is_known)
                    and claim.series_key in series_keys
                    and not any(
                        other.is_identified and other.role.rank <= claim.role.rank for other in claims
                    )
                ):
                    claim.is_identified = is_known or not (
                        self._is_inside_own_framework(claim) or any(map(_overrules_hints, claims))
                    )
            self._identify_known_checkpoint(claims, export_series_keys)

    def _identify_exports(self, claims: list[Claim], other_series_keys: Collection[tuple[str, str]]) -> None:
        """An export is a final model, and is kept, if it is alone or in a series of another format."""
        series_lengths = Counter(
            claim.series_key for claim in claims if claim.is_export or claim.id in self._known_ids
        )
        for claim in claims:
            if claim.is_export:
                is_alone = series_lengths[claim.series_key] == 1 and claim.id not in self._known_ids
                claim.is_identified = True
                claim.is_ambiguous |= is_alone or claim.series_key in other_series_keys

    def _identify_known_checkpoint(
        self, claims: tuple[Claim, ...], export_series_keys: Collection[tuple[str, str]]
    ) -> None:
        """A planned checkpoint is one even if nothing of its series is left. Pick its likeliest framework."""
        selected = [claim for claim in claims if claim.role.is_selected]
        known = [claim for claim in selected if claim.id in self._known_ids]
        if known and not any(claim.is_identified for claim in selected):
            likeliest = min(
                known,
                key=lambda claim: (
                    claim.series_key not in export_series_keys,
                    claim.framework.suggest_only,
                    not claim.has_hint,
                ),
            )
            likeliest.is_identified = True

    def _is_inside_own_framework(self, claim: Claim) -> bool:
        prefix = claim.task_prefix
        while match := claim.matcher.find_enclosing_match(prefix):
            outer = self._claims.get((match.id, claim.matcher))
            if outer and outer.is_identified:
                return True
            prefix = get_parent_prefix(match.path)
        return False


def _overrules_hints(claim: Claim) -> bool:
    """Accelerate's complete `checkpoint-9/` is no interrupted save of a Trainer in the same directory."""
    return claim.is_identified and is_built_in(claim.framework) and not claim.framework.suggest_only


def _find_extensions(file_set: FileSet) -> frozenset[str]:
    return frozenset(match[1] for match in map(_EXTENSION.search, file_set.names) if match)


def _has_identifying_group(matcher: LayoutMatcher, position: int, file_sets: tuple[FileSet, ...]) -> bool:
    """The files of a group may be in different subdirectories or pages, and so in different file sets."""
    if not matcher.framework.identified_by_all:
        return False
    relevant = (file_set for file_set in file_sets if position in file_set.partly_identifies)
    return matcher.has_identifying_group([name for file_set in relevant for name in file_set.names])


def _rejects_hints(matcher: LayoutMatcher, file_sets: tuple[FileSet, ...]) -> bool:
    return matcher.rejects_hints(name for file_set in file_sets for name in file_set.names)


def _iter_relative_names(inner: PathAccumulator, outer_path: str) -> Iterator[bytes]:
    name_prefix = inner.name_base[len(outer_path) :]
    for file_set in inner.file_sets:
        yield msgspec.msgpack.encode([name_prefix + name for name in file_set.names])
