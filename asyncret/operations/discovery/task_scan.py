"""Finds a target's tasks in one listing, without reading a file or making a decision."""

from dataclasses import dataclass

from anyio.to_thread import run_sync

from asyncret.config.rule_builder import DEFAULT_CORPUS
from asyncret.core.keys import get_parent_prefix, is_control_key
from asyncret.layouts.assembler import Assembler
from asyncret.layouts.last_writes import LastWrites
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.metadata import find_suggested_ids
from asyncret.layouts.native import MANIFESTS_SEGMENT, iter_manifest_roots
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.task_files import get_task_id
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

AUTO_RULES = Rules([Rule("**", AUTO, DEFAULT_CORPUS)])


@dataclass(kw_only=True)
class DiscoveredTask:
    """The checkpoints of one layout under one prefix. A native task's size is that of its manifests."""

    prefix: str
    layout: str  # "auto" if two layouts claim the same keys, or none recognizes them
    corpus: str
    example_id: str  # of one of its checkpoints
    native_root: str = ""
    is_suggested: bool = False  # `auto` does not collect it until a rule names its layout
    checkpoint_count: int = 1
    size: int = 0
    last_write: float = 0.0  # at any depth below the prefix


async def discover_tasks(store: ObjectStore, rules: Rules) -> list[DiscoveredTask]:
    """List the whole store. Any key that is named like a native manifest counts as one, whatever its rule."""
    scanner = _TaskScanner(rules)
    await store.scan([""], scanner.add_page)
    return await run_sync(scanner.finish)


class _TaskScanner:
    def __init__(self, rules: Rules) -> None:
        self._assembler = Assembler(rules, finds_unknown_series=True)
        self._last_writes = LastWrites()
        self._task_file_names = tuple(rules.task_file_names)
        self._task_file_keys: set[str] = set()
        self._tasks: dict[tuple[str, str], DiscoveredTask] = {}  # by prefix and layout

    async def add_page(self, page: list[ObjectInfo]) -> None:
        page = [entry for entry in page if not is_control_key(entry.key)]
        self._last_writes.add_page(page)
        self._assembler.add_page(page)
        for entry in page:
            if f"/{MANIFESTS_SEGMENT}/" in entry.key:
                self._add_if_manifest(entry)
            if entry.key.endswith(self._task_file_names):
                self._task_file_keys.add(entry.key)

    def finish(self) -> list[DiscoveredTask]:
        assembly = self._assembler.finish()
        suggested_ids = find_suggested_ids(assembly.checkpoints, self._task_file_keys, ())
        for checkpoint in assembly.checkpoints:
            self._merge_task(
                DiscoveredTask(
                    prefix=checkpoint.task_prefix,
                    layout=checkpoint.framework.name,
                    corpus=checkpoint.rule.corpus,
                    example_id=checkpoint.id,
                    is_suggested=checkpoint.id in suggested_ids,
                    size=checkpoint.size,
                )
            )
        for claim in assembly.contested:
            self._merge_task(
                DiscoveredTask(prefix=claim.task_prefix, layout=AUTO.name, corpus="", example_id=claim.id)
            )
        # So that no rule that `init` suggests takes these keys from `auto`, which reads declared layouts.
        for series in (series for series in assembly.unknown_series if len(series.members) > 1):
            self._merge_task(
                DiscoveredTask(
                    prefix=series.task_prefix,
                    layout=AUTO.name,
                    corpus="",
                    example_id=series.members[0][0],
                    checkpoint_count=len(series.members),
                )
            )
        last_writes = self._last_writes.aggregate_by_task_id()
        for task in self._tasks.values():
            task.last_write = last_writes.get(get_task_id(task.prefix), 0.0)
        return [self._tasks[key] for key in sorted(self._tasks)]

    def _add_if_manifest(self, entry: ObjectInfo) -> None:
        root = next(iter_manifest_roots(entry.key), None)
        if root is None:
            return
        self._merge_task(
            DiscoveredTask(
                prefix=get_parent_prefix(entry.key),
                layout=NATIVE.name,
                corpus=entry.key[len(root) :].partition("/")[0],
                example_id=entry.key,
                native_root=root,
                size=entry.size,
            )
        )

    def _merge_task(self, task: DiscoveredTask) -> None:
        existing = self._tasks.setdefault((task.prefix, task.layout), task)
        if existing is not task:
            existing.checkpoint_count += task.checkpoint_count
            existing.size += task.size
