"""Deleting keys in concurrent batches, with an outcome for each key.

Some servers reject a batch that has ETags. Each conditional delete is then a request of its own, with
If-Match. The first answer decides this for good, so that a guard's probe tests the request that waves use.
"""

from collections.abc import Sequence
from xml.sax.saxutils import escape

import msgspec

from asyncret_backends.errors import AccessDenied, DeadlinePassed, NotSupported, StoreError
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.errors import (
    THROTTLING_CODES,
    TRANSIENT_CODES,
    ErrorDocument,
    S3ClientError,
    TransientError,
    build_key_error,
    get_standard_code,
)
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.throttle import Throttle
from asyncret_backends.s3.xml import MalformedResponse
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import XML_UNSAFE_CHARACTER, DeleteResult, Removal

DELETE_BATCH_SIZE = 1000
_OUTCOMES_BY_CODE = {
    "NoSuchKey": Removal.ABSENT,
    "NoSuchVersion": Removal.ABSENT,
    "PreconditionFailed": Removal.CHANGED,
}
# The 400 responses by which a server rejects an element or a header that it does not know.
_UNKNOWN_INPUT_CODES = ("MalformedXML", "InvalidArgument", "InvalidRequest")

_KeyResults = dict[str, ErrorDocument | None]  # None for a key that was deleted


class DeleteItem(msgspec.Struct, gc=False):
    """A key to delete, with an ETag as its condition or with one of its versions, never both."""

    key: str
    etag: str | None = None
    version_id: str | None = None

    def to_xml(self) -> str:
        key = self.key
        if "&" in key or "<" in key or ">" in key:  # these tests are faster than `escape`
            key = escape(key)
        qualifier = ""
        if self.version_id is not None:
            qualifier = f"<VersionId>{escape(self.version_id)}</VersionId>"
        elif (etag := self.etag) is not None:
            qualifier = f'<ETag>"{etag if etag.isalnum() else escape(etag)}"</ETag>'
        return f"<Object><Key>{key}</Key>{qualifier}</Object>"

    def to_parameters(self) -> dict[str, str]:
        if self.version_id is not None:
            return {"Key": self.key, "VersionId": self.version_id}
        return {"Key": self.key} if self.etag is None else {"Key": self.key, "IfMatch": f'"{self.etag}"'}


async def delete_items(
    executor: RequestExecutor, items: Sequence[DeleteItem], result: DeleteResult, deadline: float | None
) -> None:
    """Delete `items`, and record each key's outcome in `result`. CHANGED means only that a condition failed.

    A key may repeat only with a version id each time. Then only `result.errors` is reliable for it.
    """
    batchable: list[DeleteItem] = []
    unbatchable: list[DeleteItem] = []
    for item in items:
        (unbatchable if _needs_own_request(executor, item) else batchable).append(item)
    starts = range(0, len(batchable), DELETE_BATCH_SIZE)
    batches = [batchable[start : start + DELETE_BATCH_SIZE] for start in starts]
    batches += ([item] for item in unbatchable)
    concurrency = executor.concurrency
    # S3 throttles each prefix separately, and the keys of one call are adjacent.
    throttle = Throttle(max(1, min(concurrency, len(batches))))
    deleter = _BatchDeleter(executor, throttle, result, deadline)
    await map_concurrently(deleter.delete_batch, _interleave(batches, concurrency), limit=concurrency)
    if deleter.rejected_items:
        await delete_items(executor, deleter.rejected_items, result, deadline)


async def delete_items_or_raise(executor: RequestExecutor, items: Sequence[DeleteItem]) -> None:
    """Delete `items` with no deadline. Raises `AccessDenied` or another `StoreError` if one remains."""
    result = DeleteResult()
    await delete_items(executor, items, result, deadline=None)
    if result.fatal_error:
        raise result.fatal_error
    if result.errors:
        key, error = next(iter(result.errors.items()))
        error_class = AccessDenied if isinstance(error, AccessDenied) else StoreError
        raise error_class(f"Cannot delete {executor.url}{key}: {error}", code=error.code)


class _RetryableKeys(TransientError):
    """Some keys of a batch failed with a transient code."""

    def __init__(self, documents: dict[str, ErrorDocument], *, made_progress: bool) -> None:
        super().__init__(
            f"{len(documents)} keys of a batch failed with a transient error.",
            is_throttled=any(
                get_standard_code(document.code) in THROTTLING_CODES for document in documents.values()
            ),
            made_progress=made_progress,
        )
        self.documents = documents


class _BatchEtagsRejected(Exception):
    """The server rejected a whole batch, and has never accepted one with ETags."""


class _BatchDeleter:
    """Sends the batches of one `delete_items` call."""

    def __init__(
        self, executor: RequestExecutor, throttle: Throttle, result: DeleteResult, deadline: float | None
    ) -> None:
        self._executor = executor
        self._throttle = throttle
        self._result = result
        self._deadline = deadline
        self.rejected_items: list[DeleteItem] = []  # of batches that the server rejected for their ETags

    async def delete_batch(self, pending: list[DeleteItem]) -> None:
        result = self._result
        if result.fatal_error:
            self._fail_all(pending, result.fatal_error)
            return
        try:
            await self._executor.send_with_retries(lambda: self._attempt_batch(pending), self._throttle)
        except DeadlinePassed:
            result.outcomes.update((item.key, Removal.LATE) for item in pending)
        except _BatchEtagsRejected:
            self.rejected_items += pending
        except _RetryableKeys as error:
            for key, document in error.documents.items():
                result.record_failure(key, build_key_error(document))
        except StoreError as error:
            result.fatal_error = result.fatal_error or error
            self._fail_all(pending, error)

    def _fail_all(self, items: list[DeleteItem], error: StoreError) -> None:
        for item in items:
            self._result.record_failure(item.key, error)

    async def _attempt_batch(self, pending: list[DeleteItem]) -> None:
        """Send `pending` once, and reduce it to the items that should be retried."""
        try:
            async with self._throttle.slots:
                if len(pending) == 1 and _needs_own_request(self._executor, pending[0]):
                    key_results = await self._send_single(pending[0])
                else:
                    key_results = await self._send_batch(pending)
        except TransientError as error:
            if error.is_unanswered:
                self._result.in_flight.update(item.key for item in pending)
            raise
        if not any(key_results.values()):
            self._result.outcomes.update(dict.fromkeys([item.key for item in pending], Removal.DELETED))
            return
        retryable: dict[str, ErrorDocument] = {}
        for item in pending:
            document = key_results[item.key]
            if document is None:
                self._result.outcomes[item.key] = Removal.DELETED
            elif (code := get_standard_code(document.code)) in THROTTLING_CODES or code in TRANSIENT_CODES:
                retryable[item.key] = document
            elif code in _OUTCOMES_BY_CODE:
                self._result.outcomes[item.key] = _OUTCOMES_BY_CODE[code]
            else:
                self._result.record_failure(item.key, build_key_error(document))
        if retryable:
            sent_count = len(pending)
            pending[:] = [item for item in pending if item.key in retryable]
            raise _RetryableKeys(retryable, made_progress=len(pending) < sent_count)

    async def _send_batch(self, batch: list[DeleteItem]) -> _KeyResults:
        def parse_response(response: Response) -> _KeyResults:
            key_results = parsing.parse_delete_results(response.body)
            if missing_count := len([item for item in batch if item.key not in key_results]):
                raise MalformedResponse(f"no result for {missing_count} of {len(batch)} keys")
            return key_results

        objects = "".join([item.to_xml() for item in batch])
        body = f'<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{objects}</Delete>'.encode()
        url = self._executor.url + batch[0].key + (f" and {len(batch) - 1} more" if len(batch) > 1 else "")
        headers = {"Content-Type": "application/xml"}
        request = Request("DeleteObjects", url, body=body, headers=headers, deadline=self._deadline)
        executor = self._executor
        has_etags = batch[0].etag is not None
        try:
            key_results = await executor.send_once(request, parse_response)
        except S3ClientError as error:
            if has_etags and not executor.accepts_batch_etags and _rejects_condition(error):
                executor.accepts_batch_etags = False
                raise _BatchEtagsRejected from None
            raise
        if has_etags and executor.accepts_batch_etags is None:
            executor.accepts_batch_etags = True
        return key_results

    async def _send_single(self, item: DeleteItem) -> _KeyResults:
        def check_response(response: Response) -> None:
            if response.body.strip():
                raise MalformedResponse("a body in the response to a delete")

        url = self._executor.url + item.key
        request = Request("DeleteObject", url, item.to_parameters(), deadline=self._deadline)
        try:
            await self._executor.send_once(request, check_response)
        except S3ClientError as error:
            if self._executor.accepts_batch_etags is False and item.etag and _rejects_condition(error):
                return {item.key: ErrorDocument("NotImplemented", str(error))}
            return {item.key: ErrorDocument(error.code, str(error))}
        except AccessDenied as error:
            return {item.key: ErrorDocument("AccessDenied", str(error))}
        return {item.key: None}


def _rejects_condition(error: S3ClientError) -> bool:
    return isinstance(error, NotSupported) or error.code in _UNKNOWN_INPUT_CODES


def _needs_own_request(executor: RequestExecutor, item: DeleteItem) -> bool:
    if executor.accepts_batch_etags is False and item.etag is not None:
        return True
    return not item.key.isprintable() and XML_UNSAFE_CHARACTER.search(item.key) is not None


def _interleave(batches: list[list[DeleteItem]], concurrency: int) -> list[list[DeleteItem]]:
    """Order `batches` so that concurrent ones are far apart, since S3 limits deletes by prefix."""
    stride = -(-len(batches) // concurrency)
    return [batch for start in range(stride) for batch in batches[start::stride]]
