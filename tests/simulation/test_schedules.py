"""The seeded simulation: the promises hold, a seed replays exactly, and every broken step is detected."""

import os
import re
import subprocess
import sys

import pytest

from tests.simulation.actors import restore_under_lease, run_collector
from tests.simulation.breaks import BREAKS, DELAYS, PAUSES, SHORT_RETENTION, STRIPPED_RESTORES
from tests.simulation.client import FAULTS
from tests.simulation.schedule import run_schedule
from tests.support.launch import ROOT

MIN_SCHEDULE_COUNT = 150  # more are run until every fault and race has occurred
# Any change to the product's requests changes every schedule, so tests search instead of naming a seed.
SEARCHED_SEEDS = range(3000)


async def run_committer(simulation):
    await simulation.layout.run_committer(simulation)


async def run_data_users(simulation):
    await simulation.layout.run_data_users(simulation)


# The events that fewer than one in thirty schedules have, each with the setup that makes it common.
RARE_EVENT_FOCUS = {
    "committer refused (wave_open)": {
        "layout": "native",
        "actors": (run_collector, *[run_committer] * 4),
        **DELAYS,
    },
    "restorer refused (hold_lost)": {"actors": (run_collector, *[restore_under_lease] * 3), **PAUSES},
    "restorer refused (stripped)": STRIPPED_RESTORES,
    "reaper succeeded": {"layout": "library"},
    "read a checkpoint": {"layout": "library"},
    "archive conflicts resolved": {"layout": "torch-dcp", "has_archive": True, **SHORT_RETENTION},
    "objects copied back by undo": {
        "has_archive": True,
        "has_undo": True,
        "guard": "etag",
        "versioned": False,
    },
    **{
        event: {"layout": "library", "actors": (run_data_users,) * 3}
        for event in (
            *(f"{role} succeeded" for role in ("publisher", "renamer", "deleter")),
            *(f"{role} succeeded" for role in ("approver", "batcher", "lister")),
            *("approver refused (version_conflict)", "transactions aborted", "versions under a shared name"),
            "read a version",
        )
    },
}


@pytest.mark.integration
def test_schedules_with_every_fault_and_race_keep_the_promises():
    missing_events = {
        *(f"fault: {fault}" for fault in FAULTS),
        *(f"journaled skipped {reason}" for reason in ("changed", "active_restore", "referenced")),
        "collector refused (taken_over)",
        "committer refused (wave_open)",
        "restorer refused (hold_lost)",
        *(f"{role} succeeded" for role in ("saver", "agent", "reaper", "publisher", "renamer", "deleter")),
        *(f"{role} succeeded" for role in ("approver", "batcher", "lister")),
        *("approver refused (version_conflict)", "transactions aborted", "versions under a shared name"),
        *(f"read a {label}" for label in ("checkpoint", "boundary", "version")),
        *("versions purged", "markers purged", "objects restored by undo", "undo holds checked"),
        *("objects archived", "archive conflicts resolved", "objects copied back by undo"),
        *("optimizer files stripped", "restorer refused (stripped)"),
        "directory holder succeeded",
        *("history caches stored", "trim journals discarded"),
        "schedules compared with a fault-free run",
    }
    for seed in SEARCHED_SEEDS:
        if seed >= MIN_SCHEDULE_COUNT and not missing_events:
            break
        focus = RARE_EVENT_FOCUS.get(min(missing_events), {}) if seed >= MIN_SCHEDULE_COUNT else {}
        result = run_schedule(seed, **focus)
        assert result.violations == [], f"seed {seed}, focus {focus}"
        missing_events -= {event for event, count in result.counts.items() if count > 0}
    assert not missing_events


def trace_in_subprocess(*, hash_seed, first_seed, count):
    arguments = ("-m", "tests.simulation.soak", "--trace", f"--first={first_seed}", f"--count={count}")
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    output = subprocess.check_output([sys.executable, *arguments], env=environment, cwd=ROOT, text=True)
    return re.findall(r"(?m)^ *\d+\.\d{3} .*", output)


@pytest.mark.integration
def test_schedule_in_another_process_has_the_same_trace():
    expected_lines = [line for seed in range(5, 20) for line in run_schedule(seed).format_trace()]
    assert len(expected_lines) > 1500
    assert trace_in_subprocess(hash_seed=1, first_seed=5, count=15) == expected_lines
    assert trace_in_subprocess(hash_seed=2, first_seed=0, count=20)[-len(expected_lines) :] == expected_lines


@pytest.mark.parametrize("name", BREAKS)
def test_break_patches_existing_attributes(name):
    for owner, attribute, _ in BREAKS[name].patches:
        assert hasattr(owner, attribute)


@pytest.mark.integration
@pytest.mark.parametrize("name", [name for name, step_break in BREAKS.items() if not step_break.is_rare])
def test_simulation_with_broken_step_finds_a_violation(name):
    step_break = BREAKS[name]

    def has_expected_violation(seed):
        violations = run_schedule(seed, **step_break.focus).violations
        return any(re.match(step_break.violation_pattern, violation) for violation in violations)

    with step_break.apply_patches():
        seed = next(filter(has_expected_violation, SEARCHED_SEEDS), None)
    assert seed is not None
    assert run_schedule(seed, **step_break.focus).violations == []
