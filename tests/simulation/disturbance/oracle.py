"""The properties, computed from the ground truth and the documented rules. It imports nothing of asyncret.

Where a listing allows two readings, such as a truncated save that has its marker, a checkpoint is
required only if every reading keeps it, and is permitted if any reading does.
"""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from itertools import product
from typing import NamedTuple

from tests.simulation.disturbance.model import SETTLE_SECONDS, Role, Save

PROPERTIES = "no_loss", "no_partial", "resumable", "bounded", "idempotent"
PERIOD_FORMATS = {"keep_daily": "%Y-%j", "keep_weekly": "%G-%V", "keep_monthly": "%Y-%m"}
# Beyond the policy, a disturbed run may keep the newest checkpoint with 80% of the largest one's bytes,
# the newest with a kind of file that the latest lacks, and the newest with optimizer state.
MAX_FALLBACK_COUNT = 3


class Violation(NamedTuple):
    property: str
    message: str


def get_step(save):
    return save.step


def get_size(save):
    return sum(len(file.body) for file in save.files.values() if file.role is not Role.ADDITION)


def get_time_functions(scenario):
    """The readings of a checkpoint's time: its first marker's, its last file's, or a user's addition's."""

    @cache
    def get_marker_time(save):
        markers = save.get_files(Role.MARKER).values()
        return min(file.modified for file in markers) if markers else get_save_time(save)

    @cache
    def get_save_time(save):
        return max(file.modified for file in save.files.values() if file.role is not Role.ADDITION)

    if scenario.format.has_manifest:
        return [get_marker_time]
    return [get_marker_time, get_save_time, cache(Save.get_last_write)]


def select_by_policy(scenario, saves, get_time, get_order):
    """What the policy keeps of `saves` if all are complete, and `get_order` says which is the newest."""
    policy, newest_first = scenario.policy, sorted(saves, key=get_order, reverse=True)
    selected = set(newest_first[: policy.keep_last or 0])
    if not scenario.ending or policy.has_floor:
        selected.update(newest_first[:1])
    for name, period_format in PERIOD_FORMATS.items():
        periods = {}
        for save in newest_first if getattr(policy, name) else ():
            periods.setdefault(datetime.fromtimestamp(get_time(save), UTC).strftime(period_format), save)
        selected.update(
            periods[period] for period in sorted(periods, reverse=True)[: getattr(policy, name) or 0]
        )
    if policy.keep_every:
        selected.update(save for save in saves if save.step % policy.keep_every == 0)
    if policy.keep_best and (scored := [save for save in saves if save.loss is not None]):
        selected.add(min(scored, key=lambda save: (save.loss, -save.step)))
    max_age = policy.max_age or (float("inf") if policy.max_checkpoints else 0)
    within_cap = newest_first[: policy.max_checkpoints]
    return selected | {save for save in within_cap if scenario.now - get_time(save) < max_age}


def select_referenced(saves, selected):
    """`selected` with the best checkpoints that they name, transitively."""
    for save in reversed(saves):
        if save in selected and save.best in saves:
            selected.add(save.best)
    return selected


def is_settled(scenario, save):
    return scenario.now - save.get_last_write() >= SETTLE_SECONDS


def select_protected(scenario, run):
    """The saves that every policy keeps: unsettled saves, users' additions and the resume target."""
    protected = {save for save in run.saves if save.get_files(Role.ADDITION) or save is run.resume_target}
    if not scenario.format.has_manifest:
        protected.update(save for save in run.saves if not is_settled(scenario, save))
    return protected


def get_required_saves(scenario, run):
    """The resumable saves that the clean listing keeps, as far as the disturbed listing shows them."""
    resumable = [save for save in run.saves if save.is_resumable]
    plausible = [save for save in run.saves if not save.is_visibly_incomplete]
    readings = list(product((resumable, plausible), get_time_functions(scenario)))
    required = set.intersection(*(select_by_policy(scenario, *reading, get_step) for reading in readings))
    # The newest of a period may also mean the one written last. Only the periodic floors differ by that.
    by_time = [select_by_policy(scenario, saves, get_time, get_time) for saves, get_time in readings]
    aperiodic = scenario.with_policy(**dict.fromkeys(PERIOD_FORMATS))
    certain = set.intersection(*(select_by_policy(aperiodic, *reading, get_step) for reading in readings))
    required = certain | required.intersection(*by_time) | select_protected(scenario, run)
    if not scenario.ending or scenario.policy.has_floor:
        min_size = 0.8 * max(map(get_size, run.saves))
        required.update([save for save in resumable if get_size(save) >= min_size][-1:])
    if not scenario.ending:
        required.update(run.listed)
    return select_referenced(run.saves, required & set(resumable)) & set(resumable)


def get_permitted_saves(scenario, run):
    """The saves that some reading of the listing keeps. Only those that nothing supersedes can accumulate."""
    plausible = [save for save in run.saves if not save.is_visibly_incomplete]
    verified = [save for save in plausible if save.is_verified]
    complete = [save for save in verified if save.is_resumable]
    if scenario.policy.keep_best not in (None, "auto") and all(save.loss is None for save in complete):
        return set(run.saves)
    # An unverified save supersedes only unverified ones that have no more files.
    unverified_by_file_count = defaultdict(list)
    for save in run.saves:
        if not save.is_verified or not save.is_resumable:
            unverified_by_file_count[len(save.files)].append(save)
    resumable = [save for save in run.saves if save.is_resumable]
    permitted = select_protected(scenario, run) | set(run.listed)
    time_functions = get_time_functions(scenario)
    for saves in (run.saves, plausible, resumable, verified, complete, *unverified_by_file_count.values()):
        for get_time in time_functions:
            for get_order in (get_step, get_time):
                permitted |= select_by_policy(scenario, saves, get_time, get_order)
    unsettled = [save for save in run.saves if not is_settled(scenario, save)]
    permitted.update(unsettled, [save for save in complete if save not in unsettled][-1:])
    permitted.update(save for save in run.saves if not is_superseded(run, save, complete))
    return select_referenced(run.saves, permitted)


def is_superseded(run, save, complete):
    """Whether a save of a higher step and a later write makes `save` garbage."""
    if save in complete:
        return True
    successors = list(complete)
    if not save.is_visibly_incomplete:
        successors += (
            other
            for other in run.saves
            if not other.is_visibly_incomplete
            and other.is_verified == save.is_verified
            and len(other.files) >= len(save.files)
        )
    return any(
        other.step > save.step and other.get_last_write() > save.get_last_write() for other in successors
    )


def is_present(scenario, run, save, keys):
    """Whether anything of `save` is in `keys`. Without its manifest, a native save is plain objects."""
    files = scenario.get_keys(run, save)
    if scenario.format.has_manifest:
        return any(key in keys for key, file in files.items() if file.role is Role.MARKER)
    return not keys.isdisjoint(files)


def format_saves(run, saves):
    return ", ".join(run.directory + save.name for save in sorted(saves, key=get_step))


def find_violations(scenario, first_keys, second_keys, is_disturbed):
    """Check the keys that are left after one collection, and after a second."""
    if lost_keys := scenario.get_unowned_objects().keys() - first_keys:
        yield Violation(
            "no_loss", f"deleted {len(lost_keys)} keys of no checkpoint, such as {min(lost_keys)}"
        )
    for run in scenario.runs:
        present = {save for save in run.saves if is_present(scenario, run, save, first_keys)}
        whole = {save for save in present if scenario.get_keys(run, save).keys() <= first_keys}
        if lost := get_required_saves(scenario, run) - whole:
            yield Violation("no_loss", f"deleted {format_saves(run, lost)}")
        if partial := present - whole:
            yield Violation("no_partial", f"left a part of {format_saves(run, partial)}")
        if (scenario.policy.has_floor or not scenario.ending) and not any(
            save.is_resumable for save in whole
        ):
            yield Violation("resumable", f"left no resumable checkpoint in {run.directory!r}")
        excess = present - get_permitted_saves(scenario, run)
        if scenario.is_collected(run) and len(excess) > (MAX_FALLBACK_COUNT if is_disturbed else 0):
            yield Violation("bounded", f"kept {format_saves(run, excess)}")
    if late_keys := first_keys - second_keys:
        yield Violation("idempotent", f"a second run deleted {len(late_keys)} keys, such as {min(late_keys)}")
