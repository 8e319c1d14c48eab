"""The storage classes of the objects that native manifests name."""

from collections.abc import Collection, Iterable

from asyncret.core.compact_keys import KeySizeMap
from asyncret_backends.storage_classes import POSSIBLY_OFFLINE_CLASSES
from asyncret_backends.types import ObjectInfo


class PayloadClasses:
    """Indexes the listed objects that may be offline. It allocates nothing for a listing without any."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._sizes_by_class: dict[str, KeySizeMap] = {}

    def __bool__(self) -> bool:
        return bool(self._sizes_by_class)

    def add_entries(self, entries: Iterable[ObjectInfo]) -> None:
        for entry in entries:
            if entry.storage_class and entry.storage_class in POSSIBLY_OFFLINE_CLASSES:
                if entry.storage_class not in self._sizes_by_class:
                    self._sizes_by_class[entry.storage_class] = KeySizeMap(self._capacity)
                self._sizes_by_class[entry.storage_class].update((entry,))

    def sum_by_class(self, keys: Collection[str]) -> dict[str, int]:
        """Return the bytes of `keys` in each possibly offline class that has one of them."""
        sums = {}
        for storage_class, listed_sizes in self._sizes_by_class.items():
            if sizes := [size for size in map(listed_sizes.get, keys) if size is not None]:
                sums[storage_class] = sum(sizes)
        return sums
