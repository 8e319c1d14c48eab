"""Retention for checkpoint buckets in S3 and MinIO.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncret.api import open as open
    from asyncret.artifacts.checkpoints.reader import RestoredCheckpoint as RestoredCheckpoint
    from asyncret.artifacts.checkpoints.writer import CheckpointWriter as CheckpointWriter
    from asyncret.artifacts.file_history.boundaries import Commit as Commit
    from asyncret.artifacts.file_history.boundaries import RestoredBoundary as RestoredBoundary
    from asyncret.artifacts.file_history.store import History as History
    from asyncret.artifacts.limit_validation import BoundOutOfRange as BoundOutOfRange
    from asyncret.artifacts.limit_validation import ContradictoryBound as ContradictoryBound
    from asyncret.artifacts.limit_validation import GarbageBound as GarbageBound
    from asyncret.artifacts.named_data.items import Item as Item
    from asyncret.artifacts.named_data.items import Removed as Removed
    from asyncret.artifacts.named_data.store import NamedData as NamedData
    from asyncret.collector.kill_switch import destructive_enabled as destructive_enabled
    from asyncret.coordination.hold_records import Hold as Hold
    from asyncret.core.errors import Corrupt as Corrupt
    from asyncret.core.errors import HoldLost as HoldLost
    from asyncret.core.errors import HoldPending as HoldPending
    from asyncret.core.errors import InvalidInput as InvalidInput
    from asyncret.core.errors import NotFound as NotFound
    from asyncret.core.errors import RetentionRefused as RetentionRefused
    from asyncret.core.model import Checkpoint as Checkpoint
    from asyncret.core.model import Reason as Reason
    from asyncret.core.model import StoredObject as StoredObject
    from asyncret.core.report import Report as Report
    from asyncret.events import EventStream as EventStream
    from asyncret.layouts.framework import Framework as Framework
    from asyncret.layouts.framework import Members as Members
    from asyncret.layouts.framework import State as State
    from asyncret.layouts.framework import StateFile as StateFile
    from asyncret.operations.discovery.tasks import Task as Task
    from asyncret.policy.model import Policies as Policies
    from asyncret.sources.inventory.collector import Collector as Collector
    from asyncret.sources.inventory.document import DocumentInventory as DocumentInventory
    from asyncret.sources.inventory.source import Holds as Holds
    from asyncret.sources.inventory.source import HoldSet as HoldSet
    from asyncret.sources.inventory.source import Inventory as Inventory
    from asyncret.store import Store as Store
    from asyncret_backends.errors import AsyncretError as AsyncretError
    from asyncret_backends.errors import StoreError as StoreError
    from asyncret_backends.memory import MemoryStore as MemoryStore
    from asyncret_backends.types import Removal as Removal
    from asyncret_journal.file import FileJournal as FileJournal
    from asyncret_journal.log import Journal as Journal
    from asyncret_journal.log import JournalConflict as JournalConflict
    from asyncret_journal.log import JournalError as JournalError
    from asyncret_journal.objects import ObjectJournal as ObjectJournal

_NAMES_IN = {
    "asyncret.artifacts.checkpoints.reader": ["RestoredCheckpoint"],
    "asyncret.artifacts.checkpoints.writer": ["CheckpointWriter"],
    "asyncret.sources.inventory.collector": ["Collector"],
    "asyncret.coordination.hold_records": ["Hold"],
    "asyncret.artifacts.named_data.items": ["Item", "Removed"],
    "asyncret.artifacts.named_data.store": ["NamedData"],
    "asyncret.sources.inventory.document": ["DocumentInventory"],
    "asyncret.core.errors": [
        "Corrupt",
        "HoldLost",
        "HoldPending",
        "InvalidInput",
        "NotFound",
        "RetentionRefused",
    ],
    "asyncret.events": ["EventStream"],
    "asyncret.artifacts.file_history.boundaries": ["Commit", "RestoredBoundary"],
    "asyncret.artifacts.file_history.store": ["History"],
    "asyncret.sources.inventory.source": ["HoldSet", "Holds", "Inventory"],
    "asyncret.layouts.framework": ["Framework", "Members", "State", "StateFile"],
    "asyncret.core.model": ["Checkpoint", "Reason", "StoredObject"],
    "asyncret.api": ["open"],
    "asyncret.policy.model": ["Policies"],
    "asyncret.core.report": ["Report"],
    "asyncret.artifacts.limit_validation": ["BoundOutOfRange", "ContradictoryBound", "GarbageBound"],
    "asyncret.store": ["Store"],
    "asyncret.collector.kill_switch": ["destructive_enabled"],
    "asyncret.operations.discovery.tasks": ["Task"],
    "asyncret_backends.errors": ["AsyncretError", "StoreError"],
    "asyncret_backends.memory": ["MemoryStore"],
    "asyncret_backends.types": ["Removal"],
    "asyncret_journal.file": ["FileJournal"],
    "asyncret_journal.log": ["Journal", "JournalConflict", "JournalError"],
    "asyncret_journal.objects": ["ObjectJournal"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'asyncret' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)
