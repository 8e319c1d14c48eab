"""Create-only writes under pins, and the append to a numbered sequence of keys that is built on them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

from asyncret.coordination.create_only import require_create_only
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS, HoldManager
from asyncret.coordination.lease import Lease
from asyncret.coordination.process_locks import lock_record
from asyncret.coordination.target import Target
from asyncret_backends.errors import AlreadyExists, DeadlinePassed
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import PutResult

PIN_TTL_SECONDS = 300.0
# Several numbers are pinned together, so that a writer that loses a race needs no second handshake.
PINNED_NUMBER_COUNT = 32
# Pins keys for a block, in a store that is known to enforce create-only writes.
PinAcquirer = Callable[[Sequence[str]], AbstractAsyncContextManager[Lease]]


async def create_pinned(store: ObjectStore, key: str, body: bytes, *pins: Lease) -> PutResult:
    """Create the object `key` while `pins` are in force.

    If a request is unanswered, the pins are left to expire, not released. Otherwise that request could take
    effect after the manifest has been collected, and write it again without its objects.

    Raises:
        AlreadyExists: Another writer created `key`.
        DeadlinePassed: A pin was due to expire before the request was sent.
        HoldLost: A pin has expired or was released.
    """
    async with AsyncExitStack() as locks:
        for pin in pins:
            await locks.enter_async_context(lock_record(pin.control.files, pin.hold.record_key))
            await pin.confirm()
        in_flight = True
        try:
            result = await store.put(key, body, create_only=True, deadline=min(pin.ends_at for pin in pins))
            in_flight = result.in_flight
            return result
        except AlreadyExists as error:
            in_flight = error.in_flight
            raise
        finally:
            for pin in pins:
                pin.must_lapse |= in_flight


async def append_numbered(
    target: Target,
    *,
    get_key: Callable[[int], str],
    find_next_number: Callable[[], Awaitable[int]],
    build_body: Callable[[int, Lease], Awaitable[bytes]],
    pins: Sequence[Lease] = (),
    get_extra_keys: Callable[[int], Iterable[str]] = lambda number: (),
    pinned_number_count: int = PINNED_NUMBER_COUNT,
    wait: float = HANDSHAKE_TIMEOUT_SECONDS,
    expected_number: int | None = None,
    acquire_pin: PinAcquirer | None = None,
) -> tuple[int, PutResult]:
    """Create the next object of a numbered sequence, and return its number and the result of its write.

    The number is chosen only after its key is pinned. Otherwise another writer could use it, and a collector
    delete it again, before this write takes effect; or a second delete of it could be in flight.

    Args:
        target: The target to which the keys are relative.
        get_key: Returns the key of a number.
        find_next_number: Returns the next unused number. It is called again before each try.
        build_body: Returns the object's bytes, given its number and the pin on its key.
        pins: Pins that the caller already has, which must be in force for the write.
        get_extra_keys: Returns other keys to pin, given the first pinned number.
        pinned_number_count: How many consecutive numbers one handshake pins.
        wait: The handshake's timeout, in seconds.
        expected_number: A guess of the first number to pin, which saves a call of `find_next_number`.
        acquire_pin: Replaces `HoldManager` as the source of pins.
    """

    @asynccontextmanager
    async def acquire_default_pin(keys: Sequence[str]) -> AsyncIterator[Lease]:
        ttl = min((pin.ttl for pin in pins), default=PIN_TTL_SECONDS)
        async with HoldManager(target).acquire_lease(keys, "pin", ttl, wait=wait) as pin:
            await require_create_only(pin.control)
            yield pin

    number = expected_number or await find_next_number()
    while True:
        pinned_numbers = range(number, number + pinned_number_count)
        keys = [*map(get_key, pinned_numbers), *get_extra_keys(number)]
        async with (acquire_pin or acquire_default_pin)(keys) as pin:
            while (number := await find_next_number()) in pinned_numbers:
                body = await build_body(number, pin)
                with suppress(AlreadyExists, DeadlinePassed):
                    return number, await create_pinned(target.store, get_key(number), body, *pins, pin)
