"""The torch-dcp layout: its initial objects, and the checks on deletes in it."""

from tests.simulation.dcp_base import MARKER_SUFFIX, DcpLayoutBase, get_parent, parse_step
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

TASKS = ("run", "other")


class TorchDcpLayout(DcpLayoutBase):
    max_save_count = 3
    saved_steps = (1, 1, 2, 2, 3, 4, 5, 6)
    saved_key_counts = (3, 3, 3, 3, 2, 1)

    def populate_bucket(self):
        random = self._random
        for task in TASKS[: random.choice((1, 1, 2))]:
            for step in range(1, random.randint(3, 5)):
                age = EXPIRED_AGE - 1000 * random.choice((step, step, step, 9))  # 9 is a save after a rewind
                checkpoint = self._simulation.to_absolute_key(f"{task}/step-{step}")
                for key in get_dcp_keys(checkpoint, marker=random.random() < 0.9):
                    self._bucket.add(key, b"00000000", age=age)

    def list_checkpoints(self):
        return sorted({get_parent(key) for key in self._bucket.visible})

    def get_required_keys(self, checkpoint):
        return get_dcp_keys(checkpoint)

    def _get_last_write_time(self, checkpoint):
        keys = self._bucket.list_visible_keys(checkpoint + "/")
        return max((self._bucket.visible[key].modified for key in keys), default=0)

    def _list_later_marked(self, checkpoint):
        """Return the checkpoints of the same task that have a marker and a higher step."""
        keys = (*self._bucket.visible, *self._simulation.checker.hidden_overwrites)
        marked = (get_parent(key) for key in keys if key.endswith(MARKER_SUFFIX))
        return [
            other
            for other in marked
            if get_parent(other) == get_parent(checkpoint) and parse_step(other) > parse_step(checkpoint)
        ]

    def check_deleted(self, write, process):
        setup = self._simulation.setup
        require = self._simulation.checker.require
        self.check_unreferenced(write, process)
        checkpoint = get_parent(write.key)
        age = self._bucket.now() + 1 - write.modified
        require(age >= setup.settle, 1, f"{write.key} had not settled")
        require(age >= setup.max_age or setup.max_checkpoints, 1, f"{write.key} had not expired")
        if write.key.endswith(MARKER_SUFFIX):
            later_count = len(self._list_later_marked(checkpoint))
            require(later_count >= 1, 1, f"{checkpoint} was the latest of its task")
            require(later_count >= (setup.keep_last or 0), 1, f"keep_last selected {checkpoint}")
        else:
            task_keys = self._bucket.list_visible_keys(get_parent(checkpoint) + "/")
            has_later = any(parse_step(get_parent(key)) > parse_step(checkpoint) for key in task_keys)
            require(has_later, 1, f"{checkpoint} lacked its marker, and was the latest of its task")

    def _count_superseding(self, checkpoint):
        """Count the complete checkpoints that have a higher step and were written later."""
        superseding_count = 0
        for other in self._list_later_marked(checkpoint):
            written_at = self._get_last_write_time(other)
            marked_at = self._bucket.visible[other + MARKER_SUFFIX].modified
            is_complete = written_at - marked_at <= self._simulation.setup.settle
            if is_complete and written_at > self._get_last_write_time(checkpoint):
                superseding_count += 1
        return superseding_count

    def find_garbage(self):
        """Return the checkpoints that must not exist once everything has expired."""
        keep_count = self._simulation.setup.keep_last or 1
        checkpoints = self.list_checkpoints()
        return [checkpoint for checkpoint in checkpoints if self._count_superseding(checkpoint) >= keep_count]
