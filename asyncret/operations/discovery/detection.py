"""Detects the parts of a target that `auto` does not collect, so that rules can be derived from them."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from asyncret.coordination.state_flags import NATIVE_ROOT_FLAG, has_flag
from asyncret.coordination.target import Target
from asyncret.core.errors import RetentionRefused
from asyncret.core.keys import iter_ancestor_prefixes
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.native import read_manifest
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rule import UNMATCHED_NAME
from asyncret.layouts.rules import Rules
from asyncret.layouts.search import find_manifest_key
from asyncret.operations.discovery.task_scan import DiscoveredTask
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

MAX_SUGGESTED_RULES = 10


@dataclass(frozen=True, kw_only=True)
class Region:
    """A prefix whose tasks all have one layout, except those in a nested region."""

    prefix: str
    layout: str
    tasks: Sequence[DiscoveredTask]
    corpus: str | None = None  # of a native region

    @property
    def has_suggested_layout(self) -> bool:
        return self.layout != AUTO.name and any(task.is_suggested for task in self.tasks)


async def detect_regions(store: ObjectStore, tasks: Sequence[DiscoveredTask]) -> list[Region]:
    """Return the native regions, then the largest of those whose layout `auto` only suggests."""
    native_regions = await _find_native_regions(store, [task for task in tasks if task.layout == NATIVE.name])
    native_prefixes = tuple(region.prefix for region in native_regions)
    framework_tasks = [
        task for task in tasks if task.layout != NATIVE.name and not task.prefix.startswith(native_prefixes)
    ]
    suggested = [region for region in _find_framework_regions(framework_tasks) if region.has_suggested_layout]
    largest = heapq.nlargest(
        MAX_SUGGESTED_RULES, suggested, key=lambda region: sum(task.size for task in region.tasks)
    )
    return native_regions + [region for region in suggested if region in largest]


async def add_native_root_rules(target: Target, rules: Rules) -> Rules:
    """If the target itself is a native root, insert a native rule for each corpus that `auto` would read.

    That `auto` rule must match `**`, and either be the first rule or have its own policy.
    """
    for index, rule in enumerate(rules.rules):
        is_catch_all = rule.match == "**" and rule.layout.name == AUTO.name
        if is_catch_all and (index == 0 or rule.own_corpus):
            break
    else:
        return rules
    if not await _is_native_root(target):
        return rules
    native_rules = [
        # Derived from the `auto` rule, so that they retain whatever it does.
        replace(rule, match=f"{corpus}/**", layout=NATIVE, is_detected=True)
        for corpus in BUILT_IN_CORPORA
        if (index == 0 or rules.get_rule(f"{corpus}/{UNMATCHED_NAME}") is rule)
        and await target.store.list_prefix(f"{corpus}/", limit=1)
    ]
    return Rules([*rules.rules[:index], *native_rules, *rules.rules[index:]])


async def _is_native_root(target: Target) -> bool:
    for corpus in BUILT_IN_CORPORA:
        if await find_manifest_key(target.store, "", corpus):
            return True
    # A run that was killed may have deleted every manifest, but not yet the objects that they named.
    control = (await target.find_control_directory()).control
    if control is None:
        return False
    return await has_flag(control, NATIVE_ROOT_FLAG, control.relativize_key(target.prefix))


async def _find_native_regions(store: ObjectStore, tasks: Sequence[DiscoveredTask]) -> list[Region]:
    tasks_by_corpus = defaultdict(list)
    for task in tasks:
        tasks_by_corpus[task.native_root, task.corpus].append(task)

    async def verify_region(root_and_corpus: tuple[str, str]) -> Region | None:
        """Parse one manifest, since any project can have a directory named `manifests`."""
        root, corpus = root_and_corpus
        corpus_tasks = tasks_by_corpus[root_and_corpus]
        with suppress(RetentionRefused):
            if await read_manifest(store, corpus_tasks[0].example_id):
                return Region(
                    prefix=f"{root}{corpus}/", layout=NATIVE.name, tasks=corpus_tasks, corpus=corpus
                )
        return None

    return list(filter(None, await map_concurrently(verify_region, sorted(tasks_by_corpus))))


def _find_framework_regions(tasks: Sequence[DiscoveredTask]) -> list[Region]:
    """Assign each task to the outermost prefix that contains no other layout. Nested regions come first."""
    layouts_at = defaultdict(set)
    layouts_below = defaultdict(set)
    for task in tasks:
        layouts_at[task.prefix].add(task.layout)
        for prefix in (task.prefix, *iter_ancestor_prefixes(task.prefix)):
            layouts_below[prefix].add(task.layout)
    tasks_by_region = defaultdict(list)
    for task in tasks:
        ancestors = iter_ancestor_prefixes(task.prefix)
        prefixes = [task.prefix, *(prefix for prefix in ancestors if len(layouts_below[prefix]) == 1)]
        layout = task.layout if len(layouts_at[task.prefix]) == 1 else AUTO.name
        tasks_by_region[prefixes[-1], layout].append(task)
    regions = [
        Region(prefix=prefix, layout=layout, tasks=region_tasks)
        for (prefix, layout), region_tasks in tasks_by_region.items()
    ]
    return sorted(regions, key=lambda region: (region.prefix + "\U0010ffff", region.layout))
