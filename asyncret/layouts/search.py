"""Finds checkpoints and manifests near one key or prefix, without listing the whole target."""

from collections.abc import Iterable
from operator import attrgetter

from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes
from asyncret.layouts.assembler import Assembler
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import Framework
from asyncret.layouts.matcher import LayoutMatcher, NameMatch, get_matcher
from asyncret.layouts.native import MANIFEST_KEY_PATTERN, MANIFESTS_SEGMENT
from asyncret.layouts.recognition import CheckpointRecognizer
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

MAX_SAMPLED_KEYS = 1000
MAX_SAMPLED_MANIFEST_KEYS = 100
MAX_SAMPLED_NEIGHBORS = 4


async def find_manifest_key(store: ObjectStore, root: str, corpus: str) -> str | None:
    """Return the key of one native manifest of `corpus` under `root`, if a sample of keys has any."""
    entries = await store.list_prefix(f"{root}{corpus}/{MANIFESTS_SEGMENT}/", limit=MAX_SAMPLED_MANIFEST_KEYS)
    return next(
        (entry.key for entry in entries if MANIFEST_KEY_PATTERN.fullmatch(entry.key, len(root))), None
    )


async def find_enclosing_checkpoint(
    store: ObjectStore, framework: Framework, key: str
) -> AssembledCheckpoint | None:
    """Return the checkpoint of `framework` that `key` is, or is a part of."""
    matcher = get_matcher(framework)
    for match in matcher.iter_enclosing_matches(key):
        names = await _sample_names(store, matcher, match)
        has_hint = (matcher.has_hint(names) or matcher.has_group_member(names)) and not matcher.rejects_hints(
            names
        )
        if matcher.identifies_checkpoint(match.name, names, match.container) or (
            has_hint and await _has_checkpoint_in_series(store, framework, match)
        ):
            rule = Rule("**", framework)
            assembler = Assembler(Rules([rule]), known_ids={match.id})
            assembler.add_entries(rule, await store.scan_sorted([match.id]))
            checkpoints = assembler.finish().checkpoints
            return next((checkpoint for checkpoint in checkpoints if checkpoint.id == match.id), None)
    return None


async def find_recognized_ancestors(store: ObjectStore, rules: Rules, key: str) -> list[str]:
    """Return the ancestor prefixes of `key` that a `files` rule keeps whole as checkpoints.

    They include directories that no layout claims, such as `best/` or an ambiguous checkpoint.
    """
    prefixes = []
    for prefix in filter(None, iter_ancestor_prefixes(key)):
        entries_by_key = {entry.key: entry for entry in await _sample_entries(store, prefix)}
        recognizer = CheckpointRecognizer(rules)
        recognizer.add_page(sorted(entries_by_key.values(), key=attrgetter("key")))
        if prefix.removesuffix("/") in recognizer.finish(claimed_ids=()).paths:
            prefixes.append(prefix)
    return prefixes


def match_children(
    framework: Framework, prefixes: Iterable[str], keys: Iterable[str] = ()
) -> list[NameMatch]:
    """Return those of the directories at `prefixes` and the files at `keys` that have a checkpoint's name."""
    matcher = get_matcher(framework)
    matches = [matcher.match_path(prefix[:-1], is_directory=True) for prefix in prefixes]
    matches += (matcher.match_path(key, is_directory=False) for key in keys)
    return [match for match in matches if match]


async def contains_checkpoint(store: ObjectStore, framework: Framework, matches: Iterable[NameMatch]) -> bool:
    """Return whether any of `matches` has a file that identifies a checkpoint. Each costs a listing."""
    matcher = get_matcher(framework)
    for match in matches:
        names = await _sample_names(store, matcher, match)
        if matcher.identifies_checkpoint(match.name, names, match.container):
            return True
    return False


async def _sample_names(store: ObjectStore, matcher: LayoutMatcher, match: NameMatch) -> list[str]:
    if matcher.is_excluded(get_parent_prefix(match.id)):
        return []
    names = [entry.key[len(match.id) :] for entry in await _sample_entries(store, match.id)]
    if match.container and not matcher.has_identifying_file(names, match.container):
        return []
    return names


async def _sample_entries(store: ObjectStore, prefix: str) -> list[ObjectInfo]:
    """List only a sample, since the directory of a whole run or team can have a checkpoint's name too."""
    entries = await store.list_prefix(prefix, limit=MAX_SAMPLED_KEYS)
    if len(entries) >= MAX_SAMPLED_KEYS:
        entries += (await store.list_children(prefix)).entries
    return entries


async def _has_checkpoint_in_series(store: ObjectStore, framework: Framework, match: NameMatch) -> bool:
    """Return whether one of the nearest other steps in the series of `match` is a checkpoint."""
    entries, prefixes = await store.list_children(get_parent_prefix(match.id))
    series = {
        sibling.id: sibling
        for sibling in match_children(framework, prefixes, (entry.key for entry in entries))
        if sibling.series == match.series and sibling.id != match.id
    }
    neighbors = sorted(series.values(), key=lambda sibling: abs(sibling.step - match.step))
    return await contains_checkpoint(store, framework, neighbors[:MAX_SAMPLED_NEIGHBORS])
