"""The index of all the manifests in a target's native roots."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from asyncret.core.compact_keys import PackedKeys
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import BUILT_IN_CORPORA, Checkpoint, StoredObject
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.manifest_references import resolve_manifest_references
from asyncret.layouts.native import MANIFEST_KEY_PATTERN, MANIFESTS_SEGMENT, Manifest, read_manifest
from asyncret.layouts.rules import Rules
from asyncret_backends.errors import ObjectOffline
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


class IndexedManifest(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """One parsed manifest."""

    root: str
    entry: ObjectInfo
    stored: StoredObject
    checkpoint: Checkpoint
    ambiguous_references: Sequence[tuple[str, ...]]  # as in `ManifestReferences`
    warning: RunWarning | None


@dataclass(frozen=True)
class ManifestIndex:
    """The manifests by key. `generation` increases with each reload that finds a change."""

    by_key: Mapping[str, IndexedManifest] = field(default_factory=dict)
    generation: int = 0

    @cached_property
    def objects(self) -> dict[str, StoredObject]:
        return {key: manifest.stored for key, manifest in self.by_key.items()}

    @cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {key: manifest.checkpoint for key, manifest in self.by_key.items()}

    @cached_property
    def roots(self) -> set[str]:
        """The native roots that have a manifest."""
        return {manifest.root for manifest in self.by_key.values()}

    @property
    def warnings(self) -> list[RunWarning]:
        """The manifests' warnings, in key order."""
        by_key = {key: manifest.warning for key, manifest in self.by_key.items() if manifest.warning}
        return [by_key[key] for key in sorted(by_key)]


async def load_manifests(
    store: ObjectStore, rules: Rules, previous: ManifestIndex, *, skip_offline: bool = False
) -> ManifestIndex:
    """List all manifests, and read those that are not in `previous` or have changed.

    `skip_offline` leaves out those that are offline, for a caller that deletes nothing.

    Raises:
        RetentionRefused: the references of a manifest cannot be determined.
    """
    listed: dict[str, tuple[str, ObjectInfo]] = {}
    for root in rules.native_roots:
        listed.update((entry.key, (root, entry)) for entry in await _list_manifests(store, root))

    by_key = {}
    for key, (_, entry) in listed.items():
        known = previous.by_key.get(key)
        if known is not None and known.entry == entry:
            by_key[key] = known
    if len(by_key) == len(listed) == len(previous.by_key):
        return previous

    async def add_manifest(key: str) -> None:
        root, entry = listed[key]
        try:
            loaded = await read_manifest(store, key)
        except ObjectOffline as error:
            if skip_offline:
                return
            raise RetentionRefused(
                RefusalReason.UNREADABLE_MANIFEST,
                f"{error} The manifest may name any object, so nothing can be deleted until then",
            ) from None
        if loaded is None:
            return
        manifest, blob = loaded
        if blob.etag != entry.etag:  # overwritten since the listing, so it counts as written now
            entry = ObjectInfo(key, blob.etag, len(blob.body), store.now())
        by_key[key] = _index_manifest(manifest, entry, root, rules)

    await map_concurrently(add_manifest, [key for key in listed if key not in by_key])
    return ManifestIndex(by_key, previous.generation + 1)


async def _list_manifests(store: ObjectStore, root: str) -> list[ObjectInfo]:
    root_entries, corpus_prefixes = await store.list_children(root)
    entries = []
    if corpus_prefixes:
        prefixes = [corpus_prefix + MANIFESTS_SEGMENT for corpus_prefix in corpus_prefixes]
        entries = await store.scan_sorted(prefixes, allow_unreadable=True)
    if store.has_links:
        _refuse_linked_manifests(store, root, [*root_entries, *entries])
    return [entry for entry in entries if MANIFEST_KEY_PATTERN.fullmatch(entry.key, len(root))]


def _refuse_linked_manifests(store: ObjectStore, root: str, entries: Iterable[ObjectInfo]) -> None:
    for entry in entries:
        if not entry.link:
            continue
        corpus, *segments = entry.key[len(root) :].split("/")
        may_hide_manifests = segments[0] == MANIFESTS_SEGMENT if segments else corpus in BUILT_IN_CORPORA
        if may_hide_manifests:
            raise RetentionRefused(
                RefusalReason.UNREADABLE_MANIFEST,
                f"{store.url}{entry.key} is a symbolic link, which is never followed, so the manifests "
                "behind it cannot be listed. Replace the link with the files",
            )


def _index_manifest(manifest: Manifest, entry: ObjectInfo, root: str, rules: Rules) -> IndexedManifest:
    key = entry.key
    references = resolve_manifest_references(key, root, manifest.objects)
    for name in references.inexact_names:
        if name.endswith("/"):
            raise RetentionRefused(
                RefusalReason.UNREADABLE_MANIFEST,
                f"the manifest {key} names the directory {name!r}; name each object in it instead",
            )
    warning = None
    if references.inexact_names:
        warning = RunWarning(
            WarningCode.INEXACT_MANIFEST_NAME, key=key, name=next(iter(references.inexact_names))
        )

    metrics = manifest.metrics if isinstance(manifest.metrics, dict) else {}
    checkpoint = Checkpoint(
        checkpoint_id=key,
        task_id=get_parent_prefix(key).removesuffix("/"),
        sequence=manifest.sequence,
        complete=manifest.complete,
        objects=PackedKeys.pack(references.keys),
        metrics={name: value for name, value in metrics.items() if type(value) in (int, float)},
        series=manifest.task_id,
    )
    return IndexedManifest(
        root=root,
        entry=entry,
        stored=rules.get_rule(key).build_stored_object(entry),
        checkpoint=checkpoint,
        ambiguous_references=references.ambiguous_references,
        warning=warning,
    )
