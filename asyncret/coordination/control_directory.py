"""Finding the control directory that governs a key. It is never configured, so that all processes agree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from asyncret.coordination.mounts import MountTable, read_mount_table
from asyncret.core.keys import CONTROL_PREFIX, iter_ancestor_prefixes
from asyncret_backends.errors import AccessDenied
from asyncret_backends.pages import ListRequest
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

IDENTITY_KEY = "control.json"
PROBES_PREFIX = "probes/"


@dataclass(frozen=True)
class ControlDirectory:
    """The `.asyncret/` directory that stores the holds, attempts and journals for the keys under `root`."""

    bucket: ObjectStore
    root: str
    # The visible control directories above it, nearest first. Their holds and runs apply to its keys too.
    outer: tuple["ControlDirectory", ...] = field(default=(), compare=False)

    @cached_property
    def files(self) -> PrefixedStore:
        """The control directory's own objects."""
        return PrefixedStore(self.bucket, self.root + CONTROL_PREFIX)

    @cached_property
    def governed_store(self) -> PrefixedStore:
        """The objects under `root`."""
        return PrefixedStore(self.bucket, self.root)

    def relativize_key(self, key: str) -> str:
        """Convert a key of `bucket` to a key relative to `root`. `root` itself becomes ""."""
        return key[len(self.root) :]


@dataclass(frozen=True)
class ControlLookup:
    """The result of a search for the nearest control directory at or above a prefix."""

    control: ControlDirectory | None
    denied_root: str | None  # a nearer prefix that cannot be listed, and so may have a control directory
    # A mount point with no control directory at or below it, whose real parents may have one.
    mount_point: str | None = None
    has_hidden_outer: bool = False  # a directory above `control` is denied, or is outside a bind mount


async def look_up_control_directory(bucket: ObjectStore, prefix: str) -> ControlLookup:
    """Find the nearest control directory at or above `prefix`."""
    return (await look_up_control_directories(bucket, [prefix], set()))[0]


async def look_up_control_directories(
    bucket: ObjectStore, prefixes: Iterable[str], known_roots: set[str]
) -> list[ControlLookup]:
    """Find the nearest control directory at or above each of `prefixes`.

    The roots that have one are added to `known_roots`, a cache that only makes later lookups faster.
    """
    mounts = await read_mount_table(bucket)
    chains = [[prefix, *iter_ancestor_prefixes(prefix)] for prefix in prefixes]
    roots = sorted({root for chain in chains for root in chain})
    presence = await _probe_roots(bucket, roots, known_roots)
    known_roots.update(root for root in roots if presence[root])
    return [await _resolve_chain(bucket, chain, presence, mounts, known_roots) for chain in chains]


async def has_no_control_directory(
    bucket: ObjectStore, roots: Sequence[str], *, shares_listing: bool
) -> bool:
    """Return whether none of `roots`, each of which contains the next, has a control directory.

    With `shares_listing`, the first key under a root rules out every control directory that would sort
    before it. The caller must have probed the server's listing order.
    """
    range_listing = bucket.capabilities.range_listing
    while shares_listing and len(roots) > 1 and range_listing and range_listing.uses_ranges:
        page = await range_listing.fetch_object_page(ListRequest(roots[0], limit=1))
        first_key = next(iter(page.keys), "")
        shares_listing = _sorts_after(first_key, roots[0] + CONTROL_PREFIX)
        roots = [root for root in roots if not _sorts_after(first_key, root + CONTROL_PREFIX)]
    return all(presence is False for presence in (await _probe_roots(bucket, roots, set())).values())


def _sorts_after(key: str, prefix: str) -> bool:
    return key > prefix and not key.startswith(prefix)


async def _probe_roots(
    bucket: ObjectStore, roots: Sequence[str], known_roots: set[str]
) -> dict[str, bool | None]:
    """Map each of `roots` to whether it has a control directory, or to None if access is denied."""
    results = await map_concurrently(partial(_probe_root, bucket, known_roots), roots)
    return dict(zip(roots, results, strict=True))


async def _probe_root(bucket: ObjectStore, known_roots: set[str], root: str) -> bool | None:
    try:
        # To list an arbitrary key of a control directory, MinIO reads the names of all its journals.
        if root in known_roots and await bucket.list_prefix(root + CONTROL_PREFIX + IDENTITY_KEY, limit=1):
            return True
        return bool(await bucket.list_prefix(root + CONTROL_PREFIX, limit=1))
    except AccessDenied:
        return None


async def _resolve_chain(
    bucket: ObjectStore,
    chain: Sequence[str],
    presence: Mapping[str, bool | None],
    mounts: MountTable,
    known_roots: set[str],
) -> ControlLookup:
    """Build the result for `chain`, which is a prefix followed by its ancestors, nearest first."""
    visible = [ControlDirectory(bucket, root) for root in chain if presence[root]]
    control = ControlDirectory(bucket, visible[0].root, outer=tuple(visible[1:])) if visible else None
    index = chain.index(control.root) if control else len(chain)
    denied_inner_roots = [root for root in chain[:index] if presence[root] is None]
    has_denied_outer = any(presence[root] is None for root in chain[index:])

    mount = mounts.find_mount(chain[0])
    is_subtree = mount is not None and mount.is_subtree
    mount_point = None
    if mount and not (control and control.root.startswith(mount.prefix)):
        # A whole file system is governed from above only if no other mount of it is.
        aliases = mounts.find_aliases(mount.prefix)
        if is_subtree or await _may_have_control_above(bucket, aliases, known_roots):
            mount_point = mount.prefix
    return ControlLookup(
        control=control,
        denied_root=denied_inner_roots[-1] if denied_inner_roots else None,
        mount_point=mount_point,
        has_hidden_outer=is_subtree or has_denied_outer,
    )


async def _may_have_control_above(
    bucket: ObjectStore, prefixes: Iterable[str], known_roots: set[str]
) -> bool:
    """Whether an ancestor of one of `prefixes` has a control directory or cannot be listed."""
    for prefix in prefixes:
        presence = await _probe_roots(bucket, list(iter_ancestor_prefixes(prefix)), known_roots)
        if any(is_present is not False for is_present in presence.values()):
            return True
    return False
