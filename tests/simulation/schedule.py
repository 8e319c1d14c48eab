"""One seed's schedule: a setup, a phase with faults, and a fault-free phase in which all runs must finish.

In a *solo* schedule one run has the store to itself, and its result is compared with a fault-free run's.
"""

import math
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from random import Random
from unittest.mock import patch

import anyio

from asyncret.artifacts.file_history import history_cache, retention, trim_journals
from asyncret.collector import plan, plan_executor
from asyncret.coordination.attempts import INBOX_PREFIX, LIVE_PREFIX, is_wave_key
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.sources.bucket import partial_listing, shared_loader
from asyncret.sources.bucket.guard import Guard
from asyncret_backends.tasks import open_task_group
from tests.simulation import actors, versions
from tests.simulation.client import FAULTS
from tests.simulation.library import LibraryLayout
from tests.simulation.native import NativeLayout
from tests.simulation.simulation import PRODUCT_LAYOUTS, Setup, Simulation
from tests.simulation.stripping import StrippingLayout
from tests.simulation.torch_dcp import TorchDcpLayout
from tests.support.fake_bucket import DAY

LAYOUTS = {
    "native": NativeLayout,
    "torch-dcp": TorchDcpLayout,
    "library": LibraryLayout,
    "stripping": StrippingLayout,
}
MAX_BLOCKING_SECONDS = 23 * 60  # for which a dead run may block a hold or a resume
SOLO_PROBABILITY = 0.15
PURGE_PROBABILITY = 0.2  # in a versioned bucket
UNDO_PROBABILITY = 0.2  # likewise, or with an archive
ARCHIVE_PROBABILITY = 0.2


@dataclass
class ScheduleResult:
    seed: int
    setup: Setup
    violations: list[str]
    counts: Counter
    events: list[tuple]

    def format_trace(self):
        """Return one line for each event."""
        return [f"{time:10.3f} " + " ".join(filter(None, fields)) for time, *fields in self.events]


def draw_setup(random, *, is_solo, layouts):
    guard = random.choice(("etag", "versioned"))
    # A max age below a request's lifetime produces races that a week's retention never has.
    max_age = 7 * DAY if is_solo else random.choice((7 * DAY, 30, 30))
    keep_last, max_checkpoints = random.choice(((None, None), (None, None), (2, None), (None, 1)))
    layout = random.choice(layouts)
    versioned = guard == "versioned" or random.random() < 0.2
    has_archive = layout != "library" and random.random() < ARCHIVE_PROBABILITY
    return Setup(
        layout=layout,
        guard=guard,
        versioned=versioned,
        purge_after=random.choice((5, 5, 600)) if versioned and random.random() < PURGE_PROBABILITY else None,
        has_archive=has_archive,
        has_idle_task=random.random() < 0.4,
        has_undo=(versioned or has_archive) and layout != "library" and random.random() < UNDO_PROBABILITY,
        prefix=random.choice(("", "", "team/")),
        page_size=random.choice((1000, 1000, 1000, 4)),
        max_age=max_age,
        keep_last=keep_last,
        max_checkpoints=max_checkpoints,
        settle=random.choice((30, 30, 600)),
        faults=tuple(random.sample(FAULTS, random.choice((1, 2, 3, len(FAULTS))))),
        fault_rate=random.choice((0.01, 0.03) if is_solo else (0.001, 0.004, 0.01, 0.03)),
    )


async def _run_inline(function, *arguments):
    return function(*arguments)


@contextmanager
def _patch_for_simulation(random, *, is_library):
    """Draw ids from the seed, use no threads, and sometimes shrink batches so that a run has many waves."""
    id_random = Random(random.random())
    with ExitStack() as stack:
        stack.enter_context(patch("secrets.token_hex", lambda size: id_random.randbytes(size).hex()))
        stack.enter_context(patch("anyio.to_thread.run_sync", _run_inline))
        # A simulated bucket is never too large to list within a wave, however long its process pauses.
        stack.enter_context(patch.object(shared_loader, "MAX_LOAD_SECONDS", math.inf))
        if random.random() < 0.3:
            stack.enter_context(patch.object(plan, "PLAN_BATCH_SIZE", 2))
            stack.enter_context(patch.object(plan_executor, "FIRST_WAVE_SIZE", 2))
            stack.enter_context(patch.object(Guard, "wave_size", 2))
        if random.random() < 0.3:
            stack.enter_context(patch.object(partial_listing, "MAX_FULLY_LISTED_TASK_KEYS", 0))
        if is_library and random.random() < 0.5:
            # Short histories then batch their trims, store their caches and lose their old journals too.
            stack.enter_context(patch.object(retention, "KEEP_PER_LATE_BOUNDARY", 2))
            stack.enter_context(patch.object(history_cache, "MAX_UNSAVED_BOUNDARIES", 1))
            stack.enter_context(patch.object(trim_journals, "MAX_TRIM_JOURNALS", 1))
        yield


async def _run_concurrent_actors(simulation):
    random = simulation.random
    drawn_actors = [actors.run_collector, actors.run_collector]
    drawn_actors += random.sample(simulation.layout.actors, random.randint(1, 2))
    drawn_actors += random.sample(actors.HOLDERS, random.randint(0, 2))
    if simulation.setup.has_undo:
        drawn_actors.append(versions.undo_random_runs)
    async with open_task_group() as group:
        for actor in simulation.setup.actors or drawn_actors:
            group.start_soon(actor, simulation)


async def _run_solo_collector(simulation):
    """Make up to four attempts at one run, with no other actor."""
    simulation.run_ids.append("r0")
    for _ in range(4):
        report = await actors.attempt_run(simulation, "r0")
        if report and not report.needs_resume:
            return
        await anyio.sleep(simulation.random.choice((0, 0, 100, 2000)))


async def _finish_runs(simulation):
    """Stop the faults, check that dead runs block no hold, and resume every unfinished run."""
    simulation.injects_faults = False
    await anyio.sleep(MAX_BLOCKING_SECONDS)
    checker = simulation.checker
    if any(is_wave_key(key) for key in simulation.bucket.keys() if LIVE_PREFIX in key):
        async with simulation.run_process("operator") as process:
            keys = [simulation.to_relative_key(key) for key in sorted(simulation.bucket.visible)]
            await process.store.add_hold(*keys, kind="evidence", wait=0)
        checker.require(process.succeeded, 5, "a dead run still blocks a hold")
    if any("/holds/" in key for key in simulation.bucket.keys()):
        await actors.release_all_holds(simulation)
    checker.archive.resolve_conflicts()
    for run_id in simulation.run_ids:
        run = checker.runs[run_id]
        if run.is_abandoned:
            continue
        if len(run.settled) < len(run.planned) or not (run.is_sealed or len(simulation.run_ids) > 1):
            report = await actors.attempt_run(simulation, run_id)
            checker.require(report and not report.needs_resume, 5, f"run {run_id} does not resume")


async def _repeat_undos(simulation):
    """Repeat every attempted undo, to restore what it deferred. If there was none, undo the first run."""
    checker = simulation.checker
    sealed_ids = [run_id for run_id in simulation.run_ids if checker.runs[run_id].is_sealed]
    if not simulation.setup.versioned:  # the undo of a run that archived nothing is then refused
        sealed_ids = [run_id for run_id in sealed_ids if checker.runs[run_id].planned]
    undone_ids = [run_id for run_id in sealed_ids if run_id in checker.versions.undone_run_ids.values()]
    for run_id in undone_ids or sealed_ids[:1]:
        checker.versions.check_undone(run_id, await versions.undo_run(simulation, run_id))


async def _collect_remaining_garbage(simulation):
    """Let everything expire, collect it, and check the final state."""
    require = simulation.checker.require
    purge_after = simulation.setup.purge_after
    await anyio.sleep(8 * DAY)
    simulation.checker.archive.resolve_conflicts()
    require(await actors.attempt_run(simulation, "last"), 5, "a new run fails without faults")
    if purge_after:
        await anyio.sleep(purge_after + 2)
        require(await actors.attempt_run(simulation, "purge"), 5, "a purge fails without faults")
        version_ids = simulation.checker.versions.find_garbage()
        require(not version_ids, 7, f"noncurrent versions remain: {version_ids}")
    simulation.checker.check_repaired()
    simulation.checker.check_journals()
    async with simulation.run_process("operator") as process:
        eligible_count = (await process.store.plan()).totals.eligible
    require(process.succeeded and not eligible_count, 7, "a second plan fails or is not empty")
    garbage_keys = simulation.layout.find_garbage()
    require(not garbage_keys, 7, f"garbage remains: {garbage_keys}")
    attempt_keys = [
        key
        for key in simulation.bucket.keys()
        if CONTROL_PREFIX + LIVE_PREFIX in key or CONTROL_PREFIX + INBOX_PREFIX in key
    ]
    require(all(map(is_wave_key, attempt_keys)), 7, f"records of dead attempts remain: {attempt_keys}")


def _create_simulation(setup, seed):
    simulation = Simulation(setup, LAYOUTS[setup.layout], Random(f"{seed} schedule"))
    simulation.layout.populate_bucket()
    simulation.bucket.observer = simulation.checker
    return simulation


def _describe_objects(simulation):
    """Return what an undo must restore: each write, or without versions only its content."""
    is_versioned = simulation.setup.versioned
    return {key: write if is_versioned else write.body for key, write in simulation.bucket.visible.items()}


async def _run_phases(simulation, expected_keys):
    """Run the schedule. `expected_keys` is what a fault-free run leaves if it is solo, and else None."""
    setup = simulation.setup
    require = simulation.checker.require
    is_solo = expected_keys is not None
    initial_objects = _describe_objects(simulation)
    if is_solo:
        await _run_solo_collector(simulation)
    else:
        await _run_concurrent_actors(simulation)
    await _finish_runs(simulation)
    if is_solo:
        differing_keys = sorted(simulation.bucket.visible.keys() ^ expected_keys)
        require(not differing_keys, 5, f"the resumed and the fault-free run differ in {differing_keys}")
    if setup.has_undo:
        await _repeat_undos(simulation)
        if is_solo and not setup.purge_after:
            require(_describe_objects(simulation) == initial_objects, 5, "undo left objects hidden")
    await _collect_remaining_garbage(simulation)


def _collect_without_faults(setup, seed):
    """Return the keys that one fault-free run leaves in a copy of the schedule's bucket."""
    reference = _create_simulation(setup, seed)
    reference.injects_faults = False
    reference.loop.run_until_complete(actors.attempt_run(reference, "r0"))
    return set(reference.bucket.visible)


def run_schedule(seed, **focus):
    """Run the schedule of `seed`. `focus` fixes fields of `Setup`, which are otherwise drawn from it."""
    random = Random(seed)
    is_solo = random.random() < SOLO_PROBABILITY and not focus
    # A search for one broken step gains nothing from the variants of the first two, unless it names one.
    layouts = [name for name in LAYOUTS if not (focus and name in PRODUCT_LAYOUTS)]
    setup = draw_setup(random, is_solo=is_solo, layouts=layouts)
    if focus:
        setup = replace(setup, **{"purge_after": None, "has_undo": False, "has_archive": False} | focus)
    simulation = _create_simulation(setup, seed)
    with _patch_for_simulation(random, is_library=setup.layout == "library"):
        try:
            expected_keys = _collect_without_faults(setup, seed) if is_solo else None
            simulation.loop.run_until_complete(_run_phases(simulation, expected_keys))
        except Exception:
            simulation.checker.violations.append(f"undocumented failure: {traceback.format_exc()}")
    counts = simulation.counts
    counts[f"schedules: {setup.layout}, {setup.guard}"] += 1
    counts["schedules compared with a fault-free run"] += is_solo
    return ScheduleResult(seed, setup, simulation.checker.violations, counts, simulation.events)
