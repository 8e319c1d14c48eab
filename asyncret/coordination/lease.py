"""A hold that its owner renews in the background."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

import anyio

from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.heartbeat import EMPTY_HEARTBEAT, run_in_background
from asyncret.coordination.hold_records import Hold, discard_holds
from asyncret.coordination.watchdog import WATCHDOG
from asyncret.core.errors import HoldLost
from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import PutResult

RENEWALS_PER_TTL = 3
MIN_RENEWAL_INTERVAL_SECONDS = 0.01
# The fraction of `ttl` that remains when the watchdog renews. The event loop is due to renew at 2/3.
WATCHDOG_THRESHOLD = 0.6
MAX_WATCHDOG_CHECKS_PER_TTL = 20


class Lease:
    """A hold that expires unless its owner renews it. `Store.hold` yields one.

    Attributes:
        control: The control directory that stores the hold.
        hold: The hold as it was first written, with keys relative to the root of `control`.
        ttl: The seconds for which the lease lasts after each renewal.
        ends_at: When the lease expires unless it is renewed, in epoch seconds by the store's clock.
        must_lapse: Set when an unanswered write that the lease covers may still take effect. The lease is
            then left to expire, not released.
        is_released: Whether `keep_alive` has deleted the record.
    """

    def __init__(
        self,
        control: ControlDirectory,
        hold: Hold,
        ttl: float,
        *,
        write_result: PutResult | None = None,
        confirm_from: float = 0.0,
    ) -> None:
        self.control = control
        self.hold = hold
        self.ttl = ttl
        self.ends_at = hold.ends_at or 0.0
        self.must_lapse = False
        self.is_released = False
        self._write_result = write_result  # of the record, while that is the hold's only object
        self._confirm_from = confirm_from  # before this time, `confirm` does not look for a release

    @property
    def id(self) -> str:
        """The id of the hold."""
        return self.hold.id

    def check(self) -> None:
        """Check that the lease has not expired, without sending a request.

        Raises:
            HoldLost: The store's clock has reached `ends_at`.
        """
        if self.control.bucket.now() >= self.ends_at:
            raise HoldLost(f"hold {self.id} expired before it was renewed; its keys may have been deleted")

    async def confirm(self) -> None:
        """Check that the lease has been in force since it was granted.

        Raises:
            HoldLost: The lease has expired, or another process has released it.
        """
        self.check()
        if self.control.bucket.now() >= self._confirm_from:
            with suppress(StoreError):
                await self._require_record(self.control.files)

    @asynccontextmanager
    async def keep_alive(self) -> AsyncIterator[None]:
        """Renew the lease until the block ends, then release it. `Store.hold` calls this itself.

        Raises:
            HoldLost: The lease expired or was released by another process. The block is cancelled.
        """
        can_reopen = self.control.bucket.can_reopen
        try:
            with WATCHDOG.run_task(self._renew_when_overdue) if can_reopen else nullcontext():
                async with run_in_background(self._renew_periodically):
                    yield
        finally:
            if not self.must_lapse:
                async with shielded_cleanup():
                    if self._write_result:
                        await self.control.files.discard_writes({self.hold.record_key: self._write_result})
                    else:
                        await discard_holds(self.control, [self.hold])
                    self.is_released = True

    def _get_remaining_seconds(self) -> float:
        return self.ends_at - self.control.bucket.now()

    async def _require_record(self, files: ObjectStore) -> None:
        if await files.get(self.hold.record_key) is None:
            raise HoldLost(f"hold {self.id} was released by another process; its keys may have been deleted")

    async def _renew(self, files: ObjectStore) -> None:
        sent_at = self.control.bucket.now()
        self._write_result = None
        # The heartbeat has its own key, since rewriting the record would recreate a released hold.
        await files.put(self.hold.beat_key, EMPTY_HEARTBEAT, deadline=self.ends_at)
        # A heartbeat that arrives late renews nothing: a collector may have seen the lease expired.
        self.check()
        await self._require_record(files)
        # A renewal that was suspended in a blocked event loop finishes after the watchdog's later ones.
        self.ends_at = max(self.ends_at, sent_at + self.ttl)

    async def _renew_periodically(self) -> None:
        """Runs in the owner's event loop. After a failed renewal, the next try comes sooner."""
        while True:
            interval = min(self.ttl, self._get_remaining_seconds()) / RENEWALS_PER_TTL
            await anyio.sleep(max(interval, MIN_RENEWAL_INTERVAL_SECONDS))
            self.check()
            with anyio.move_on_after(self._get_remaining_seconds()), suppress(StoreError):
                await self._renew(self.control.files)

    def _get_watchdog_delay(self) -> float:
        return self._get_remaining_seconds() - WATCHDOG_THRESHOLD * self.ttl

    async def _renew_when_overdue(self) -> None:
        """Runs in the watchdog's thread. A lost lease is reported by the owner's event loop."""
        with suppress(HoldLost):
            while True:
                await anyio.sleep(max(self._get_watchdog_delay(), self.ttl / MAX_WATCHDOG_CHECKS_PER_TTL))
                self.check()
                if self._get_watchdog_delay() <= 0:
                    with suppress(StoreError):
                        async with WATCHDOG.connect(self.control.bucket) as bucket:
                            await self._renew(ControlDirectory(bucket, self.control.root).files)
