"""The native layout: its initial objects, its writers, and the checks on deletes in it."""

import json
from functools import lru_cache

from tests.simulation import actors
from tests.simulation.checker import LATE_MANIFEST
from tests.support.fake_bucket import EXPIRED_AGE, build_manifest

BLOB_KEYS = [f"swarm/native_resume/{name}" for name in "abcde"]
MANIFESTS_PREFIX = "swarm/manifests/"
TASKS = ("t", "u")
TRAINER_TASK = "own"  # its manifests are written without the library


@lru_cache(maxsize=256)
def parse_record(body):
    return json.loads(body)


class NativeLayout:
    def __init__(self, simulation):
        self._simulation = simulation
        self._bucket = simulation.bucket
        self._random = simulation.random
        # By the write of a manifest, the tick at which it last lost an object under `LATE_MANIFEST`.
        self._loss_ticks = {}
        self.actors = (self.run_committer, self.run_committer, self.run_committer, self.run_trainer)

    def populate_bucket(self):
        random = self._random
        to_absolute_key = self._simulation.to_absolute_key
        for key in BLOB_KEYS:
            self._bucket.add(to_absolute_key(key), key.encode(), age=EXPIRED_AGE)
        manifest_keys = []
        for task in TASKS[: random.randint(1, 2)]:
            for sequence in range(1, random.randint(2, 4)):
                references = random.sample(BLOB_KEYS, random.randint(0, 2))
                if manifest_keys and random.random() < 0.2:
                    references += random.sample(manifest_keys, 1)
                key = f"{MANIFESTS_PREFIX}{task}/{sequence:012d}.json"
                manifest_keys.append(key)
                body = build_manifest(task, sequence, references)
                self._bucket.add(to_absolute_key(key), body, age=EXPIRED_AGE - sequence)

    def list_checkpoints(self):
        return sorted(self._bucket.list_visible_keys(self._simulation.to_absolute_key(MANIFESTS_PREFIX)))

    def get_required_keys(self, key):
        """Return the keys that a restore of the checkpoint `key` reads."""
        required_keys = [key]
        write = self._bucket.visible.get(key)
        if write and write not in self._loss_ticks:
            for reference in self._get_references(write):
                required_keys += self.get_required_keys(reference)
        return required_keys

    def _get_references(self, write):
        if MANIFESTS_PREFIX not in write.key:
            return []
        return list(map(self._simulation.to_absolute_key, parse_record(write.body)["objects"]))

    def _find_referrers(self, key):
        return [write for write in self._bucket.visible.values() if key in self._get_references(write)]

    def is_referenced(self, key):
        return bool(self._find_referrers(key))

    def _count_later_manifests(self, key, ignored_keys):
        task_keys = self._bucket.list_visible_keys(key.rpartition("/")[0])
        return sum(other > key and other not in ignored_keys for other in task_keys)

    def _is_damaged(self, key):
        """Whether the manifest `key` references a missing object, directly or through other manifests."""
        return any(
            reference not in self._bucket.visible or self._is_damaged(reference)
            for reference in self._get_references(self._bucket.visible[key])
        )

    def _find_damaged_before(self, tick):
        """Return the keys of the manifests that have lacked an object since before `tick`."""
        has_object = self._simulation.checker.has_object
        return {
            write.key
            for write, loss_tick in self._loss_ticks.items()
            if loss_tick < tick and not all(map(has_object, self._get_references(write)))
        }

    async def run_committer(self, simulation):
        """Commit objects that old checkpoints and other committers share, sometimes at an old sequence."""
        random = self._random
        for _ in range(random.randint(1, 3)):
            await simulation.wait_for_trigger()
            objects = {key: random.choice((key.encode(), None)) for key in random.sample(BLOB_KEYS, 2)}
            if random.random() < 0.2:
                objects[simulation.to_relative_key(random.choice(self.list_checkpoints()))] = None
            sequence = random.choice((None, None, 1, 2))
            async with simulation.run_process("committer") as process:
                await process.store.commit(
                    random.choice(TASKS), objects, sequence=sequence, wait=actors.choose_wait_timeout(random)
                )

    async def run_trainer(self, simulation):
        """Write without the library: a blob, with the same or with new content, or a manifest."""
        random = self._random
        for _ in range(random.randint(1, 3)):
            await simulation.wait_for_trigger()
            relative_key = random.choice(BLOB_KEYS)
            blob_key = simulation.to_absolute_key(relative_key)
            tick = next(self._bucket.ticks)
            if random.random() < 0.6:
                self._bucket.add(blob_key, random.choice((relative_key, f"{tick}")).encode())
            elif blob_key in self._bucket.visible:
                key = simulation.to_absolute_key(f"{MANIFESTS_PREFIX}{TRAINER_TASK}/{tick:012d}.json")
                self._bucket.add(key, build_manifest(TRAINER_TASK, tick, [relative_key]))

    def check_visible(self, write):
        checker = self._simulation.checker
        missing_keys = [key for key in self._get_references(write) if not checker.has_object(key)]
        checker.require(not missing_keys, 3, f"{write.key} appeared without {missing_keys}")
        process = self._bucket.sender.process
        if process and process.run_id is None:
            self._simulation.counts["objects committed"] += 1

    def check_hidden(self, write):
        """A commit is granted, so unlike a trainer's write it may not be hidden even temporarily."""
        is_commit = MANIFESTS_PREFIX in write.key and "commit" in parse_record(write.body)
        self._simulation.checker.require(not is_commit, 2, f"the commit {write.key} was hidden")

    def check_unreferenced(self, write, process):
        checker = self._simulation.checker
        announce_tick = checker.get_announce_tick(process, write.key)
        for referrer in self._find_referrers(write.key):
            if f"/{TRAINER_TASK}/" in referrer.key and referrer.tick > announce_tick:
                self._loss_ticks[referrer] = next(self._bucket.ticks)
                checker.count_exclusion(LATE_MANIFEST)
            else:
                checker.require(False, 3, f"{write.key} was deleted, but {referrer.key} references it")

    def check_deleted(self, write, process):
        setup = self._simulation.setup
        require = self._simulation.checker.require
        self.check_unreferenced(write, process)
        is_expired = self._bucket.now() + 1 - write.modified >= setup.max_age
        if MANIFESTS_PREFIX in write.key:
            # A damaged manifest supersedes only other damaged ones.
            damaged_keys = () if write in self._loss_ticks else self._find_damaged_before(process.start_tick)
            later_count = self._count_later_manifests(write.key, damaged_keys)
            require(later_count >= 1, 1, f"{write.key} was the latest of its task")
            is_capped = setup.max_checkpoints and later_count >= setup.max_checkpoints
            require(is_expired or is_capped, 1, f"{write.key} had not expired")
            require(later_count >= (setup.keep_last or 0), 1, f"keep_last selected {write.key}")
        else:
            require(is_expired or setup.max_checkpoints, 1, f"{write.key} had not expired")

    def _select_newest(self, ignored_keys):
        keep_last = self._simulation.setup.keep_last
        keys = [key for key in self.list_checkpoints() if key not in ignored_keys]
        newest = [key for key in keys if self._count_later_manifests(key, ignored_keys) < (keep_last or 1)]
        if keep_last:
            # After a rewind, the last written are kept as well as the highest.
            keys.sort(key=lambda key: self._bucket.visible[key].modified)
            for task in (*TASKS, TRAINER_TASK):
                newest += [key for key in keys if f"{MANIFESTS_PREFIX}{task}/" in key][-keep_last:]
        return newest

    def find_garbage(self):
        """Return the keys that must not exist once everything has expired."""
        visible = self._bucket.visible
        # A damaged manifest is kept as if it were complete, and does not count toward `keep_last`.
        damaged_keys = set(filter(self._is_damaged, self.list_checkpoints()))
        pending_keys = [*self._select_newest(()), *self._select_newest(damaged_keys)]
        required_keys = set()
        while pending_keys:
            key = pending_keys.pop()
            required_keys.add(key)
            if key in visible:
                pending_keys += self._get_references(visible[key])
        return sorted(visible.keys() - required_keys)
