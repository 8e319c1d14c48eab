"""Resolves the names in a native manifest to keys, for scans, restore holds and undo alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from asyncret.layouts.native import get_unicode_variants, resolve_inexact_names
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True, kw_only=True)
class ManifestReferences:
    """The keys that a manifest's names refer to, each prefixed with the native root."""

    keys: Sequence[str]  # every key that any name may refer to
    inexact_names: Collection[str] = ()  # the names that are not spelled as a key from the root
    # The value of `candidates` if any name is ambiguous. Otherwise empty, which saves a tuple per name.
    ambiguous_references: Sequence[tuple[str, ...]] = ()

    @property
    def candidates(self) -> Sequence[tuple[str, ...]]:
        """For each name, the keys that it may refer to, starting with the literal one."""
        return self.ambiguous_references or [(key,) for key in self.keys]


def resolve_manifest_references(manifest_key: str, root: str, names: Sequence[str]) -> ManifestReferences:
    """Resolve the `names` in the manifest at `manifest_key`, whose native root is `root`.

    An inexact name, such as a URL, may refer to any of its path suffixes, relative to the root, to the
    manifest's corpus or to that corpus's `native_resume/`. Any name may be stored in another Unicode form.
    """
    suffixes_by_name = resolve_inexact_names(names)
    if not suffixes_by_name and not get_unicode_variants(names):
        return ManifestReferences(keys=[root + name for name in names] if root else names)

    corpus = manifest_key[len(root) :].partition("/")[0]
    base_prefixes = "", f"{corpus}/", f"{corpus}/native_resume/"
    references = []
    for name in names:
        paths = [name]
        paths += (prefix + suffix for suffix in suffixes_by_name.get(name, ()) for prefix in base_prefixes)
        references.append(tuple(root + path for path in (*paths, *get_unicode_variants(paths))))
    return ManifestReferences(
        keys=[key for candidates in references for key in candidates],
        inexact_names=suffixes_by_name.keys(),
        ambiguous_references=references,
    )


async def list_named_objects(store: ObjectStore, keys: Collection[str]) -> list[ObjectInfo]:
    """List `keys`, which come from manifests, and the unreadable directories that may hide them."""
    if store.capabilities.file_system:  # it refuses a name that no file can have, such as a URL
        keys = [key for key in keys if "\0" not in key and {"", ".", ".."}.isdisjoint(key.split("/"))]
    return await store.scan_sorted(keys, allow_unreadable=True)
