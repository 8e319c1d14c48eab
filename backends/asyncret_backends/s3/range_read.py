"""Reading a byte range of an object, into memory or into a sink."""

from collections.abc import Sequence

from asyncret_backends.errors import StoreError
from asyncret_backends.s3.errors import S3ClientError, TransientError
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.s3.missing_keys import read_or_none, retry_read_or_none
from asyncret_backends.types import Chunk, ChunkSink

_PAST_END_CODE = "InvalidRange"  # the object ends before the range starts


async def get_object_range(
    executor: RequestExecutor, key: str, start: int, stop: int
) -> Sequence[bytes] | None:
    request = _build_range_request(executor, key, start, stop)
    try:
        return await read_or_none(executor, request, lambda response: response.chunks)
    except S3ClientError as error:
        if error.code != _PAST_END_CODE:
            raise
        return []


def _build_range_request(executor: RequestExecutor, key: str, start: int, stop: int) -> Request:
    parameters = {"Key": key, "Range": f"bytes={start}-{stop - 1}"}
    return Request("GetObject", executor.url + key, parameters, read_limit=stop - start, is_chunked=True)


class _SinkFailed(StoreError):
    """Carries a sink's exception as its cause, since the executor would retry that as a lost connection."""


async def stream_object_range(
    executor: RequestExecutor, key: str, start: int, stop: int, sink: ChunkSink
) -> bool:
    """Implement `ObjectStore.stream_range`. A retry resumes after the last byte that `sink` received."""
    offset = start

    def call_sink(chunks: Sequence[Chunk]) -> None:
        nonlocal offset
        try:
            sink(chunks)
        except Exception as error:
            raise _SinkFailed(str(error)) from error
        offset += sum(map(len, chunks))  # in the thread, so that no timeout comes between the two

    async def attempt_read() -> bool:
        attempt_start = offset
        if attempt_start == stop:
            return True
        request = _build_range_request(executor, key, attempt_start, stop)
        request.body_sink = call_sink
        try:
            return await executor.send_once(request, lambda response: True)
        except TransientError as error:
            error.made_progress = offset > attempt_start
            raise

    try:
        request = _build_range_request(executor, key, start, stop)
        return bool(await retry_read_or_none(executor, request, attempt_read))
    except _SinkFailed as failure:
        raise failure.__cause__ or failure from None
    except S3ClientError as error:
        if error.code != _PAST_END_CODE:
            raise
        return True
