"""Warnings that say which layout, built in or declared, would collect keys that are kept as unknown."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.core.sanitize import quote_toml
from asyncret.layouts.assembler import Assembly
from asyncret.layouts.matcher import DIGITS
from asyncret.layouts.rules import Rules
from asyncret.layouts.unknown_series import (
    TENSOR_SUFFIXES,
    NamePattern,
    UnknownSeries,
    find_common_names,
    is_output_file,
)

MAX_SUGGESTIONS = 5
_RESERVED_CHARACTER = re.compile(r"[\\{}?*\[]|\A\s|\s\Z")
_MARKER_NAME = re.compile(
    r"[._]*(?:done|success|completed?|finished|commit(?:ted)?|ready|ok)(?:\.\w+)?", re.IGNORECASE
)


def iter_layout_suggestions(assembly: Assembly, rules: Rules) -> Iterator[RunWarning]:
    yield from _iter_other_layouts(assembly)
    series_by_pattern = defaultdict(list)
    for series in assembly.unknown_series:
        pattern = series.pattern
        is_expired_by_files_rule = not rules.get_rule(series.members[0][0]).layout.frameworks
        if not (is_expired_by_files_rule or _RESERVED_CHARACTER.search(f"{pattern.prefix}0{pattern.suffix}")):
            series_by_pattern[pattern].append(series)
    largest = sorted(series_by_pattern.items(), key=lambda item: -_sum_sizes(item[1]))[:MAX_SUGGESTIONS]
    for pattern, series_list in largest:
        yield _suggest_declaration(pattern, series_list)


def _iter_other_layouts(assembly: Assembly) -> Iterator[RunWarning]:
    """For each rule whose named layout matches no checkpoint, name the layouts that would."""
    matching_rules = {checkpoint.rule for checkpoint in assembly.checkpoints}
    alternatives = {
        (claim.rule.match, claim.rule.layout.name, claim.framework.name)
        for claim in assembly.other_layout_claims
        if claim.rule not in matching_rules
    }
    for glob, layout, other_layout in sorted(alternatives):
        yield RunWarning(
            WarningCode.OTHER_LAYOUT_MATCHES, pattern=glob, layout=layout, other_layout=other_layout
        )


def _suggest_declaration(pattern: NamePattern, series_list: Sequence[UnknownSeries]) -> RunWarning:
    count = sum(len(series.members) for series in series_list)
    size = _sum_sizes(series_list)
    words = re.findall(r"[^\W_]+", pattern.prefix) or ["numbered"]
    evidence_field, evidence_value = _choose_evidence(pattern, series_list)
    return RunWarning(
        WarningCode.UNKNOWN_SERIES,
        example=series_list[0].members[0][0].removesuffix("/"),
        reason=(
            f"the files look like {pattern.layout}, but the number is not known to be a step"
            if pattern.layout
            else "it may be one of a series of checkpoints, but no layout recognises it"
        ),
        count=count,
        size=size,
        expirable_count=count - len(series_list),
        expirable_size=size - sum(series.members[-1][1].size for series in series_list),
        toml_name=quote_toml("-".join([pattern.layout or "custom", *words])),
        toml_pattern=quote_toml(f"{pattern.prefix}{{step}}{pattern.suffix}"),
        evidence_field=evidence_field,
        toml_evidence=quote_toml(evidence_value),
    )


def _choose_evidence(pattern: NamePattern, series_list: Sequence[UnknownSeries]) -> tuple[str, str]:
    """Return the field and value that tell these checkpoints from other paths with such a name."""
    if pattern.layout:
        return "extends", pattern.layout
    if pattern.is_file:
        return "kind", "file"
    name_sets = [
        {name for name in totals.names if not (_RESERVED_CHARACTER.search(name) or name.endswith("/"))}
        for series in series_list
        for _, totals in series.members
    ]
    names = find_common_names(name_sets)
    if marker := next(filter(_MARKER_NAME.fullmatch, names), None):
        return "marker", marker
    # Under `auto` the declaration applies to the whole target, so it must not match samples or reports.
    globs = [
        *names,
        *find_common_names([set(map(_mask_numbers, name_set)) for name_set in name_sets]),
        *find_common_names([set(map(_mask_stem, name_set)) for name_set in name_sets]),
    ]
    if globs:
        return "identified_by", min(
            globs, key=lambda glob: (not glob.endswith(TENSOR_SUFFIXES), is_output_file(glob))
        )
    return "kind", "folder"


def _mask_numbers(name: str) -> str:
    stem, extension = posixpath.splitext(name)
    return DIGITS.sub("{number}", stem) + extension


def _mask_stem(name: str) -> str:
    extension = posixpath.splitext(name)[1]
    return f"**{extension}" if extension else name


def _sum_sizes(series_list: Sequence[UnknownSeries]) -> int:
    return sum(totals.size for series in series_list for _, totals in series.members)
