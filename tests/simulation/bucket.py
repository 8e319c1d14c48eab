"""The bucket that all processes of a schedule share: a memory store that reports changes to the checker."""

from itertools import count
from typing import NamedTuple

from asyncret.core.keys import CONTROL_PREFIX
from asyncret_backends.memory import MemoryStore

ARCHIVE_PREFIX = "cold/"  # inside the target, unless that has a prefix


class Write(NamedTuple):
    """One version of a key."""

    key: str
    body: bytes
    etag: str
    modified: float
    tick: int  # orders all changes to the bucket

    @property
    def fingerprint(self):
        """The ETag, size and time by which a plan identifies this version."""
        return self.etag, len(self.body), self.modified


class Sender(NamedTuple):
    """The origin of the request that the bucket is applying."""

    process: object = None
    receives_response: bool = True
    operation: str = ""
    run_id: str | None = None  # at the time of sending: a process that trims executes several runs


def run_synchronously(coroutine):
    """Return the result of a call to the bucket, which never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError(f"{coroutine.__qualname__} suspended")


class Bucket(MemoryStore):
    def __init__(self, clock, **options):
        super().__init__(clock, **options)
        self.visible: dict[
            str, Write
        ] = {}  # the current objects outside the control directory and the archive
        self.newest: dict[str, Write] = {}  # the last write of each key, visible or not
        self.sender = Sender()
        self.observer = None  # the `Checker`, once the bucket is populated
        self.ticks = count(1)
        self._writes_by_serial: dict[int, Write] = {}
        self._noncurrent_since: dict[Write, float] = {}

    async def before_request(self, operation):
        """Do not yield: `Client` simulates the latency."""

    def list_visible_keys(self, prefix):
        return [key for key in self.visible if key.startswith(prefix)]

    def list_version_ids(self, key):
        """Return the plan's ids for the versions and delete markers of `key`, newest first."""
        return [f"{key}?versionId={stored.serial}" for stored in self._histories.get(key, [])]

    def remove_key(self, key):
        self._set_history(key, [])

    def _set_history(self, key, history):
        previous_history = self._histories.get(key, ())
        super()._set_history(key, history)
        stored = self._get_current(key)
        if CONTROL_PREFIX in key:
            if stored and self.observer:
                self.observer.on_control_write(key.partition(CONTROL_PREFIX)[2], stored.body)
            elif previous_history and self.observer:
                self.observer.on_control_delete(key.partition(CONTROL_PREFIX)[2])
            return
        if key.startswith(ARCHIVE_PREFIX):
            self.observer.archive.on_change(key.removeprefix(ARCHIVE_PREFIX), stored and stored.body)
            return
        before = self.visible.pop(key, None)
        after = None
        if stored:
            if stored.serial not in self._writes_by_serial:
                write = Write(key, stored.body, stored.etag, stored.modified, next(self.ticks))
                self._writes_by_serial[stored.serial] = self.newest[key] = write
            after = self.visible[key] = self._writes_by_serial[stored.serial]
        if before and after is not before:
            self._noncurrent_since[before] = history[0].modified if history else self.now()
        if self.observer:
            removed_versions = [version for version in previous_history if version not in history]
            self._notify_observer(key, before, after, removed_versions if self.versioned else ())

    def _notify_observer(self, key, before, after, removed_versions):
        for stored in removed_versions:
            write = self._writes_by_serial.get(stored.serial)
            noncurrent_seconds = self.now() - self._noncurrent_since[write] if write else None
            self.observer.versions.on_version_removed(key, stored.serial, write, noncurrent_seconds)
        if after and after is not before:
            self.observer.on_visible(after)
        elif before and not after:
            self.observer.on_deleted(before)
