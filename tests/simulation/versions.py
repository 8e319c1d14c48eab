"""Purging and undo in a versioned bucket: the undo actor, and the checks on noncurrent versions."""

import anyio

from asyncret.collector.noncurrent_ids import get_object_key
from tests.simulation import actors


async def undo_run(simulation, run_id, wait=0, hold_for="7d"):
    """Undo the run `run_id`. Returns the report, or None if the process crashed, failed or was refused."""
    async with simulation.run_process("undoer") as process:
        simulation.checker.versions.undone_run_ids[process] = run_id
        return await process.store.undo(run_id, details=True, wait=wait, hold_for=hold_for)
    return None


async def _assert_restored_protected(simulation, report):
    """Expect the undo's hold to protect the restored keys, unless `report` says a delete is in flight."""

    def is_in_force():
        return simulation.bucket.now() + 1 < report.hold_ends_at

    results = {} if report.repeat_after else report.results
    keys = [simulation.to_absolute_key(key) for key, result in results.items() if result == "restored"]
    if keys:
        simulation.counts["undo holds checked"] += 1
        with simulation.checker.expect_protected(keys, is_in_force):
            await simulation.wait_for_trigger()


async def undo_random_runs(simulation):
    """Undo runs that have finished, have crashed or are still executing."""
    random = simulation.random
    for _ in range(random.randint(1, 2)):
        await simulation.wait_for_trigger()
        await anyio.sleep(random.choice((0, 0, 5, 40, 1500)))
        sealed_ids = [run_id for run_id in simulation.run_ids if simulation.checker.runs[run_id].is_sealed]
        if not sealed_ids:
            continue
        hold_for = random.choice((5, 5, "7d"))
        report = await undo_run(
            simulation, random.choice(sealed_ids), wait=actors.choose_wait_timeout(random), hold_for=hold_for
        )
        if report:
            await _assert_restored_protected(simulation, report)


class VersionChecker:
    """The part of the checker that covers noncurrent versions and delete markers."""

    def __init__(self, simulation, checker):
        self._simulation = simulation
        self._bucket = simulation.bucket
        self._checker = checker
        self.undone_run_ids = {}  # by the process that undoes the run
        self.purged_writes = set()
        self._deleting_run_ids = {}  # by key, the run whose delete hid it

    def record_delete(self, write, run_id):
        self._deleting_run_ids[write.key] = run_id

    def on_visible(self, write):
        key = write.key
        require = self._checker.require
        sender = self._bucket.sender
        self._deleting_run_ids.pop(key, None)
        require(write is self._bucket.newest[key], 6, f"an older version of {key} became current")
        if sender.operation != "purge":
            return
        run_id = self.undone_run_ids.get(sender.process)
        if run_id is None:
            require(False, 1, f"a purge restored {key}")
        else:
            self._simulation.counts["objects restored by undo"] += 1
            is_planned = self._checker.runs[run_id].planned.get(key) == write.fingerprint
            require(is_planned, 4, f"the undo of {run_id} restored {key}, which that run had not planned")

    def on_version_removed(self, key, version_id, write, noncurrent_seconds):
        """Check the permanent removal of a version. `write` is None for a delete marker."""
        checker = self._checker
        sender = self._bucket.sender
        entry_id = f"{key}?versionId={version_id}"
        if sender.operation != "purge" or sender.process in self.undone_run_ids:
            checker.require(write is None, 6, f"a repair or an undo removed {entry_id}")
            return
        run = checker.runs[sender.run_id]
        checker.require(run.is_sealed and entry_id in run.planned, 4, f"{entry_id} was purged without a plan")
        checker.require(not checker.is_held(key), 2, f"{entry_id} was purged under a granted hold")
        run.deletes.append((entry_id, sender))
        self._simulation.counts["versions purged" if write else "markers purged"] += 1
        if write:
            self.purged_writes.add(write)
            is_due = noncurrent_seconds + 1 >= self._simulation.setup.purge_after
            checker.require(is_due, 1, f"{entry_id} was purged before purge_after")
            is_hidden_overwrite = checker.hidden_overwrites.get(key) is write
            checker.require(not is_hidden_overwrite, 6, f"the overwrite {entry_id} was purged")

    def has_version(self, entry_id):
        """Whether the plan's `entry_id` is the id of a version that exists."""
        if "?versionId=" not in entry_id:
            return False
        return entry_id in self._bucket.list_version_ids(get_object_key(entry_id))

    def check_undone(self, run_id, report):
        """Check the `report` of an undo that ran without faults or concurrent actors."""
        require = self._checker.require
        require(report, 5, f"run {run_id} cannot be undone")
        if not report:
            return
        for relative_key, result in report.results.items():
            key = self._simulation.to_absolute_key(relative_key)
            write = self._bucket.newest[key]
            planned = self._checker.runs[run_id].planned[key]
            is_planned = write.fingerprint == planned
            if is_planned and self._deleting_run_ids.get(key) == run_id and write not in self.purged_writes:
                is_explained = result == "incomplete" or self._checker.archive.was_moved(relative_key)
                require(is_explained, 5, f"undo left {key} hidden, as {result}")
            if result in ("restored", "in_place"):
                is_copy = self._simulation.setup.has_archive and write.etag == planned[0]
                require((is_planned or is_copy) and key in self._bucket.visible, 4, f"{key} is not {result}")

    def find_garbage(self):
        """Return the versions that must not exist once all are past `purge_after`.

        A manifest keeps the versions of a hidden key that it references.
        """
        version_ids = []
        for key in self._bucket.newest:
            if key in self._bucket.visible:
                version_ids += self._bucket.list_version_ids(key)[1:]
            elif not self._simulation.layout.is_referenced(key):
                version_ids += self._bucket.list_version_ids(key)
        return version_ids
