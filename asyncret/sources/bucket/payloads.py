"""Compares native manifests with the objects that they name: whether all exist, and their total size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from asyncret.core.compact_keys import KeySizeMap
from asyncret.core.offload import KEYS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.manifest_references import list_named_objects
from asyncret.sources.bucket.manifests import ManifestIndex
from asyncret.sources.bucket.payload_classes import PayloadClasses
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

MIN_EXPECTED_KEYS = 1 << 18  # a target can have far more objects than its manifests name
MIN_COMPARED_BYTES = 1000  # a task whose payloads are all smaller holds records, whose sizes show nothing

# A manifest's key, and the keys that one of its names may refer to.
_Reference = tuple[str, Sequence[str]]


class PayloadCheck:
    """Finds each manifest's payload size and missing objects.

    Call `add_page` with each page of a listing, then `annotate_manifests`. The listing may be partial:
    a key that it lacks is looked up before it counts as missing.
    """

    def __init__(self, store: ObjectStore, manifests: ManifestIndex) -> None:
        self._store = store
        self._manifests = manifests
        self._name_count = sum(len(checkpoint.objects) for checkpoint in manifests.checkpoints.values())
        self._listed_sizes = KeySizeMap(max(self._name_count, MIN_EXPECTED_KEYS) if self._name_count else 0)
        self._classes = PayloadClasses(max(self._name_count, MIN_EXPECTED_KEYS))
        # These three are indexed by manifest key.
        self._payload_sizes: dict[str, int] = {}
        self._missing_keys: dict[str, str] = {}  # one object that the manifest needs and that is absent
        self._referrers: defaultdict[str, list[str]] = defaultdict(list)  # the manifests that name it

    def add_page(self, page: list[ObjectInfo]) -> None:
        if self._name_count:
            self._listed_sizes.update(page)
            self._classes.add_entries(page)

    async def annotate_manifests(self, key: str | None) -> ManifestIndex:
        """Return the manifests with `missing_object`, `payload_size` and `storage_classes` set.

        If `key` is given, only the manifests of the tasks that name it are checked.
        """
        if not self._name_count:
            return self._manifests
        unlisted = await run_cpu_bound(
            lambda: self._sum_listed_sizes(self._select_manifests(key)),
            self._name_count // KEYS_PER_WORK_ITEM,
        )
        await self._look_up_unlisted(unlisted)
        self._propagate_missing_keys()
        return await run_cpu_bound(self._build_annotated_index, len(self._payload_sizes))

    def _select_manifests(self, key: str | None) -> list[str]:
        checkpoints = self._manifests.checkpoints
        if key is None:
            return sorted(checkpoints)
        task_ids = {
            checkpoint.task_id
            for checkpoint in iter_cooperatively(checkpoints.values())
            if key == checkpoint.checkpoint_id or key in checkpoint.objects
        }
        return sorted(
            checkpoint.checkpoint_id for checkpoint in checkpoints.values() if checkpoint.task_id in task_ids
        )

    def _sum_listed_sizes(self, queue: list[str]) -> list[_Reference]:
        """Sum the payloads of the manifests in `queue` and of those they name. Return what is unlisted."""
        manifests = self._manifests.by_key
        unlisted: list[_Reference] = []
        for manifest_key in iter_cooperatively(queue):  # the loop appends to `queue`
            if manifest_key in self._payload_sizes:
                continue
            manifest = manifests[manifest_key]
            keys = list(manifest.checkpoint.objects)
            for nested_key in sorted(manifests.keys() & keys):
                self._referrers[nested_key].append(manifest_key)
                queue.append(nested_key)

            ambiguous = manifest.ambiguous_references
            sizes = list(
                self._iter_first_sizes(ambiguous) if ambiguous else map(self._listed_sizes.get, keys)
            )
            self._payload_sizes[manifest_key] = sum(filter(None, sizes))
            if None in sizes:
                for candidates, size in zip(ambiguous or [(key,) for key in keys], sizes, strict=True):
                    if size is None:
                        unlisted.append((manifest_key, candidates))
        return unlisted

    def _iter_first_sizes(self, references: Iterable[Sequence[str]]) -> Iterator[int | None]:
        """For each reference, yield the size of its first listed candidate, or None."""
        for candidates in references:
            yield next((size for size in map(self._listed_sizes.get, candidates) if size is not None), None)

    async def _look_up_unlisted(self, unlisted: Sequence[_Reference]) -> None:
        if not unlisted:
            return
        keys = {key for _, candidates in unlisted for key in candidates}
        entries = await list_named_objects(self._store, keys)
        self._classes.add_entries(entry for entry in entries if self._listed_sizes.get(entry.key) is None)
        sizes = {entry.key: entry.size for entry in entries}
        for manifest_key, candidates in unlisted:
            size = next((sizes[key] for key in candidates if key in sizes), None)
            if size is None:
                self._missing_keys.setdefault(manifest_key, candidates[0])
            else:
                self._payload_sizes[manifest_key] += size

    def _propagate_missing_keys(self) -> None:
        """A manifest that names a damaged manifest is damaged too."""
        queue = sorted(self._missing_keys)
        for manifest_key in queue:  # the loop appends to `queue`
            for referrer in self._referrers[manifest_key]:
                if referrer not in self._missing_keys:
                    self._missing_keys[referrer] = self._missing_keys[manifest_key]
                    queue.append(referrer)

    def _find_storage_classes(self) -> dict[str, dict[str, int]]:
        """Return the bytes by class, by manifest key. A manifest also has the classes of those it names."""
        if not self._classes:
            return {}
        checkpoints = self._manifests.checkpoints
        classes = {
            key: self._classes.sum_by_class(list(checkpoints[key].objects))
            for key in iter_cooperatively(self._payload_sizes)
        }
        queue = [key for key in classes if classes[key]]
        for key in queue:  # the loop appends to `queue`
            for referrer in self._referrers[key]:
                if new_names := classes[key].keys() - classes[referrer].keys():
                    classes[referrer] |= dict.fromkeys(sorted(new_names), 0)
                    queue.append(referrer)
        return classes

    def _build_annotated_index(self) -> ManifestIndex:
        storage_classes = self._find_storage_classes()
        by_key = dict(self._manifests.by_key)
        compared_task_ids = {
            by_key[key].checkpoint.task_id
            for key, size in self._payload_sizes.items()
            if size >= MIN_COMPARED_BYTES
        }
        for key, size in iter_cooperatively(self._payload_sizes.items()):
            manifest = by_key[key]
            missing_key = self._missing_keys.get(key, "")
            checkpoint = replace(
                manifest.checkpoint,
                missing_object=missing_key,
                payload_size=size if manifest.checkpoint.task_id in compared_task_ids else None,
                storage_classes=tuple(storage_classes[key].items()) if storage_classes else (),
            )
            warning = manifest.warning
            if warning is None and missing_key and checkpoint.complete:
                warning = RunWarning(WarningCode.MISSING_PAYLOAD, key=key, missing_key=missing_key)
            by_key[key] = replace(manifest, checkpoint=checkpoint, warning=warning)
        return ManifestIndex(by_key, self._manifests.generation + 1)
