"""The capability of listing and aborting unfinished multipart uploads."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.types import DeleteResult, Upload


class MultipartUploads(ABC):
    """Access to uploads that were neither completed nor aborted. Their parts use storage."""

    @abstractmethod
    async def list_uploads(self, prefix: str, key_filter: Callable[[str], bool]) -> list[Upload]:
        """Return the uploads under `prefix` whose key passes `key_filter`, in key order."""

    @abstractmethod
    async def abort_upload(self, upload: Upload, *, deadline: float) -> DeleteResult:
        """Abort `upload`, with the deadline and the result of `ObjectStore.remove`."""


class PrefixedMultipartUploads(PrefixAdapter[MultipartUploads], MultipartUploads):
    async def list_uploads(self, prefix: str, key_filter: Callable[[str], bool]) -> list[Upload]:
        uploads = await self._inner.list_uploads(
            self._prefix + prefix, lambda key: key_filter(key.removeprefix(self._prefix))
        )
        return self._mapper.strip_from_items(uploads)

    async def abort_upload(self, upload: Upload, *, deadline: float) -> DeleteResult:
        [prefixed] = self._mapper.add_to_items([upload])
        return self._mapper.strip_from_result(await self._inner.abort_upload(prefixed, deadline=deadline))
