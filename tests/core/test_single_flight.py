"""Concurrent callers share an operation only if it began after their call."""

import anyio
import pytest

from asyncret.core.single_flight import SingleFlight

pytestmark = pytest.mark.anyio


async def test_single_flight_callers_during_an_operation_share_the_next():
    single_flight, release, started, seen = SingleFlight(), anyio.Event(), [], []

    async def operate():
        started.append(None)
        await release.wait()

    async def call():
        await single_flight.run(operate)
        seen.append(len(started))

    async with anyio.create_task_group() as group:
        group.start_soon(call)
        await anyio.wait_all_tasks_blocked()
        for _ in range(3):
            group.start_soon(call)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert seen == [1, 2, 2, 2]


async def test_single_flight_failed_operation_serves_no_caller():
    single_flight, errors = SingleFlight(), []

    async def fail():
        await anyio.lowlevel.checkpoint()
        raise OSError

    async def call():
        try:
            await single_flight.run(fail)
        except OSError as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(call)
    assert len(errors) == 3
