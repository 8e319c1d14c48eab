"""The listed objects that can keep checkpoints other than the one that contains them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from asyncret_backends.types import ObjectInfo


@dataclass
class ReferenceFiles:
    """Files to read for references, by key, and the directories that may hide more of them."""

    task_files: dict[str, ObjectInfo] = field(default_factory=dict)  # named like `Framework.task_files`
    adapter_configs: dict[str, ObjectInfo] = field(default_factory=dict)
    unreadable_directories: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.task_files or self.adapter_configs or self.unreadable_directories)

    def merge(self, other: "ReferenceFiles") -> None:
        """Add the files of `other`, which replace any with the same keys."""
        self.task_files |= other.task_files
        self.adapter_configs |= other.adapter_configs
        self.unreadable_directories |= other.unreadable_directories

    def without_task_files(self, keys: Collection[str]) -> "ReferenceFiles":
        """Return a copy that lacks the task files at `keys`."""
        return ReferenceFiles(
            task_files={key: entry for key, entry in self.task_files.items() if key not in keys},
            adapter_configs=dict(self.adapter_configs),
            unreadable_directories=set(self.unreadable_directories),
        )
