"""The capability of testing a remote server for the properties that the S3 API does not guarantee."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from asyncret_backends.capabilities.adapter import PrefixAdapter


class SignatureLifetime(NamedTuple):
    """An upper bound on the age of a signature that a server accepts."""

    seconds: float
    is_enforced: bool  # False: no rejection was observed, so `seconds` is only assumed


class ServerProbing(ABC):
    """Probes of a server. Each stays under the prefix that it is given."""

    @abstractmethod
    async def probe_signature_lifetime(self, prefix: str, *, force: bool = False) -> SignatureLifetime:
        """List `prefix` with backdated signatures, and apply the result to `ObjectStore.get_lapse_time`.

        Until then, that assumes the longest lifetime. Unless `force` is set, no request is sent if the
        server is known or has been probed, and a failed probe raises nothing.
        """

    @abstractmethod
    async def probe_byte_order(self, scratch_prefix: str) -> bool:
        """Return whether listings can be split into key ranges, testing even a server that is known."""

    @abstractmethod
    def get_consistency_limit(self) -> str | None:
        """Describe when this server's reads can be stale, if its responses so far identify it as such."""


class PrefixedServerProbing(PrefixAdapter[ServerProbing], ServerProbing):
    async def probe_signature_lifetime(self, prefix: str, *, force: bool = False) -> SignatureLifetime:
        return await self._inner.probe_signature_lifetime(self._prefix + prefix, force=force)

    async def probe_byte_order(self, scratch_prefix: str) -> bool:
        return await self._inner.probe_byte_order(self._prefix + scratch_prefix)

    def get_consistency_limit(self) -> str | None:
        return self._inner.get_consistency_limit()
