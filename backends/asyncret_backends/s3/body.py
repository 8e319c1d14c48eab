"""Reading the body of a response with as few copies of it as possible.

aiohttp copies each byte twice, on the event loop, before a thread can hash or write it. So the rest of a
large unencrypted body for a `body_sink` is received by that thread itself, into one buffer that stays in the
CPU's cache. aiohttp's parser never sees the end of such a body, so its connection is closed afterwards.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import anyio
from anyio.to_thread import run_sync

from asyncret_backends.errors import TooLarge
from asyncret_backends.s3.messages import Request
from asyncret_backends.types import ChunkSink

SINK_BATCH_BYTES = 2 << 20  # enough to amortize a call in a thread
MIN_DIRECT_BYTES = 8 << 20  # enough to amortize a new connection, and more than aiohttp buffers
DIRECT_BUFFER_BYTES = 1 << 20
DIRECT_CALL_SECONDS = 0.1  # a thread cannot be cancelled or timed out, so it returns this often


async def read_body(
    response: aiohttp.ClientResponse, request: Request, on_chunk: Callable[[], None]
) -> list[bytes]:
    """Return the chunks of the body, or pass them to `request.body_sink` and return an empty list.

    Raises:
        TooLarge: The body exceeds `request.read_limit`.
        aiohttp.ClientError, OSError: The connection was lost before the body's end.
    """
    try:
        _check_size(request, response.content_length or 0)
        if request.body_sink and _can_receive_directly(response):
            await _receive_directly(response, request.body_sink, on_chunk)
            return []
        return await _read_chunks(response, request, on_chunk)
    finally:
        # A connection that aiohttp read to its end has returned to the pool.
        if response.connection and response.connection.transport:
            response.connection.transport.abort()  # closing TLS would wait for a server that may have stalled
        response.close()


async def _read_chunks(
    response: aiohttp.ClientResponse, request: Request, on_chunk: Callable[[], None]
) -> list[bytes]:
    sink = request.body_sink
    chunks: list[bytes] = []
    size = delivered_size = 0
    async for chunk, _ in response.content.iter_chunks():  # `read` would join them
        size += len(chunk)
        _check_size(request, size)
        on_chunk()
        chunks.append(chunk)
        if sink and size - delivered_size >= SINK_BATCH_BYTES:
            await run_sync(sink, chunks)
            chunks, delivered_size = [], size
    if sink and chunks:
        await run_sync(sink, chunks)
        return []
    return chunks


def _check_size(request: Request, size: int) -> None:
    if request.read_limit is not None and size > request.read_limit:
        raise TooLarge(f"{request.url} is larger than {request.read_limit:,} bytes.")


def _can_receive_directly(response: aiohttp.ClientResponse) -> bool:
    """Return whether the body is large, and what remains of it is exactly what its socket will deliver."""
    transport = response.connection and response.connection.transport
    return (
        (response.content_length or 0) >= MIN_DIRECT_BYTES
        and "transfer-encoding" not in response.headers
        and transport is not None
        and not transport.is_closing()
        and transport.get_extra_info("sslcontext") is None
    )


async def _receive_directly(
    response: aiohttp.ClientResponse, sink: ChunkSink, on_chunk: Callable[[], None]
) -> None:
    assert response.connection and response.connection.transport and response.content_length
    transport = response.connection.transport
    # No `await` until reading is paused, so that aiohttp receives nothing after its buffer is drained.
    first_chunks = list(iter(response.content.read_nowait, b""))
    transport.pause_reading()
    with transport.get_extra_info("socket").dup() as connection:
        receiver = _SocketReceiver(connection, response.content_length - sum(map(len, first_chunks)), sink)
        limiter = anyio.CapacityLimiter(1)  # waiting for the network must not use up the shared threads
        await run_sync(sink, first_chunks, limiter=limiter)
        while receiver.remaining_size:
            if await run_sync(receiver.receive_available, limiter=limiter):
                on_chunk()


class _SocketReceiver:
    """Passes the next `size` bytes of a socket to `sink`, a full buffer at a time."""

    def __init__(self, connection: socket.socket, size: int, sink: ChunkSink) -> None:
        connection.settimeout(DIRECT_CALL_SECONDS)
        self.remaining_size = size
        self._connection = connection
        self._sink = sink
        self._buffer = memoryview(bytearray(DIRECT_BUFFER_BYTES))
        self._buffered_size = 0

    def receive_available(self) -> bool:
        """Block for about `DIRECT_CALL_SECONDS` at most. Return whether any byte arrived."""
        initial_size = self.remaining_size
        deadline = time.monotonic() + DIRECT_CALL_SECONDS
        with suppress(TimeoutError):
            while self.remaining_size and time.monotonic() < deadline:
                self._receive_once()
        return self.remaining_size < initial_size

    def _receive_once(self) -> None:
        size = self._connection.recv_into(self._buffer[self._buffered_size :][: self.remaining_size])
        if not size:
            raise ConnectionError(
                f"the connection closed {self.remaining_size:,} bytes before the body's end"
            )
        self._buffered_size += size
        self.remaining_size -= size
        if self._buffered_size == len(self._buffer) or not self.remaining_size:
            self._sink([self._buffer[: self._buffered_size]])
            self._buffered_size = 0
