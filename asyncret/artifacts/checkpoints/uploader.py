"""Uploading a checkpoint's objects in batches, each under a pin that lasts until the manifest is written."""

from collections.abc import Mapping

import anyio
from anyio.abc import TaskGroup, TaskStatus

from asyncret.artifacts.transfer.concurrency import MIB
from asyncret.artifacts.transfer.content import Content
from asyncret.artifacts.transfer.download import FileReader, StoredFile
from asyncret.artifacts.transfer.upload import upload_missing
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.create_only import require_create_only
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.lease import Lease
from asyncret.coordination.state_flags import NATIVE_ROOT_FLAG, has_flag, set_flag
from asyncret.coordination.target import Target
from asyncret_backends.types import ObjectInfo

# Each batch costs one handshake.
MAX_BATCH_BYTES = 32 * MIB
MAX_BATCH_FILES = 5000


class PinnedUploader:
    """Pins and uploads objects. The pins are renewed by tasks of `task_group` until that is cancelled."""

    def __init__(
        self, target: Target, task_group: TaskGroup, *, repair: bool, ttl: float, wait: float
    ) -> None:
        self.pins: list[Lease] = []
        self.stored_keys: set[str] = set()  # pinned, and known to exist
        self.uploaded_bytes = 0
        self._target = target
        self._task_group = task_group
        self._repair = repair
        self._ttl = ttl
        self._wait = wait
        self._batch: dict[str, Content] = {}
        self._batch_bytes = 0

    @property
    def is_batch_full(self) -> bool:
        return self._batch_bytes >= MAX_BATCH_BYTES or len(self._batch) >= MAX_BATCH_FILES

    def enqueue(self, key: str, content: Content) -> None:
        if key not in self.stored_keys:
            self._batch[key] = content
            self._batch_bytes += content.ref.size

    async def flush(self) -> None:
        """Pin the keys of the current batch, then upload those that are missing."""
        batch = self._batch
        self._batch = {}
        self._batch_bytes = 0
        if not batch:
            return
        pin: Lease = await self._task_group.start(self._hold_pin, list(batch))
        self.pins.append(pin)
        if len(self.pins) == 1:
            await require_create_only(pin.control)  # before the uploads
            await self._flag_native_root(pin.control)
        uploaded_bytes = await upload_missing(self._target.store, batch, await self._list_reusable(batch))
        self.uploaded_bytes += uploaded_bytes  # after the await, since other tasks may flush meanwhile
        self.stored_keys.update(batch)

    async def _hold_pin(self, keys: list[str], *, task_status: TaskStatus[Lease]) -> None:
        """Runs as its own task, since the pin outlives the call of `flush`."""
        async with HoldManager(self._target).acquire_lease(keys, "pin", self._ttl, wait=self._wait) as pin:
            task_status.started(pin)
            await anyio.sleep_forever()

    async def _flag_native_root(self, control: ControlDirectory) -> None:
        """Without the flag, a collector would not recognize a root that has objects but no manifest yet."""
        if not self._target.prefix.startswith(control.root):
            return
        root = control.relativize_key(self._target.prefix)
        if not await has_flag(control, NATIVE_ROOT_FLAG, root):
            await set_flag(control, NATIVE_ROOT_FLAG, root)

    async def _list_reusable(self, batch: Mapping[str, Content]) -> list[ObjectInfo]:
        """List the existing objects of `batch`. With `repair`, those that fail their checksum are omitted."""
        store = self._target.store
        entries = [entry for entry in await store.scan_sorted(batch) if entry.key in batch]
        if not self._repair:
            return entries
        # Links and objects of the wrong size are uploaded again in any case.
        files_to_verify = {
            entry.key: StoredFile(entry.key, batch[entry.key].ref)
            for entry in entries
            if not entry.link and entry.size == batch[entry.key].ref.size
        }
        damaged_keys = set(await FileReader(store, files_to_verify).damaged())
        return [entry for entry in entries if entry.key not in damaged_keys]
