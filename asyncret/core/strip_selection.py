"""The files that `drop_optimizer_after` removes from one checkpoint."""

from typing import NamedTuple

from asyncret_backends.types import ObjectInfo


class StripSelection(NamedTuple):
    """A checkpoint's optimizer files, if its weights load without them."""

    entries: tuple[ObjectInfo, ...] = ()  # in delete order
    leading_count: int = 0  # the entries that must be deleted before the others
    weights: ObjectInfo | None = None  # its largest file of weights, which identifies the save
    inseparable_bytes: int = 0  # the checkpoint's size, if its optimizer state cannot be removed alone
    is_loaded_with_best: bool = False  # the trainer reads `entries` when it reloads its best checkpoint

    @property
    def size(self) -> int:
        return sum([entry.size for entry in self.entries])
