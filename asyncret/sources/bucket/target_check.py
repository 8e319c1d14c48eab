"""Refuses a target whose listing would omit the manifests or the checkpoint that its objects belong to."""

from contextlib import suppress

from asyncret.coordination.target import Target
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.native import SECOND_LEVEL_SEGMENTS, read_manifest
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import SCOPES_SEGMENT, is_scope_key
from asyncret.layouts.search import find_enclosing_checkpoint, find_manifest_key
from asyncret_backends.errors import AccessDenied
from asyncret_backends.store import ObjectStore


async def refuse_nested_target(target: Target, rules: Rules) -> None:
    """Raise `RetentionRefused` if `target` is inside a native root or, under a `files` rule, a checkpoint."""
    _refuse_inside_scopes(target)
    await _refuse_inside_native_root(target, rules)
    if target.prefix and any(rule.spares_checkpoints for rule in rules.rules):
        with suppress(AccessDenied):
            await _refuse_inside_checkpoint(target)


def _refuse_inside_scopes(target: Target) -> None:
    if is_scope_key(target.prefix):
        corpus_prefix = target.prefix[: f"/{target.prefix}".index(f"/{SCOPES_SEGMENT}/")]
        raise RetentionRefused(
            RefusalReason.INSIDE_NATIVE_ROOT,
            f"{target.url} is among histories and named items, which have their own policies. "
            f"Use the layout's root as the target: {target.bucket.url}{get_parent_prefix(corpus_prefix)}",
        )


async def _refuse_inside_native_root(target: Target, rules: Rules) -> None:
    if (root := await _find_enclosing_native_root(target, rules)) is not None:
        raise RetentionRefused(
            RefusalReason.INSIDE_NATIVE_ROOT,
            f"{target.url} is inside a native layout, whose manifests may name its objects. "
            f"Use its root as the target: {target.bucket.url}{root}",
        )


async def _find_enclosing_native_root(target: Target, rules: Rules) -> str | None:
    """Test each segment of the target's prefix as the corpus of a native root."""
    segments = target.prefix.split("/")[:-1]
    for index, segment in enumerate(segments):
        is_last = index == len(segments) - 1
        root = "".join(f"{ancestor}/" for ancestor in segments[:index])
        if segment in rules.corpora or (not is_last and segments[index + 1] in SECOND_LEVEL_SEGMENTS):
            for corpus in sorted({segment, *rules.corpora}):
                if await _find_visible_manifest(target, root, corpus):
                    return root
        elif is_last:
            # Any project can have a directory named `manifests`, so without other evidence one is parsed.
            key = await _find_visible_manifest(target, root, segment)
            if key and await _is_valid_manifest(target.bucket, key):
                return root
    return None


async def _find_visible_manifest(target: Target, root: str, corpus: str) -> str | None:
    try:
        return await find_manifest_key(target.bucket, root, corpus)
    except AccessDenied:
        return None


async def _is_valid_manifest(store: ObjectStore, key: str) -> bool:
    try:
        return await read_manifest(store, key) is not None
    except RetentionRefused:
        return False


async def _refuse_inside_checkpoint(target: Target) -> None:
    """A checkpoint is recognized by its directory's name, which no key relative to this target has."""
    for framework in AUTO.members:
        checkpoint = await find_enclosing_checkpoint(target.bucket, framework, target.prefix[:-1])
        if checkpoint and target.prefix.startswith(checkpoint.id):
            raise RetentionRefused(
                RefusalReason.INSIDE_CHECKPOINT,
                f"{target.url} is a checkpoint or a part of one, which the files layout leaves alone. Use "
                f"--layout {framework.name} on {target.bucket.url}{checkpoint.task_prefix}, or "
                "include_checkpoints to expire its files by age",
            )
