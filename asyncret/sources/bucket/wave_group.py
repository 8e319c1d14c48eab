"""Keeps the concurrent waves of an attempt in step, so that they share the reads that each of them needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from asyncret.coordination.attempts import AttemptRegistration
from asyncret.core.single_flight import SingleFlight

MAX_ANNOUNCEMENT_WAIT_SECONDS = 2.0  # so that one stalled write does not delay every wave


class WaveGroup:
    """The waves of the attempt that has `registration`."""

    def __init__(self, registration: AttemptRegistration) -> None:
        self.registration = registration
        self._poll = SingleFlight()
        self._announcing_count = 0
        self._all_announced = anyio.Event()

    @asynccontextmanager
    async def announce_together(self) -> AsyncIterator[None]:
        """After the block, which writes a wave's record, wait for the waves that are still writing theirs."""
        if not self._announcing_count:
            self._all_announced = anyio.Event()
        all_announced = self._all_announced
        self._announcing_count += 1
        try:
            yield
        finally:
            self._announcing_count -= 1
            if not self._announcing_count:
                all_announced.set()
        if self._announcing_count:
            with anyio.move_on_after(MAX_ANNOUNCEMENT_WAIT_SECONDS):
                await all_announced.wait()

    async def poll_notices(self) -> None:
        """As `AttemptRegistration.poll_notices`. It begins after this call, so after the announcement."""
        await self._poll.run(self.registration.poll_notices)
