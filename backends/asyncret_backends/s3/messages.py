"""One request and its response, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncret_backends.types import ChunkSink


@dataclass
class Request:
    operation: str  # as S3 names it, such as "GetObject"
    url: str  # the resource, for error messages
    parameters: Mapping[str, object] = field(default_factory=dict)
    body: bytes | None = None  # the executor adds its checksum
    headers: dict[str, str] = field(default_factory=dict)
    deadline: float | None = None
    read_limit: int | None = None  # the maximum size of the response body
    is_chunked: bool = False  # return `Response.chunks`, since joining megabytes costs more than receiving
    body_sink: ChunkSink | None = None  # receives the body of a successful response, in place of the caller
    processing_seconds: float = 0.0  # added to the timeout, for work on the server such as a copy
    signed_at: float | None = None  # the signature's time, if not the present

    def __str__(self) -> str:
        return f"{self.operation} on {self.url if self.url.isprintable() else repr(self.url)}"


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    chunks: Sequence[bytes] = ()  # in place of `body`, if the request `is_chunked`
