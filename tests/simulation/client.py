"""One process's client of the bucket. It injects faults, and retries as `S3Store` does."""

import asyncio
import math
from contextlib import suppress

from asyncret.core.keys import CONTROL_PREFIX
from asyncret_backends.capabilities import Capabilities, Copying
from asyncret_backends.conditions import SIGNATURE_LIFETIME_SECONDS, check_deadline
from asyncret_backends.errors import AccessDenied, AlreadyExists, DeadlinePassed, StoreError
from asyncret_backends.s3.clock import LAPSE_MARGIN_SECONDS, MAX_SKEW_SECONDS
from asyncret_backends.scan import VersionedPagedStore
from asyncret_backends.types import DeleteResult, PutResult, Removal
from tests.simulation.bucket import Sender, run_synchronously

FAULTS = ("error before", "error after", "lost reply", "delayed", "crash before", "crash after", "pause")
# In order, these outlast: a request; a hold's wait; a lease and a wave; a pin; a registration; a signature;
# every timeout.
PAUSE_SECONDS = (3, 40, 150, 400, 700, 1400, 4000)
REQUEST_TIMEOUT_SECONDS = 30


class ProcessKilled(Exception):
    """The process is dead, so it can send no more requests."""


class StoreCall:
    """One call of a store's method, which may take several requests."""

    def __init__(self, operation, key, apply, *, is_write=False, deadline=None):
        self.operation = operation
        self.key = key
        self.apply = apply
        self.is_write = is_write
        self.is_data_write = is_write and CONTROL_PREFIX not in key
        self.deadline = deadline
        self.is_retried = False
        self.in_flight = False
        self.run_id = None

    @property
    def fault_weight(self):
        """The factor on the fault rate. Faults matter most in writes outside the control directory."""
        if self.is_data_write:
            return 15
        return 3 if self.is_write else 1


class Client(VersionedPagedStore, Copying):
    url = "memory://"
    non_matching_etag = "0" * 32

    def __init__(self, simulation, process):
        self._simulation = simulation
        self._process = process
        self._bucket = simulation.bucket
        self._loop = simulation.loop
        self._random = random = simulation.random
        # Signatures use the machine's skewed clock. `now` estimates the store's, to within a second.
        self._skew = random.choice(
            (0, 0, -MAX_SKEW_SECONDS, MAX_SKEW_SECONDS, random.uniform(-MAX_SKEW_SECONDS, MAX_SKEW_SECONDS))
        )
        self._clock_error = random.uniform(-1, 1) if self._skew else 0
        self._latency = random.choice((0.01, 0.05, 0.05, 0.3))

    @property
    def capabilities(self):
        return Capabilities(
            versioning=self,
            multipart_uploads=None,
            object_locking=None,
            lifecycle=None,
            range_listing=self,
            process_locking=None,
            file_system=None,
            server_probing=None,
            copying=self,
        )

    async def probe_order(self, scratch_prefix):
        """The bucket lists in byte order."""

    async def verify_create_only(self, key, default_body):
        """The bucket enforces create-only writes."""

    def now(self):
        return self._bucket.now() + self._clock_error

    def get_lapse_time(self, deadline):
        return deadline + SIGNATURE_LIFETIME_SECONDS + LAPSE_MARGIN_SECONDS

    async def fetch_object_page(self, request):
        return await self._send_with_retries(
            StoreCall("list", request.prefix, lambda: self._bucket.fetch_object_page(request))
        )

    async def fetch_version_page(self, request):
        return await self._send_with_retries(
            StoreCall("versions", request.prefix, lambda: self._bucket.fetch_version_page(request))
        )

    async def enable_versioning(self):
        raise AssertionError("only `init` changes a bucket's settings, and no actor calls it")

    async def get_versioning_status(self):
        return await self._send_with_retries(StoreCall("versioning", "", self._bucket.get_versioning_status))

    async def get(self, key, *, limit=None):
        return await self._send_with_retries(
            StoreCall("get", key, lambda: self._bucket.get(key, limit=limit))
        )

    async def get_version(self, version, *, limit=None):
        return await self._send_with_retries(
            StoreCall("get", version.key, lambda: self._bucket.get_version(version))
        )

    async def put(self, key, body, *, create_only=False, deadline=None):
        def apply():
            return self._bucket.put(key, body, create_only=create_only)

        call = StoreCall("put", key, apply, is_write=True, deadline=deadline)
        try:
            return (await self._send_with_retries(call))._replace(in_flight=call.in_flight)
        except DeadlinePassed:
            if call.in_flight:
                raise StoreError(
                    f"{key} got no response before its deadline, and may still be written"
                ) from None
            raise
        except AlreadyExists as error:
            existing = await self.get(key) if call.is_retried else None
            if existing and existing.body == body:
                return PutResult(existing.etag, None, in_flight=call.in_flight)
            error.in_flight = call.in_flight
            raise

    async def copy_object(self, source, key, **options):
        def apply():
            return self._bucket.copy_object(source, key, **options)

        return await self._send_with_retries(StoreCall("copy", key, apply, is_write=True))

    async def has_same_content(self, entry, source):
        return await self.is_copy_of(entry, source.entry)

    async def is_copy_of(self, entry, original):
        return await self._bucket.is_copy_of(entry, original)

    async def remove(self, entries, *, conditional, deadline):
        def send(accepted):
            return self._bucket.remove(accepted, conditional=conditional, deadline=math.inf)

        return await self._send_batch("remove", entries, send, deadline)

    async def purge_versions(self, versions, *, deadline):
        def send(accepted):
            return self._bucket.purge_versions(accepted, deadline=math.inf)

        return await self._send_batch("purge", versions, send, deadline)

    async def _send_batch(self, operation, entries, send, deadline):
        result = DeleteResult()
        if not entries:
            return result
        # A batch is not atomic: any of its keys can fail alone.
        denied = [entry for entry in entries if self._simulation.draw_key_failure(self._process)]
        accepted = [entry for entry in entries if entry not in denied]
        call = StoreCall(operation, entries[0].key, lambda: send(accepted), is_write=True, deadline=deadline)
        try:
            result.outcomes = (await self._send_with_retries(call)).outcomes
            for entry in denied:
                result.record_failure(entry.key, AccessDenied("AccessDenied"))
        except DeadlinePassed:
            result.outcomes = {entry.key: Removal.LATE for entry in entries}
        except StoreError as error:
            result.fatal_error = error
            for entry in entries:
                result.record_failure(entry.key, error)
        if call.in_flight:
            result.in_flight = {entry.key for entry in entries}
        return result

    async def discard(self, keys):
        keys = sorted(keys)
        if keys:
            await self._send_with_retries(
                StoreCall("discard", keys[0], lambda: self._bucket.discard(keys), is_write=True)
            )

    async def remove_versions(self, versions):
        def apply():
            return self._bucket.remove_versions(versions)

        if versions:
            await self._send_with_retries(StoreCall("remove_versions", versions[0].key, apply, is_write=True))

    async def _send_with_retries(self, call):
        call.run_id = self._process.run_id
        while True:
            fault = self._simulation.draw_fault(self._process, call.fault_weight)
            if fault == "crash before":
                self._process.kill()
            if self._process.is_dead:
                raise ProcessKilled
            check_deadline(self.now(), call.deadline, f"send {call.key}")
            with suppress(TimeoutError):
                return await self._send_request(call, fault)
            call.is_retried = True
            call.in_flight |= not fault.startswith("error")  # an error is a response
            if self._random.random() < 0.35:
                raise StoreError(f"{call.operation} {call.key}: {fault}, and retries are exhausted")

    async def _send_request(self, call, fault):
        """Send one request, which cannot be cancelled. Raises `TimeoutError` if it can be retried."""
        simulation = self._simulation
        random = self._random
        process = self._process
        simulation.record_event(process.name, call.operation, call.key, fault)
        latency = self._latency * (0.5 + random.random())
        is_race_prone = fault or call.is_data_write or (call.is_write and "~wave-" in call.key)
        trigger_probability = 0.6 if is_race_prone else 0.02
        # Wake another actor, and often delay this request so that the actor finishes first.
        if random.random() < trigger_probability and simulation.fire_trigger(call.is_data_write):
            latency += random.choice((0, 1, 5, 20))
        if fault == "pause":
            process.paused_until = self._loop.time() + random.choice(PAUSE_SECONDS) * random.uniform(0.8, 1.2)
            simulation.schedule_triggers(process.paused_until - self._loop.time())
        if fault in (None, "pause"):
            response = self._loop.create_future()
            self._loop.call_detached(latency, self._deliver_request, call, response)
            return await response
        if fault == "delayed" or (fault == "crash after" and random.random() < 0.5):
            simulation.call_on_trigger(
                SIGNATURE_LIFETIME_SECONDS + self._skew,
                lambda: self._deliver_request(call, None),
                probability=random.choice((0, 0.3)),
            )
        elif fault != "error before":
            self._loop.call_detached(latency, self._deliver_request, call, None)
        if fault == "crash after":
            process.kill()
        await asyncio.sleep(
            latency if fault.startswith("error") else random.choice((latency, REQUEST_TIMEOUT_SECONDS))
        )
        raise TimeoutError

    def _deliver_request(self, call, response):
        """Apply `call` to the bucket, and resolve the future `response` if the sender still awaits it."""
        receives_response = response is not None and not response.done()
        if not receives_response:
            if not call.is_write:
                return
            self._simulation.record_event(self._process.name, "arrives:", call.operation, call.key)
        self._bucket.sender = Sender(self._process, receives_response, call.operation, call.run_id)
        try:
            result = run_synchronously(call.apply())
        except StoreError as error:
            if receives_response:
                response.set_exception(error)
        else:
            if receives_response:
                response.set_result(result)
        finally:
            self._bucket.sender = Sender()
