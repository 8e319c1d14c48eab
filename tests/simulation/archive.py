"""The checks on the archive, and the operator who resolves its conflicts."""

import json

from tests.simulation.bucket import ARCHIVE_PREFIX
from tests.support.fake_bucket import get_dcp_keys


class ArchiveChecker:
    """The part of the checker that covers copies. Its own keys are relative to the target."""

    def __init__(self, simulation, checker):
        self._simulation = simulation
        self._bucket = simulation.bucket
        self._checker = checker
        self._copies: dict[str, bytes] = {}
        self._moved_keys = set()

    def _list_required_keys(self, key, body):
        """Return the keys without which `key` would make a partial checkpoint look complete."""
        if "/manifests/" in key:
            manifest = json.loads(body)
            # One that was written without the library may have lost an object in the target.
            return [] if manifest["task_id"] == "own" else manifest["objects"]
        directory, _, name = key.rpartition("/")
        return get_dcp_keys(directory, marker=False) if name == ".metadata" else []

    def on_change(self, key, body):
        """Check a change of the archive's current object at `key`. `body` is None if it was deleted."""
        require = self._checker.require
        self._simulation.record_event("archive", "loses" if body is None else "has", key)
        previous_body = self._copies.pop(key, None)
        if body is not None:
            self._copies[key] = body
        if self._bucket.sender.process is None:  # the operator
            return
        require(previous_body is None, 8, f"the copy of {key} was overwritten or deleted")
        if body is not None:
            self._simulation.counts["objects archived"] += 1
            missing_keys = [
                other for other in self._list_required_keys(key, body) if other not in self._copies
            ]
            require(not missing_keys, 3, f"{key} appeared in the archive without {missing_keys}")

    def check_deleted(self, write):
        """Require a copy of `write` and, if it is a marker, of all that remains of its checkpoint."""
        to_absolute_key = self._simulation.to_absolute_key
        key = self._simulation.to_relative_key(write.key)
        self._checker.require(self._copies.get(key) == write.body, 8, f"{key} was deleted without its copy")
        missing_keys = [
            other
            for other in self._list_required_keys(key, write.body)
            if to_absolute_key(other) in self._bucket.visible and other not in self._copies
        ]
        self._checker.require(not missing_keys, 8, f"{key} was deleted without copies of {missing_keys}")

    def check_restored(self, write, run_id):
        self._simulation.counts["objects copied back by undo"] += 1
        planned_etag, *_ = self._checker.runs[run_id].planned.get(write.key, (None,))
        self._checker.require(write.etag == planned_etag, 4, f"{write.key} is not what {run_id} deleted")

    def resolve_conflicts(self):
        """Move away each copy that differs from the target's object, as an error message asks."""
        for key, body in list(self._copies.items()):
            write = self._bucket.visible.get(self._simulation.to_absolute_key(key))
            if write and write.body != body:
                self._simulation.counts["archive conflicts resolved"] += 1
                self._moved_keys.add(key)
                self._bucket.remove_key(ARCHIVE_PREFIX + key)

    def was_moved(self, key):
        return key in self._moved_keys
