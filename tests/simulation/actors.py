"""The actors that every layout has. An actor is an async function that takes the `Simulation`."""

import anyio

from asyncret.coordination.attempts import STALE_ATTEMPT_SECONDS
from tests.simulation.checker import HOLD_RECREATED


def choose_wait_timeout(random):
    return random.choice((0, 30, 30, 30, 1500))


async def attempt_run(simulation, run_id):
    """Make one attempt at the run `run_id`. Returns its report, or None if the process crashed or failed."""
    async with simulation.run_process("collector") as process:
        process.run_id = run_id
        return await process.store.collect(run_id)
    return None


async def run_collector(simulation):
    """Start and resume runs, including one that another collector is still executing."""
    random = simulation.random
    run_id = None
    await anyio.sleep(random.random())
    for _ in range(random.randint(1, 3)):
        if not run_id and simulation.run_ids and random.random() < 0.25:
            run_id = simulation.run_ids[-1]
        elif not run_id:
            run_id = f"r{len(simulation.run_ids)}"
            simulation.run_ids.append(run_id)
        report = await attempt_run(simulation, run_id)
        if (report and not report.needs_resume) or random.random() < 0.3:
            run_id = None
        await simulation.wait_for_trigger()


async def run_trainer(simulation):
    """Write to the target without the library, as the layout's trainer does."""
    await simulation.layout.run_trainer(simulation)


async def _choose_checkpoint(simulation):
    await simulation.wait_for_trigger()
    checkpoints = simulation.layout.list_checkpoints()
    return simulation.random.choice(checkpoints[:2] + checkpoints)  # the oldest are the most contended


async def restore_under_lease(simulation):
    """Read a checkpoint under a lease that renews itself."""
    random = simulation.random
    checker = simulation.checker
    key = await _choose_checkpoint(simulation)
    async with simulation.run_process("restorer") as process:
        ttl = random.choice((20, 120))
        wait = choose_wait_timeout(random)
        async with process.store.hold(simulation.to_relative_key(key), ttl=ttl, wait=wait) as lease:

            def is_in_force():
                return not process.is_dead and process.now() < lease.ends_at

            with checker.expect_protected(simulation.layout.get_required_keys(key), is_in_force) as grant:
                await anyio.sleep(random.choice((1, 10, ttl, 2 * ttl)))
        checker.require(not grant.lost_keys, 2, f"a restore lost {grant.lost_keys} without HoldLost")


async def _assert_protected(simulation, process, hold, keys):
    """Rely on `hold` for a random time. It outlives `process`, which added it."""

    def is_in_force():
        return hold.ends_at is None or process.now() < hold.ends_at

    with simulation.checker.expect_protected(keys, is_in_force):
        await simulation.wait_for_trigger()
        await anyio.sleep(simulation.random.choice((0, 30, 2000)))


async def restore_under_timed_hold(simulation):
    """Add a restore hold with a TTL, and renew it from another process, before or after it expires."""
    random = simulation.random
    layout = simulation.layout
    hold = None
    key = await _choose_checkpoint(simulation)
    async with simulation.run_process("restorer") as process:
        ttl = random.choice((60, 3000))
        hold = await process.store.add_hold(
            simulation.to_relative_key(key), kind="restore", ttl=ttl, wait=choose_wait_timeout(random)
        )
    if hold is None:
        return
    async with anyio.create_task_group() as group:
        group.start_soon(_assert_protected, simulation, process, hold, layout.get_required_keys(key))
        await simulation.wait_for_trigger()
        async with simulation.run_process("renewer") as renewer:
            renewed_hold = await renewer.store.renew_hold(hold.id)
        if renewer.succeeded:
            await _assert_protected(simulation, renewer, renewed_hold, layout.get_required_keys(key))


async def restore_after_run(simulation):
    """Restore once a run has had the time to finish, and so to strip checkpoints."""
    await anyio.sleep(60)
    await restore_under_timed_hold(simulation)


async def hold_evidence(simulation):
    """Add an evidence hold on one object, and later try to release it."""
    await simulation.wait_for_trigger()
    key = simulation.random.choice(sorted(simulation.bucket.visible))
    hold = None
    async with simulation.run_process("evidence holder") as process:
        wait = choose_wait_timeout(simulation.random)
        hold = await process.store.add_hold(simulation.to_relative_key(key), kind="evidence", wait=wait)
    if hold:
        await _assert_protected(simulation, process, hold, [key])
        async with simulation.run_process("releaser") as releaser:
            await releaser.store.release_hold(hold.id)
        if releaser.succeeded:
            simulation.released_hold_ids.add(hold.id)


async def hold_directory(simulation):
    """Hold a task's directory, which is granted during an open wave if that wave's keys in it are absent."""
    bucket = simulation.bucket
    directory = (await _choose_checkpoint(simulation)).rpartition("/")[0]
    keys = sorted(bucket.list_visible_keys(directory + "/"))
    hold = None
    with simulation.checker.expect_protected(keys, lambda: False) as before_grant:
        async with simulation.run_process("directory holder") as process:
            wait = choose_wait_timeout(simulation.random)
            relative_key = simulation.to_relative_key(directory)
            hold = await process.store.add_hold(relative_key, kind="evidence", wait=wait)
    if hold:
        held_keys = [key for key in keys if key in bucket.visible and key not in before_grant.lost_keys]
        await _assert_protected(simulation, process, hold, held_keys)


async def hold_after_stale_cleanup(simulation):
    """Add a hold after a run on another target has removed the stale registrations."""
    await anyio.sleep(STALE_ATTEMPT_SECONDS + 20)
    async with simulation.run_process("other collector", prefix="elsewhere/") as process:
        await process.store.collect()
    await simulation.random.choice((restore_under_timed_hold, hold_evidence))(simulation)


async def hold_all_after_wave_deadline(simulation):
    """Hold every object once a crashed run's wave is past its deadline, while its deletes can still land."""
    await anyio.sleep(simulation.random.uniform(200, 400))
    keys = sorted(simulation.bucket.visible)
    hold = None
    async with simulation.run_process("evidence holder") as process:
        hold = await process.store.add_hold(*map(simulation.to_relative_key, keys), kind="evidence", wait=0)
    if hold:
        with simulation.checker.expect_protected(keys, lambda: True):
            await anyio.sleep(2000)


async def release_all_holds(simulation):
    """Release every hold in force, as an operator would from `hold list`."""
    async with simulation.run_process("operator") as process:
        for hold_id in sorted({hold.id for hold in await process.store.holds() if hold.in_force}):
            if hold_id in simulation.released_hold_ids:
                simulation.checker.count_exclusion(HOLD_RECREATED)
            await process.store.release_hold(hold_id)


HOLDERS = (
    restore_under_lease,
    restore_under_lease,
    restore_under_timed_hold,
    hold_evidence,
    hold_directory,
    hold_after_stale_cleanup,
)
