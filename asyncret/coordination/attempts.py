"""The registry of live attempts. An attempt is one process's execution of a run.

Its keys are `live/<attempt id>~registered`, `~beat` and `~wave-<n>`, and `inbox/<attempt id>~<notice id>`.
"""

import secrets
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import count

import anyio

from asyncret.coordination import records
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.heartbeat import EMPTY_HEARTBEAT, send_heartbeats
from asyncret.coordination.process_locks import is_record_locked, lock_record
from asyncret.coordination.records import Notice, Registration, WaveRecord
from asyncret.coordination.wave_state import WaveState, get_wave_state
from asyncret.core.errors import RunTakenOver
from asyncret.core.process import get_process_identity
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo, PutResult

LIVE_PREFIX = "live/"
INBOX_PREFIX = "inbox/"
HEARTBEAT_INTERVAL_SECONDS = 60
STALE_ATTEMPT_SECONDS = 10 * HEARTBEAT_INTERVAL_SECONDS


def parse_attempt_id(key: str) -> str:
    """Return the attempt id in a key under `LIVE_PREFIX` or `INBOX_PREFIX`."""
    return key.partition("/")[2].rpartition("~")[0]


def parse_attempt_run_id(key: str) -> str:
    """Return the run id in a key under `LIVE_PREFIX` or `INBOX_PREFIX`."""
    return parse_attempt_id(key).partition("~")[0]


def is_wave_key(key: str) -> bool:
    return key.rpartition("~")[2].startswith("wave-")


def _is_registration_key(key: str) -> bool:
    return key.endswith("~registered")


class AttemptRegistration:
    """One attempt's entry in the registry, and the notices that holders have sent to it.

    An attempt id is never reused, so a cleared registration remains cleared.
    """

    def __init__(self, control: ControlDirectory, run_id: str) -> None:
        self.control = control
        self.run_id = run_id
        self.attempt_id = f"{run_id}~{secrets.token_hex(6)}"
        self.notices: dict[str, Notice] = {}  # by key; a notice applies until the attempt ends
        self.write_result: PutResult | None = None  # of the registration
        self._wave_numbers = count(1)
        self._registration_listing: list[ObjectInfo] = []

    def get_live_key(self, suffix: str) -> str:
        return f"{LIVE_PREFIX}{self.attempt_id}~{suffix}"

    def allocate_wave_key(self) -> str:
        return self.get_live_key(f"wave-{next(self._wave_numbers)}")

    async def register(self, target_prefix: str) -> None:
        key = self.get_live_key("registered")
        registration = Registration(target=target_prefix, owner=get_process_identity())
        self.write_result = await records.write(self.control.files, key, registration)
        self._registration_listing = await self.control.files.list_prefix(key)

    async def poll_notices(self) -> None:
        """Add new notices to `notices`. Raises `RunTakenOver` if the registration has been cleared.

        The inbox is read first, because whoever clears an attempt deletes its registration before its inbox.
        """
        await self._read_inbox()
        await self._confirm_registration()

    async def list_inbox(self) -> list[ObjectInfo]:
        return await self.control.files.list_prefix(f"{INBOX_PREFIX}{self.attempt_id}~")

    async def clear_earlier_attempts(self) -> None:
        """Clear the registration of every other attempt of this run."""
        live_entries = await self.control.files.list_prefix(f"{LIVE_PREFIX}{self.run_id}~")
        attempt_ids = {parse_attempt_id(entry.key) for entry in live_entries} - {self.attempt_id}
        await _clear_registrations(self.control, attempt_ids, live_entries)

    async def _read_inbox(self) -> None:
        files = self.control.files
        new_keys = [entry.key for entry in await self.list_inbox() if entry.key not in self.notices]
        notices = await map_concurrently(lambda key: records.read(files, key, Notice), new_keys)
        self.notices.update((key, notice) for key, notice in zip(new_keys, notices, strict=True) if notice)

    async def _confirm_registration(self) -> None:
        # A delayed first try of the write can recreate a cleared registration, but with a later time.
        listing = await self.control.files.list_prefix(self.get_live_key("registered"))
        if not listing or listing != self._registration_listing:
            raise RunTakenOver(self.run_id)


@asynccontextmanager
async def register_attempt(
    control: ControlDirectory, run_id: str, target_prefix: str
) -> AsyncIterator[AttemptRegistration]:
    """Register a new attempt of `run_id`, and send its heartbeats until the block ends."""
    attempt = AttemptRegistration(control, run_id)
    files = control.files
    registration_key = attempt.get_live_key("registered")
    heartbeat_key = attempt.get_live_key("beat")
    started_at = anyio.current_time()
    try:
        await attempt.register(target_prefix)
        async with (
            lock_record(files, registration_key),
            send_heartbeats(
                files, heartbeat_key, EMPTY_HEARTBEAT, interval_seconds=HEARTBEAT_INTERVAL_SECONDS
            ),
        ):
            yield attempt
    finally:
        async with shielded_cleanup():
            if attempt.write_result and anyio.current_time() - started_at < HEARTBEAT_INTERVAL_SECONDS:
                await files.discard_writes({registration_key: attempt.write_result})
            else:
                await files.discard([registration_key, heartbeat_key])
            await _discard_entries(control, await attempt.list_inbox())


async def clear_stale_attempts(control: ControlDirectory) -> list[ObjectInfo]:
    """Clear the attempts that have written nothing for `STALE_ATTEMPT_SECONDS`, and delete orphaned notices.

    Returns the entries of all wave records, which are kept until they have lapsed and are repaired.
    """
    # Inboxes are listed first, so that an attempt that is missing from the next listing has ended.
    notice_entries = await control.files.list_prefix(INBOX_PREFIX)
    live_entries = await control.files.list_prefix(LIVE_PREFIX)
    stale_ids = _find_stale_attempt_ids(live_entries, control.bucket.now())
    await _clear_registrations(control, stale_ids, live_entries)
    registered_ids = {
        parse_attempt_id(entry.key) for entry in live_entries if _is_registration_key(entry.key)
    }
    active_ids = registered_ids - stale_ids
    orphans = [entry for entry in notice_entries if parse_attempt_id(entry.key) not in active_ids]
    await _discard_entries(control, orphans)
    return [entry for entry in live_entries if is_wave_key(entry.key)]


def _find_stale_attempt_ids(live_entries: Sequence[ObjectInfo], now: float) -> set[str]:
    recent_entries = [entry for entry in live_entries if now - entry.modified < STALE_ATTEMPT_SECONDS]
    recent_ids = {parse_attempt_id(entry.key) for entry in recent_entries}
    return {parse_attempt_id(entry.key) for entry in live_entries} - recent_ids


async def _clear_registrations(
    control: ControlDirectory, attempt_ids: Collection[str], live_entries: Iterable[ObjectInfo]
) -> None:
    """Delete these attempts' registrations, which stops them at their next wave. Wave records are kept."""
    entries = [entry for entry in live_entries if parse_attempt_id(entry.key) in attempt_ids]
    await _discard_entries(control, (entry for entry in entries if not is_wave_key(entry.key)))


async def _discard_entries(control: ControlDirectory, entries: Iterable[ObjectInfo]) -> None:
    if keys := [entry.key for entry in entries]:
        await control.files.discard(keys)


async def list_live_runs(control: ControlDirectory) -> list[tuple[str, str]]:
    """Return the run id and target prefix of each registration and each open wave."""
    runs = []
    for entry in await control.files.list_prefix(LIVE_PREFIX):
        if _is_registration_key(entry.key):
            if registration := await records.read(control.files, entry.key, Registration):
                runs.append((parse_attempt_run_id(entry.key), registration.target))
        elif is_wave_key(entry.key):
            wave = await records.read(control.files, entry.key, WaveRecord)
            if wave and await get_wave_state(control, entry.key, wave) is WaveState.OPEN:
                runs.append((parse_attempt_run_id(entry.key), wave.target))
    return runs


async def is_wave_owner_alive(control: ControlDirectory, wave_key: str) -> bool:
    """Whether the wave's process holds the lock on its registration. False on a store without locks."""
    return await is_record_locked(control.files, f"{LIVE_PREFIX}{parse_attempt_id(wave_key)}~registered")
