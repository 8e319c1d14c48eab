"""Checks the promises of docs/design/safety.md at each change of the bucket, without the decision code."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

from asyncret.artifacts.file_history.history_cache import CACHE_PREFIX
from asyncret.coordination.attempts import LIVE_PREFIX, is_wave_key
from asyncret.core.model import Reason
from asyncret.operations.run_index import JOURNALS_PREFIX, TRIM_SUFFIX
from tests.simulation.archive import ArchiveChecker
from tests.simulation.versions import VersionChecker

SKIP_REASONS = {"changed", *Reason}

# The cases that are counted and are not violations. docs/contributing/testing.md explains them.
SAME_BYTES = "excluded: rewritten with the same bytes after the last listing"
LATE_MANIFEST = "excluded: a manifest written without the library after the last listing"
TEMPORARILY_HIDDEN = "excluded: an overwrite hidden by a delete marker until its repair"
RESPONSE_LOST = "excluded: a delete whose response was never journaled"
HOLD_RECREATED = "excluded: a delayed write recreated a hold"


@dataclass(eq=False)
class Grant:
    """Keys that an actor expects a hold to protect."""

    keys: list[str]
    is_in_force: Callable[[], bool]
    lost_keys: list[str]


@dataclass
class RunState:
    """One run, as its journal entries and its requests show it."""

    planned: dict[str, tuple] = field(default_factory=dict)  # the `Write.fingerprint` of each key
    is_sealed: bool = False
    is_abandoned: bool = False
    settled: dict[str, str] = field(default_factory=dict)  # the journaled operation of each key
    deletes: list[tuple] = field(default_factory=list)  # pairs of a key and a `Sender`


class Checker:
    def __init__(self, simulation, layout):
        self._simulation = simulation
        self._bucket = simulation.bucket
        self._layout = layout
        self.violations: list[str] = []
        self.runs: defaultdict[str, RunState] = defaultdict(RunState)
        self.hidden_overwrites = {}  # by key, the write that a wrong delete marker hides
        self.versions = VersionChecker(simulation, self)
        self.archive = ArchiveChecker(simulation, self)
        self._deleted_objects = set()  # the key and fingerprint of each object that a run deleted
        self._restored_writes = set()
        self._grants: list[Grant] = []
        self._wave_keys = set()
        self._announce_ticks = defaultdict(dict)  # by process and key

    def require(self, condition, promise, message):
        """Record a violation of the promise with the number `promise`, unless `condition` is true."""
        if not condition:
            self.violations.append(f"promise {promise}: {message}")
            self._simulation.record_event("VIOLATION", self.violations[-1])

    def count_exclusion(self, exclusion):
        self._simulation.counts[exclusion] += 1

    def has_object(self, key):
        """Whether `key` is visible, or hidden only until a repair."""
        return key in self._bucket.visible or key in self.hidden_overwrites

    def is_held(self, key):
        return any(key in grant.keys and grant.is_in_force() for grant in self._grants)

    def get_announce_tick(self, process, key):
        """Return the tick at which `process` last announced a wave with `key`, or 0 if it never did."""
        return self._announce_ticks[process].get(key, 0)

    @contextmanager
    def expect_protected(self, keys, is_in_force):
        """Require `keys` to exist during the block, whenever `is_in_force()` is true.

        The yielded grant's `lost_keys` also has those that were deleted while it was false.
        """
        missing_keys = [key for key in keys if key not in self._bucket.visible]
        self.require(not (missing_keys and is_in_force()), 2, f"a hold was granted without {missing_keys}")
        grant = Grant(keys, is_in_force, missing_keys)
        self._grants.append(grant)
        try:
            yield grant
        finally:
            self._grants.remove(grant)

    def on_control_write(self, key, body):
        """Track journals and waves. `key` is relative to the control directory."""
        if key.startswith(JOURNALS_PREFIX):
            for line in body.splitlines():
                self._on_journal_entry(json.loads(line))
        elif key.startswith(LIVE_PREFIX) and is_wave_key(key) and key not in self._wave_keys:
            self._wave_keys.add(key)
            self._on_wave_announced(json.loads(body))
        elif key.startswith(CACHE_PREFIX):
            self._simulation.counts["history caches stored"] += 1

    def on_control_delete(self, key):
        if key.startswith(JOURNALS_PREFIX) and f"{TRIM_SUFFIX}/" in key:
            self._simulation.counts["trim journals discarded"] += 1

    def _on_wave_announced(self, wave):
        if wave["may_hide"] or wave["guard"] == "purge":
            return
        self._simulation.counts["waves"] += 1
        process = self._bucket.sender.process
        tick = next(self._bucket.ticks)
        for unit in wave["units"]:
            for relative_key, *_ in unit:
                self._announce_ticks[process][self._simulation.to_absolute_key(relative_key)] = tick

    def _on_journal_entry(self, entry):
        run = self.runs[entry["run_id"]]
        operation = entry["op"]
        if operation == "planned":
            self._on_planned(run, entry)
        elif operation in ("deleted", "absent", "skipped"):
            key = self._simulation.to_absolute_key(entry["object_id"])
            self._on_settled(run, key, operation, entry.get("reason", ""))
        elif operation == "abandoned":
            run.is_abandoned = True

    def _on_planned(self, run, entry):
        run_id = entry["run_id"]
        if run_id.endswith(TRIM_SUFFIX):
            # Ids sort by time, and a delayed write of a failed trim's plan can arrive during the next trim.
            process = self._bucket.sender.process
            process.run_id = max(run_id, process.run_id or "")
        self.require(not run.is_sealed, 4, f"run {run_id} has a second plan")
        guard = entry["guard"]
        self.require(guard == self._simulation.setup.guard, 6, f"run {run_id} selected the guard {guard}")
        keys = map(self._simulation.to_absolute_key, entry["eligible"])
        fingerprints = zip(entry["etags"], entry["sizes"], entry["times"], strict=True)
        run.planned = (run.planned if entry["part"] else {}) | dict(zip(keys, fingerprints, strict=True))
        run.is_sealed = entry["sealed"]

    def _on_settled(self, run, key, operation, reason):
        self._simulation.counts[f"journaled {operation} {reason}".strip()] += 1
        subject = f"{key} is journaled as {operation}"
        self.require(key in run.planned and key not in run.settled, 4, f"{subject} twice, or is not planned")
        self.require(not reason or reason in SKIP_REASONS, 4, f"{subject} with the unknown reason {reason}")
        run.settled[key] = operation
        if operation == "skipped":
            return
        write = self._bucket.visible.get(key)
        planned = run.planned.get(key)
        if write and write.fingerprint == planned:
            self.require(write in self._restored_writes, 4, f"{subject}, but exists")
        self.require(not self.versions.has_version(key), 4, f"{subject}, but exists")
        if operation == "deleted" and "?versionId=" not in key:
            self.require((key, planned) in self._deleted_objects, 4, f"{subject}, but was only overwritten")

    def on_visible(self, write):
        """Check that `write` may become the current object of its key."""
        self._simulation.record_event("bucket", "has", write.key)
        self.hidden_overwrites.pop(write.key, None)
        if self._bucket.sender.operation in ("purge", "remove_versions"):
            self._restored_writes.add(write)
        if self._bucket.sender.operation == "copy":
            self.archive.check_restored(write, self.versions.undone_run_ids.get(self._bucket.sender.process))
        self.versions.on_visible(write)
        self._layout.check_visible(write)

    def on_deleted(self, write):
        """Check that the current object `write` may be deleted."""
        self._simulation.record_event("bucket", "loses", write.key)
        key = write.key
        sender = self._bucket.sender
        if sender.process is None:  # a trainer deleted it, without the library
            return
        self._simulation.counts["objects deleted"] += 1
        for grant in self._grants:
            if key in grant.keys:
                grant.lost_keys.append(key)
                self.require(not grant.is_in_force(), 2, f"{key} was deleted under a granted hold or commit")
        run = self.runs[sender.run_id]
        self.versions.record_delete(write, sender.run_id)
        self._deleted_objects.add((key, write.fingerprint))
        if not (run.is_sealed and key in run.planned):
            self.require(False, 4, f"{key} was deleted without a journaled plan")
        elif write.fingerprint == run.planned[key]:
            run.deletes.append((key, sender))
            if self._simulation.setup.has_archive:
                self.archive.check_deleted(write)
            self._layout.check_deleted(write, sender.process)
        else:
            self._check_deleted_overwrite(write, run.planned[key], sender.process)

    def _check_deleted_overwrite(self, write, planned, process):
        planned_etag, *_ = planned
        is_after_announcement = write.tick > self.get_announce_tick(process, write.key)
        if is_after_announcement and self._simulation.setup.guard == "versioned":
            self.hidden_overwrites[write.key] = write
            self.count_exclusion(TEMPORARILY_HIDDEN)
            self._layout.check_hidden(write)
        elif is_after_announcement and write.etag == planned_etag:
            self.count_exclusion(SAME_BYTES)
            self._deleted_objects.add((write.key, planned))
            self._layout.check_unreferenced(write, process)
        else:
            self.require(False, 6, f"{write.key} was overwritten since the plan, and deleted")

    def check_repaired(self):
        """Require that no overwrite is hidden. Call it after a run that started once every wave lapsed."""
        hidden_keys = sorted(self.hidden_overwrites)
        self.require(not hidden_keys, 6, f"overwrites are still hidden: {hidden_keys}")

    def check_journals(self):
        """Require that the journals account for every delete. Call it once every run has finished."""
        for run_id, run in self.runs.items():
            unsettled_keys = sorted(run.planned.keys() - run.settled.keys()) if run.is_sealed else []
            if unsettled_keys and (run.is_abandoned or run_id.endswith(TRIM_SUFFIX)):
                continue  # never resumed
            self.require(not unsettled_keys, 4, f"run {run_id} never settled {unsettled_keys}")
            delete_counts = Counter(key for key, _ in run.deletes)
            for key, sender in run.deletes:
                operation = run.settled.get(key)
                if operation == "deleted":
                    continue
                is_confirmed = (
                    sender.receives_response
                    and sender.process.succeeded
                    and delete_counts[key] == 1
                    and not self._is_delete_unobservable(key, run)
                )
                self.require(not is_confirmed, 4, f"run {run_id} deleted {key}, but journaled {operation}")
                self.count_exclusion(RESPONSE_LOST)

    def _is_delete_unobservable(self, key, run):
        """Whether the delete was undone or its version purged, as can happen while `run` is paused."""
        writes = self.versions.purged_writes if run.settled.get(key) == "absent" else self._restored_writes
        return any(write.key == key and write.fingerprint == run.planned[key] for write in writes)
