"""Partitions a target into shards, from a few pages of delimited listings.

A poor boundary costs balance and never objects, because each wave still evaluates its whole task.
"""

from itertools import pairwise
from typing import NamedTuple

from asyncret.coordination.target import Target
from asyncret.core.keys import CONTROL_PREFIX, get_parent_prefix
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.native import MANIFESTS_SEGMENT
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import is_scope_key
from asyncret.layouts.search import contains_checkpoint, match_children
from asyncret.sources.shard.key_range import Shard
from asyncret_backends.pages import ListRequest
from asyncret_backends.scan.bounds import sanitize_start_after
from asyncret_backends.scan.interpolation import KeyInterpolator
from asyncret_backends.tasks import map_concurrently

BOUNDARIES_PER_SHARD = 8  # the candidates to choose from, so that shards have similar sizes
MAX_LISTED_PREFIXES = 200
BISECTION_STEPS = 12


class _PrefixExpansion(NamedTuple):
    """The candidate boundaries directly under one prefix, and the prefixes in which there may be more."""

    boundaries: list[str]
    child_prefixes: list[str]


async def partition_target(target: Target, rules: Rules, shard_count: int) -> list[Shard]:
    """Return about `shard_count` shards. The manifest shard, if the rules need one, is the first."""
    finder = _BoundaryFinder(target, rules, shard_count * BOUNDARIES_PER_SHARD)
    candidates = await finder.find_candidates()
    boundaries = []
    if candidates:
        boundaries = sorted(
            {candidates[len(candidates) * index // shard_count] for index in range(1, shard_count)}
        )
    shards = [Shard(after or "", upto) for after, upto in pairwise([None, *boundaries, None])]
    return [Shard(has_manifests=True), *shards] if rules.native_roots else shards


class _BoundaryFinder:
    """Searches a target breadth first for about `candidate_count` keys at which it may be split."""

    def __init__(self, target: Target, rules: Rules, candidate_count: int) -> None:
        self._target = target
        self._range_listing = target.bucket.require_range_listing()
        self._rules = rules
        self._candidate_count = candidate_count

    async def find_candidates(self) -> list[str]:
        """Return the candidates in key order: none, if the store cannot list a key range."""
        candidates: list[str] = []
        prefixes = [""]
        listed_count = 0
        while self._range_listing.uses_ranges and prefixes and len(candidates) < self._candidate_count:
            listed_count += len(prefixes)
            if listed_count > MAX_LISTED_PREFIXES:
                break
            expansions = await map_concurrently(self._expand_prefix, prefixes)
            candidates += (boundary for expansion in expansions for boundary in expansion.boundaries)
            prefixes = [prefix for expansion in expansions for prefix in expansion.child_prefixes]
        # Nothing precedes the first name, so a boundary there would make an empty shard.
        return sorted(set(candidates))[1:] if self._range_listing.uses_ranges else []

    async def _expand_prefix(self, prefix: str) -> _PrefixExpansion:
        target_prefix = self._target.prefix
        page = await self._range_listing.fetch_object_page(
            ListRequest(target_prefix + prefix, is_delimited=True)
        )
        children = sorted(path[len(target_prefix) :] for path in (*page.prefixes, *page.keys))
        children = [path for path in children if path not in (prefix, prefix + CONTROL_PREFIX)]
        # No boundary may be inside a task, nor inside a checkpoint, whose parts could pass for checkpoints.
        if (
            not children
            or await self._includes_checkpoint(children)
            or await self._includes_checkpoint([prefix])
        ):
            return _PrefixExpansion([], [])
        boundaries = [path.removesuffix("/") for path in children]
        if page.token and len(children) > 1:
            return _PrefixExpansion(await self._estimate_boundaries(prefix, boundaries), [])
        if is_scope_key(prefix):
            return _PrefixExpansion(boundaries, [])
        manifests_prefix = f"{prefix}{MANIFESTS_SEGMENT}/"
        return _PrefixExpansion(
            boundaries, [path for path in children if path.endswith("/") and path != manifests_prefix]
        )

    async def _includes_checkpoint(self, paths: list[str]) -> bool:
        """Return whether a sample of the sibling `paths` has a checkpoint."""
        prefixes = [path for path in paths if path.endswith("/")]
        keys = [path for path in paths if not path.endswith("/")]
        for framework in self._rules.frameworks:
            matches = match_children(framework, prefixes, keys)
            if not matches:
                continue
            if get_matcher(framework).is_excluded(get_parent_prefix(matches[0].id)):
                return True  # these are kept, but each is still reported as one checkpoint
            sample = dict.fromkeys(matches[index] for index in (0, len(matches) // 2, -1))
            if await contains_checkpoint(self._target.store, framework, sample):
                return True
        return False

    async def _estimate_boundaries(self, prefix: str, first_paths: list[str]) -> list[str]:
        """For a prefix with too many children to list: bisect for the last, and interpolate up to it."""
        target_prefix = self._target.prefix
        interpolator = KeyInterpolator(first_paths, fixed_length=len(prefix))
        start = interpolator.to_number(first_paths[0])
        low = start
        high = interpolator.to_number(None)
        for _ in range(BISECTION_STEPS):
            middle = (low + high) // 2
            after = sanitize_start_after(target_prefix + interpolator.to_key(middle))
            page = await self._range_listing.fetch_object_page(
                ListRequest(target_prefix + prefix, after, limit=2)
            )
            if page.keys:
                low = middle
            else:
                high = middle
        count = self._candidate_count
        return [interpolator.to_key(start + (high - start) * index // count) for index in range(count)]
