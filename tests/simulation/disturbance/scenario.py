"""A generated bucket: the runs of one format, a policy, and a clock."""

from dataclasses import dataclass, field, replace
from random import Random

from tests.simulation.disturbance.formats.base import Format
from tests.simulation.disturbance.model import DAY, HOUR, MINUTE, File, Policy, Role, Run, Save

START_TIME = 1_767_225_600  # 2026-01-01 00:00 UTC
STEP_INTERVAL = 100


@dataclass
class Scenario:
    format: Format
    random: Random
    policy: Policy
    layout: str | None  # None: the configuration that `init` writes
    runs: list[Run] = field(default_factory=list)
    other_files: dict[str, File] = field(default_factory=dict)  # in no run; never deleted
    ending: str | None = None  # "finish" or "idle_after"; None while the tasks are active
    now: float = START_TIME

    def with_policy(self, **changes):
        return replace(self, policy=replace(self.policy, **changes))

    def is_collected(self, run):
        """Whether garbage of `run` must be deleted. `auto` only suggests some layouts."""
        return run.is_recognised and (self.layout != "auto" or self.format.is_collected_by_auto)

    def add_run(self, directory):
        self.runs.append(run := Run(directory, rank_count=self.random.choice([2, 4])))
        return run

    def build_save(self, run, step):
        loss = round(self.random.uniform(0.1, 5), 4) if self.format.has_metric else None
        save = Save(step, run.rank_count, loss)
        save.name = self.format.format_name(save)
        if self.format.records_best:
            candidates = [
                candidate for candidate in (*run.saves, save) if candidate.loss and candidate.is_resumable
            ]
            save.best = min(candidates, key=lambda candidate: candidate.loss)
        self.write_files(run, save, self.now)
        return save

    def write_files(self, run, save, start_time):
        save.files = self.format.build_files(save, run.directory)
        for index, file in enumerate(save.files.values()):
            file.modified = start_time + index

    def append_saves(self, run, count):
        interval = self.random.choice([20 * MINUTE, 7 * HOUR, 2 * DAY, 9 * DAY])
        for _ in range(count):
            self.now += interval + self.random.randrange(interval // 2)
            run.last_step += STEP_INTERVAL
            run.saves.append(self.build_save(run, run.last_step))
        return run.saves[-count:]

    def write_state_files(self, run, lag=0):
        """Point at the newest acknowledged save, or at the one `lag` saves before it."""
        acknowledged = [save for save in run.saves if save.is_acknowledged]
        recorded = acknowledged[: max(1, len(acknowledged) - lag)]
        if not recorded:
            return
        if self.format.has_pointer:
            run.resume_target = recorded[-1]
            run.listed = recorded[-self.format.listed_count :] if self.format.listed_count else []
        if self.format.is_verified_by_pointer:
            for save in run.saves:
                save.is_verified = save in (run.listed or recorded)
        modified = recorded[-1].get_last_write() + 1
        bodies = self.format.build_state_files(run)
        run.state_files = {path: File(Role.STATE, body, modified=modified) for path, body in bodies.items()}

    def advance_clock(self, seconds):
        """Move `now` to `seconds` after the last write."""
        self.now = max(self.now, *(file.modified for file in self.get_objects().values())) + seconds

    def get_keys(self, run, save):
        return {
            run.directory + self.format.format_path(save, suffix): file for suffix, file in save.files.items()
        }

    def get_unowned_objects(self):
        """The objects that belong to no checkpoint, by key."""
        objects = {run.directory + path: file for run in self.runs for path, file in run.state_files.items()}
        return objects | self.other_files

    def get_objects(self):
        objects = self.get_unowned_objects()
        for run in self.runs:
            for save in run.saves:
                objects |= self.get_keys(run, save)
        return objects
