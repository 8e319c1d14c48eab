"""What the layouts of DCP checkpoints share: the trainer, and the checks on a directory's marker."""

import anyio

from tests.support.fake_bucket import get_dcp_keys

MARKER_SUFFIX = "/.metadata"


def get_parent(key):
    return key.rpartition("/")[0]


def parse_step(checkpoint):
    return int(checkpoint.rpartition("-")[2])


class DcpLayoutBase:
    """A subclass has `get_required_keys`, which returns a checkpoint's keys in write order, and these."""

    max_save_count: int
    saved_steps: tuple[int, ...]  # to draw from
    saved_key_counts: tuple[int, ...]  # likewise; a save with fewer than all its keys has crashed

    def __init__(self, simulation):
        self._simulation = simulation
        self._bucket = simulation.bucket
        self._random = simulation.random
        self._saves_in_progress = set()
        self._saved_checkpoints = set()
        self._first_save_tick = None  # of the write that reopened the task, if it was idle
        self.actors = (self.run_trainer, self.run_trainer)

    def is_referenced(self, key):
        return False

    async def run_trainer(self, simulation):
        """Save a new step or, after a rewind, overwrite an earlier one. A save may end before its marker."""
        random = self._random
        for _ in range(random.randint(1, self.max_save_count)):
            await simulation.wait_for_trigger()
            checkpoint = simulation.to_absolute_key(f"run/step-{random.choice(self.saved_steps)}")
            if checkpoint in self._saves_in_progress:
                continue
            self._saves_in_progress.add(checkpoint)
            self._saved_checkpoints.add(checkpoint)
            self._first_save_tick = self._first_save_tick or next(self._bucket.ticks)
            write_interval = random.choice((0, 0.1, 3))
            for key in self.get_required_keys(checkpoint)[: random.choice(self.saved_key_counts)]:
                self._bucket.add(key, b"%08d" % next(self._bucket.ticks))
                await anyio.sleep(write_interval)
            self._saves_in_progress.remove(checkpoint)
            simulation.counts["trainer saves"] += 1

    def check_visible(self, write):
        checker = self._simulation.checker
        if write.key.endswith(MARKER_SUFFIX):
            missing_keys = [key for key in get_dcp_keys(get_parent(write.key)) if not checker.has_object(key)]
            checker.require(not missing_keys, 3, f"{write.key} appeared without {missing_keys}")

    def check_hidden(self, write):
        """A trainer has no hold, so any of its writes may be hidden until the repair."""

    def check_unreferenced(self, write, process):
        has_marker = get_parent(write.key) + MARKER_SUFFIX in self._bucket.visible
        self._simulation.checker.require(not has_marker, 3, f"{write.key} was deleted before its marker")
