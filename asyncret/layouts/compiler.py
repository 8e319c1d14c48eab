"""Compiles a `[[layouts]]` table to a `Framework`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from asyncret.layouts.completeness import Condition, is_any_condition_met, is_file_checkpoint
from asyncret.layouts.declaration import ConditionSpec, LayoutSpec, Pattern, StateFileSpec, TaskFileSpec
from asyncret.layouts.framework import (
    ANY_FILE,
    DeclaredFramework,
    Members,
    Metrics,
    NameRule,
    StateFile,
    StripRule,
)
from asyncret.layouts.name_metrics import find_metrics, mask_metric_values, parse_metrics_in_name
from asyncret.layouts.parsers import get_parser
from asyncret.layouts.parsers.common import parse_metrics, parse_step_or_tag
from asyncret.layouts.templates import (
    NAME_PLACEHOLDER,
    extract_metrics,
    find_required_substring,
    translate_file_glob,
    translate_name_template,
)

_NON_DIGIT = re.compile("[^0-9]")
_NAMED_GROUP = re.compile(r"(?<!\\)\(\?P<\w+>")


def compile_layout(declared_spec: LayoutSpec) -> DeclaredFramework:
    spec = declared_spec.resolve_extends()
    name_rules = tuple(_iter_name_rules(spec))
    markers = _join_globs(spec.marker)
    own_files = [_compile_state_file(file) for file in spec.checkpoint_files]
    if spec.metrics:
        own_files.append(StateFile(spec.metrics, parse_metrics))
    if spec.kind == "any":  # the id of such a checkpoint has no trailing slash
        own_files = [file._replace(path=f"/{file.path}") for file in own_files]
    container_globs = [glob for globs in spec.containers.values() for glob in globs]
    task_files = [_compile_task_file(file) for file in spec.task_files]
    if spec.pointer:
        task_files.append(StateFile(spec.pointer, parse_step_or_tag, may_point_elsewhere=True))
    condition_globs = [
        glob
        for condition in spec.complete_when
        for glob in (*condition.if_has, *condition.has, *condition.lacks)
    ]
    return DeclaredFramework(
        name=spec.name,
        declaration=declared_spec.dump_declaration(),
        declared_name_rules=name_rules,
        pattern=name_rules[-1].pattern,
        step=_parse_step,
        series=_parse_masked_series if spec.metrics_in_name is True else _parse_series,
        as_folders=spec.kind != "file",
        as_files=spec.kind != "folder",
        not_inside=_join_templates(spec.not_inside),
        needs_step_word=spec.needs_step_word,
        step_words=_join_templates(spec.step_words),
        writes_bare_steps=spec.bare_steps,
        identified_by=_join_globs([*spec.identified_by, *container_globs]) or markers or ANY_FILE,
        containers={group: _join_globs(globs) or "" for group, globs in spec.containers.items()},
        # By default, a directory without the marker is an unfinished checkpoint beside one that has it.
        hinted_by=_join_globs(spec.hinted_by) or (None if spec.identified_by else ANY_FILE),
        identified_by_all=[
            [_translate(glob, translate_file_glob) for glob in globs] for globs in spec.identified_by_all
        ],
        nested_needs_step_name=spec.nested_needs_step_name,
        export_files=_join_globs(spec.export_files),
        export_marker=_join_globs(spec.export_marker),
        not_hinted_by=_join_globs(spec.not_hinted_by),
        suggest_only=spec.auto == "suggest",
        confirmed_by=_join_globs(spec.confirmed_by),
        markers=markers,
        parts_have_markers=spec.parts_have_markers,
        delete_first=_join_globs(spec.delete_first),
        unfinished=_join_globs(spec.unfinished),
        temporary=_join_templates([str(name).replace(NAME_PLACEHOLDER, "*") for name in spec.staging]),
        shards=_join_globs(spec.shards),
        optimizer=_join_globs(spec.optimizer),
        strip=StripRule(**{name: _join_globs(globs) for name, globs in spec.strip}) if spec.strip else None,
        commit_record=_compile_state_file(spec.commit_record) if spec.commit_record else None,
        is_complete=_compile_completeness(spec),
        completeness_files=_join_globs([*condition_globs, *spec.shards]),
        alias=_join_templates(spec.alias),
        kept={translate_name_template(name): reason for name, reason in spec.keep.items()},
        metrics_in_name=_compile_name_metrics(spec),
        links_series=spec.link_series,
        own_files=own_files,
        task_files=task_files,
        needs_task_file=spec.needs_task_file,
        points_at_other_tasks=spec.points_at_other_tasks,
        verified=bool(spec.description.run_with),
    )


def _iter_name_rules(spec: LayoutSpec) -> Iterator[NameRule]:
    """Yield the staging names first, since a pattern with `{series}` could match them too."""
    part_group = f"(?P<part>{_join_templates(spec.parts)})" if spec.parts else ""
    part_substrings = [text for part in spec.parts for text in _find_substrings(part)]
    for staging in (*map(str, spec.staging), NAME_PLACEHOLDER):
        prefix, suffix = map(translate_name_template, staging.split(NAME_PLACEHOLDER))
        for index, pattern in enumerate(spec.pattern):
            substrings = _find_substrings(pattern)
            yield NameRule(
                pattern=f"{prefix}(?:{_translate(pattern, translate_name_template)}){suffix}{part_group}",
                series_label=f"{index}:" if index else "",
                substrings=part_substrings if part_substrings and not all(substrings) else substrings,
            )


def _compile_completeness(spec: LayoutSpec) -> Callable[[Members], bool | None] | None:
    if spec.complete_when:
        return partial(is_any_condition_met, [_compile_condition(spec, item) for item in spec.complete_when])
    if spec.kind != "folder" and not spec.marker:
        return is_file_checkpoint
    return None


def _compile_condition(spec: LayoutSpec, condition: ConditionSpec) -> Condition:
    shards_and_markers = (_join_globs(spec.shards) or "", _join_globs(spec.marker) or "")
    return Condition(
        if_has=_join_globs(condition.if_has),
        has=[_translate(glob, translate_file_glob) for glob in condition.has],
        lacks=_join_globs(condition.lacks),
        shards_and_markers=shards_and_markers if condition.shards_marked else None,
        is_tracked=condition.tracked,
        is_listed=condition.listed,
    )


def _compile_name_metrics(spec: LayoutSpec) -> Callable[[str], Metrics] | None:
    patterns = [
        translate_name_template(pattern)
        for pattern in spec.pattern
        if isinstance(pattern, str) and "{metric:" in pattern
    ]
    if not (patterns or spec.metrics_in_name):
        return None
    return partial(_parse_name_metrics, patterns, spec.metrics_in_name)


def _compile_state_file(spec: StateFileSpec) -> StateFile:
    return StateFile(spec.path, get_parser(spec.parser) if spec.parser else None, encoding=spec.encoding)


def _compile_task_file(spec: TaskFileSpec) -> StateFile:
    return _compile_state_file(spec)._replace(
        may_point_elsewhere=spec.may_point_elsewhere and spec.parser is not None,
        task_name=spec.task_name,
        has_only_metrics=spec.has_only_metrics or spec.parser is None,
        confirms_layout=spec.confirms_layout,
        fallback=spec.fallback,
    )


def _parse_step(match: re.Match[str]) -> int:
    """Ignore separators, so that a timestamp can be the step. An alias has none."""
    return int(_NON_DIGIT.sub("", match.groupdict().get("step") or "") or 0)


def _parse_series(match: re.Match[str]) -> str:
    return "".join(text or "" for group, text in match.groupdict().items() if group.startswith("series"))


def _parse_masked_series(match: re.Match[str]) -> str:
    return "".join(
        mask_metric_values(text, is_prefix=group == "series_prefix")
        for group, text in match.groupdict("").items()
        if group.startswith("series")
    )


def _parse_name_metrics(patterns: Sequence[str], metrics_in_name: bool | str, name: str) -> Metrics:
    if isinstance(metrics_in_name, str):
        metrics = find_metrics(metrics_in_name, name)
    else:
        metrics = parse_metrics_in_name(name) if metrics_in_name else {}
    for pattern in patterns:
        if match := re.fullmatch(pattern, name, re.DOTALL):
            return metrics | extract_metrics(match)
    return metrics


def _translate(pattern: Pattern, translate_text: Callable[[str], str]) -> str:
    return translate_text(pattern) if isinstance(pattern, str) else pattern.regex


def _find_substrings(pattern: Pattern) -> list[str]:
    """Every name that matches `pattern` contains one of the results."""
    if isinstance(pattern, str):
        return [find_required_substring(pattern)]
    return [pattern.contains] if isinstance(pattern.contains, str) else list(pattern.contains)


def _join_regexes(regexes: Iterable[str]) -> str | None:
    """Return None for no regex. Group names are removed, since alternatives can repeat them."""
    return "|".join(f"(?:{_NAMED_GROUP.sub('(?:', regex)})" for regex in regexes) or None


def _join_globs(globs: Iterable[Pattern]) -> str | None:
    return _join_regexes(_translate(glob, translate_file_glob) for glob in globs)


def _join_templates(templates: Iterable[Pattern]) -> str | None:
    return _join_regexes(_translate(template, translate_name_template) for template in templates)
