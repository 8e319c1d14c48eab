"""torch-dcp with a separate optimizer directory, under `drop_optimizer_after`."""

from asyncret.coordination.strip_records import STRIPPED_PREFIX
from tests.simulation.dcp_base import DcpLayoutBase, parse_step
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

KEEP_EVERY = 2  # these steps stay, so they must never lose their weights


def get_weight_keys(checkpoint):
    return get_dcp_keys(f"{checkpoint}/model")


def get_optimizer_keys(checkpoint):
    return get_dcp_keys(f"{checkpoint}/optim")


def get_saved_keys(checkpoint):
    """Return the keys of a whole checkpoint in write order: the shards, and then the markers."""
    keys = get_optimizer_keys(checkpoint) + get_weight_keys(checkpoint)
    return sorted(keys, key=lambda key: key.endswith(".metadata"))


def _get_checkpoint(key):
    return key.rsplit("/", 2)[0]


class StrippingLayout(DcpLayoutBase):
    max_save_count = 2
    saved_steps = (2, 2, 4, 7, 8)  # the first two may have been stripped
    saved_key_counts = (6, 6, 6, 4, 1)

    def __init__(self, simulation):
        super().__init__(simulation)
        self._copied_checkpoints = set()

    def populate_bucket(self):
        for step in range(1, self._random.randint(4, 7)):
            for key in get_saved_keys(self._simulation.to_absolute_key(f"run/step-{step}")):
                self._bucket.add(key, b"00000000", age=EXPIRED_AGE - 1000 * step)

    def list_checkpoints(self):
        return sorted(set(map(_get_checkpoint, self._bucket.visible)))

    def get_required_keys(self, checkpoint):
        return get_saved_keys(checkpoint)

    def check_visible(self, write):
        super().check_visible(write)
        if self._bucket.sender.operation == "copy":
            self._copied_checkpoints.add(_get_checkpoint(write.key))

    def _is_whole(self, checkpoint):
        return all(map(self._simulation.checker.has_object, get_saved_keys(checkpoint)))

    def _is_active(self, write, process):
        """Whether the task was active when the wave that deletes `write` was announced."""
        announce_tick = self._simulation.checker.get_announce_tick(process, write.key)
        is_reopened = self._first_save_tick is not None and self._first_save_tick < announce_tick
        return is_reopened or not self._simulation.setup.idle_after

    def check_deleted(self, write, process):
        simulation = self._simulation
        require = simulation.checker.require
        self.check_unreferenced(write, process)
        checkpoint = _get_checkpoint(write.key)
        age = self._bucket.now() + 1 - write.modified
        require(age >= simulation.setup.settle, 1, f"{write.key} had not settled")
        is_kept = parse_step(checkpoint) % KEEP_EVERY == 0
        # A failed save of such a step is deleted, once a later one supersedes it.
        if is_kept and checkpoint not in self._saved_checkpoints:
            require("/optim/" in write.key, 1, f"the kept {checkpoint} lost its weights {write.key}")
            has_record = any(STRIPPED_PREFIX in key for key in self._bucket.keys())
            require(has_record, 4, f"{write.key} was stripped without a record")
            simulation.counts["optimizer files stripped"] += 1
        other_keys = (key for key in get_saved_keys(checkpoint) if key != write.key)
        if all(key in self._bucket.visible for key in other_keys) and self._is_active(write, process):
            others = (
                other for other in self.list_checkpoints() if parse_step(other) > parse_step(checkpoint)
            )
            require(any(map(self._is_whole, others)), 1, f"an active task would resume from {checkpoint}")

    def find_garbage(self):
        """Return the optimizer files of the first saves, which a later one has superseded from the start.

        A copy from the archive has a new time, so its checkpoint may be unverified or the last written.
        """
        rewritten = self._saved_checkpoints | self._copied_checkpoints
        initial = [item for item in self.list_checkpoints() if item not in rewritten]
        superseded = sorted(filter(self._is_whole, initial), key=parse_step)[:-1]
        return [key for checkpoint in superseded for key in get_optimizer_keys(checkpoint)]
