"""`ServerProbing` for S3: the signature lifetime, the listing order, and known limits of consistency."""

from dataclasses import replace

import anyio

from asyncret_backends.capabilities.server_probing import ServerProbing, SignatureLifetime
from asyncret_backends.conditions import SIGNATURE_LIFETIME_SECONDS
from asyncret_backends.errors import NotSupported, StoreError
from asyncret_backends.s3.errors import TransientError
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.s3.server_profile import probe_server_profile
from asyncret_backends.scan import PagedStore

MAX_SIGNATURE_LIFETIME_SECONDS = 86_400  # Garage's
PROBED_LIFETIMES_SECONDS = (SIGNATURE_LIFETIME_SECONDS, MAX_SIGNATURE_LIFETIME_SECONDS)
PROBE_MARGIN_SECONDS = 3  # the store's clock is known to a second, and a signature's time is truncated
STANDARD_LIFETIME = SignatureLifetime(SIGNATURE_LIFETIME_SECONDS, is_enforced=True)
ASSUMED_LIFETIME = SignatureLifetime(MAX_SIGNATURE_LIFETIME_SECONDS, is_enforced=False)
# These are compared with the start of the Server header, in lower case.
STANDARD_LIFETIME_SERVERS = ("amazons3", "minio")
TIGRIS_SERVER = "tigris"
TIGRIS_CONSISTENCY_LIMIT = (
    "a Tigris bucket of the global (default) or dual-region type is only eventually consistent across regions"
)


class S3ServerProbing(ServerProbing):
    """Probes the server of one bucket, and caches its signature lifetime."""

    def __init__(self, executor: RequestExecutor, store: PagedStore) -> None:
        self._executor = executor
        self._store = store
        self._probed_lifetime: SignatureLifetime | None = None
        self._probe_lock = anyio.Lock()

    def get_signature_lifetime(self) -> SignatureLifetime:
        """Return the probed or known lifetime, or else the longest."""
        return self._get_known_lifetime() or ASSUMED_LIFETIME

    async def probe_signature_lifetime(self, prefix: str, *, force: bool = False) -> SignatureLifetime:
        async with self._probe_lock:
            if force or self._get_known_lifetime() is None:
                try:
                    self._probed_lifetime = await self._measure_lifetime(prefix)
                except StoreError:
                    if force:
                        raise
                    self._probed_lifetime = ASSUMED_LIFETIME  # the conservative value
        return self.get_signature_lifetime()

    async def probe_byte_order(self, scratch_prefix: str) -> bool:
        # Without `uses_ranges` the server is known to fail, possibly on keys that the probe does not have.
        await self._store.list_prefix(scratch_prefix, limit=1)  # the response identifies the server
        return (
            self._store.uses_ranges and (await probe_server_profile(self._store, scratch_prefix)).uses_ranges
        )

    def get_consistency_limit(self) -> str | None:
        return TIGRIS_CONSISTENCY_LIMIT if self._get_server_name().startswith(TIGRIS_SERVER) else None

    def _get_known_lifetime(self) -> SignatureLifetime | None:
        if self._probed_lifetime is None and self._get_server_name().startswith(STANDARD_LIFETIME_SERVERS):
            return STANDARD_LIFETIME
        return self._probed_lifetime

    def _get_server_name(self) -> str:
        return (self._executor.last_headers or {}).get("server", "").lower()

    async def _measure_lifetime(self, prefix: str) -> SignatureLifetime:
        request = Request("ListObjectsV2", self._executor.url + prefix, {"Prefix": prefix, "MaxKeys": 1})
        for seconds in PROBED_LIFETIMES_SECONDS:
            if await self._is_rejected_for_age(request, seconds + PROBE_MARGIN_SECONDS):
                return SignatureLifetime(seconds, is_enforced=True)
        return ASSUMED_LIFETIME

    async def _is_rejected_for_age(self, request: Request, age_seconds: float) -> bool:
        executor = self._executor
        backdated_request = replace(request, signed_at=executor.clock.now() - age_seconds)
        try:
            await executor.execute(backdated_request, lambda response: None)
        except (TransientError, NotSupported):
            raise
        except StoreError:
            # Servers differ in the error code. Age was the cause if a current signature is accepted.
            await executor.execute(request, lambda response: None)
            return True
        return False
