"""Tells checkpoints from other data with such names, like `evals/step_100/`, in a version listing."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from asyncret.layouts.matcher import LayoutMatcher, NameMatch
from asyncret.layouts.task_files import iter_task_files


class VersionEvidence:
    """The file names in a listing of versions, which includes both current and deleted checkpoints."""

    def __init__(self, sorted_keys: Sequence[str]) -> None:
        self._keys = sorted_keys
        self._identified_series: dict[tuple[LayoutMatcher, str], set[str]] = {}  # by matcher and task prefix

    def supports(self, matcher: LayoutMatcher, match: NameMatch) -> bool:
        """Whether files identify a checkpoint in the series of `match`, as `auto` requires to delete one.

        Any checkpoint of the series counts, since an earlier run may have purged the files of this one.
        """
        task = matcher, match.task_prefix
        if task not in self._identified_series:
            self._identified_series[task] = self._find_identified_series(*task)
        return match.series in self._identified_series[task]

    def _find_identified_series(self, matcher: LayoutMatcher, task_prefix: str) -> set[str]:
        names_by_checkpoint = defaultdict(list)
        for match, key in self._iter_checkpoint_keys(matcher, task_prefix):
            names_by_checkpoint[match.name, match.series, match.container].append(key.removeprefix(match.id))
        is_confirmed = not matcher.framework.suggest_only or any(
            file.confirms_layout and self._has_key(key)
            for key, file in iter_task_files(task_prefix, matcher.framework)
        )
        identified_series = set()
        for (checkpoint_name, series, container), names in names_by_checkpoint.items():
            is_confirmed = is_confirmed or any(matcher.classify_file(name).is_confirming for name in names)
            if series not in identified_series and (
                matcher.identifies_checkpoint(checkpoint_name, names, container)
                or (matcher.framework.parts_have_markers and matcher.has_marker(names))
            ):
                identified_series.add(series)
        return identified_series if is_confirmed else set()

    def _iter_checkpoint_keys(
        self, matcher: LayoutMatcher, task_prefix: str
    ) -> Iterator[tuple[NameMatch, str]]:
        """Yield the keys of each file or directory directly in `task_prefix` that has a checkpoint's name."""
        keys = self._keys
        index = bisect_left(keys, task_prefix)
        while index < len(keys) and keys[index].startswith(task_prefix):
            name, separator, _ = keys[index].removeprefix(task_prefix).partition("/")
            path = task_prefix + name
            end = bisect_left(keys, f"{path}0", index) if separator else index + 1  # "0" follows "/"
            if match := matcher.match_path(path, is_directory=bool(separator)):
                yield from ((match, key) for key in keys[index:end])
            index = end

    def _has_key(self, key: str) -> bool:
        index = bisect_left(self._keys, key)
        return index < len(self._keys) and self._keys[index] == key
