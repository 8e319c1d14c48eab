"""The hold and commit operations: from a user's keys and durations to the coordination layer."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal, TypeVar

from asyncret.coordination.commit import commit_checkpoint
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.hold_records import Hold, HoldLabel
from asyncret.coordination.lease import Lease
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.keys import INVALID_TEXT_PATTERN, get_parent_prefix
from asyncret.core.model import Checkpoint
from asyncret.core.quantities import Duration, parse_duration_argument
from asyncret.layouts.search import match_children
from asyncret.operations.context import TargetContext
from asyncret.operations.user_keys import resolve_key

DEFAULT_RESTORE_TTL = "24h"
MAX_LABEL_LENGTH = 1000
GrantT = TypeVar("GrantT")


def parse_hold_label(reason: str | None, owner: str | None) -> HoldLabel:
    """Raises `InvalidInput` unless each argument is None or text of at most `MAX_LABEL_LENGTH` characters."""
    for name, text in ("reason", reason), ("owner", owner):
        if text is not None and (not isinstance(text, str) or INVALID_TEXT_PATTERN.search(text)):
            raise InvalidInput(f"{name}: {text!r} is not UTF-8 text")
        if text and len(text) > MAX_LABEL_LENGTH:
            raise InvalidInput(f"{name}: has {len(text):,} characters, and the limit is {MAX_LABEL_LENGTH:,}")
    return HoldLabel((reason or "").strip(), (owner or "").strip())


@asynccontextmanager
async def lease_keys(
    context: TargetContext, keys: Collection[str], *, ttl: Duration, wait: float, label: HoldLabel
) -> AsyncIterator[Lease]:
    """Hold `keys` for the block, and confirm at its end that the lease never lapsed."""
    manager = HoldManager(context.bucket_target)
    ttl_seconds = parse_duration_argument("ttl", ttl)
    async with AsyncExitStack() as stack:
        lease = await _grant_on_keys(
            context,
            keys,
            lambda held_keys: stack.enter_async_context(
                manager.acquire_lease(held_keys, "restore", ttl_seconds, wait=wait, label=label)
            ),
        )
        yield lease
        await lease.confirm()


async def add_hold(
    context: TargetContext,
    keys: Collection[str],
    *,
    kind: Literal["restore", "evidence"],
    ttl: Duration | None,
    wait: float,
    label: HoldLabel,
) -> Hold:
    if kind not in ("restore", "evidence"):
        raise InvalidInput(f"kind: {kind!r} is not restore or evidence")
    if kind == "restore" and ttl is None:
        ttl = DEFAULT_RESTORE_TTL
    ttl_seconds = None if ttl is None else parse_duration_argument("ttl", ttl)
    manager = HoldManager(context.bucket_target)
    return await _grant_on_keys(
        context,
        keys,
        lambda held_keys: manager.add_hold(held_keys, kind, ttl_seconds, wait=wait, label=label),
    )


async def commit_objects(
    context: TargetContext,
    task_id: str,
    objects: Mapping[str, bytes | None] | Iterable[str],
    *,
    corpus: str,
    sequence: int | None,
    metrics: Mapping[str, float] | None,
    ttl: Duration,
    wait: float,
) -> Checkpoint:
    if isinstance(objects, str):
        raise InvalidInput("objects: give a list of keys, or a mapping from keys to bytes")
    bodies = objects if isinstance(objects, Mapping) else dict.fromkeys(objects)
    return await commit_checkpoint(
        context.bucket_target,
        task_id,
        {resolve_key(context, key): body for key, body in bodies.items()},
        corpus=corpus,
        sequence=sequence,
        fields={"metrics": dict(metrics)} if metrics else {},
        ttl=parse_duration_argument("ttl", ttl),
        wait=wait,
    )


async def _grant_on_keys(
    context: TargetContext, keys: Collection[str], grant: Callable[[list[str]], Awaitable[GrantT]]
) -> GrantT:
    """Call `grant` with the resolved keys and, if one is absent, again with the files that it is a stem of.

    `latest` prints such a stem for TensorFlow, whose `ckpt-1` is `ckpt-1.index` and its shards.
    """
    if not keys:
        raise InvalidInput("a hold needs at least one key")
    held_keys = [resolve_key(context, key) for key in keys]
    try:
        return await grant(held_keys)
    except RetentionRefused as refusal:
        if refusal.reason is not RefusalReason.ABSENT:
            raise
        part_keys = [path for key in held_keys for path in await _expand_stem(context.bucket_target, key)]
        if part_keys == held_keys:
            raise
    return await grant(part_keys)


async def _expand_stem(target: Target, key: str) -> list[str]:
    """Return the files and directories of the checkpoint whose id is `key`, or else `key` itself."""
    # A prefix such as `runs` may have millions of keys below it, so list only its siblings.
    entries, prefixes = await target.store.list_children(get_parent_prefix(key))
    paths = {
        match.path
        for framework in target.frameworks
        for match in match_children(framework, prefixes, (entry.key for entry in entries))
        if match.id == key
    }
    return sorted(paths) or [key]
