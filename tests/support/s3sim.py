"""An in-memory S3 endpoint with S3's latency, for benchmarks and fault tests on loopback.

A local MinIO is bound by its own CPU and answers in microseconds, so it shows neither what
a client costs nor what round trips cost. This server is cheap per object and slow per request.
It holds one unversioned bucket, checks only a signature's age, and uses only the standard library.

Use `with serve(Sim()) as endpoint: ...`, and set `Sim.hook` to race or fail a request.
"""

import contextlib
import hashlib
import re
import socket
import ssl
import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import formatdate
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

BUCKET = "bench"
DAY = 86_400
LAST_CHARACTER = "\U0010ffff"
PLAIN_KEY = re.compile(r"[A-Za-z0-9/._-]*")
URL_ESCAPES = [quote_plus(bytes([byte]), safe="/") for byte in range(256)]  # quicker than a call for each key
XMLNS = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'

# Seconds per request and per key. A full page takes 82 ms, as aws-samples/s3-fast-list measured
# on S3 (100 million keys in 8,214 s, one request at a time). A full delete batch follows from
# S3's 3,500 deletes a second per prefix. The rest is assumed.
LATENCY = {"list": (0.020, 0.000062), "delete": (0.020, 0.000286), "put": (0.030, 0.0)}
OTHER_LATENCY = (0.015, 0.0)
HTTP_STATUS_BY_CODE = {"NoSuchKey": 404, "PreconditionFailed": 412, "SlowDown": 503}


class SimObject(NamedTuple):
    etag: str
    size: int
    modified: int
    body: bytes | None = None  # None: `size` zero bytes, generated when read


# An object to load: its key, its age in seconds, and its body if anything will read it.
Row = tuple[str, float] | tuple[str, float, bytes]


class Response(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


@dataclass
class Request:
    operation: str  # list, delete, put, get, head or bucket
    keys: list[str]  # for list, the prefix
    refuse_keys: dict[str, str] = field(default_factory=dict)  # key -> error code in a batch delete
    drop_response: bool = False  # apply the request, then close the connection
    body_limit: int | None = None  # send only so many bytes of the body, then close the connection
    stall_seconds: float = 0  # between those bytes and the close
    method: str = ""
    target: str = ""  # the path and query, as sent
    headers: dict[str, str] = field(default_factory=dict)  # names in lower case


def get_signature_age(request: Request) -> float:
    date = request.headers.get("x-amz-date")
    return time.time() - datetime.fromisoformat(date).timestamp() if date else 0


def md5(data: bytes) -> str:
    return hashlib.md5(data).hexdigest()


def build_object(body: bytes, modified: int) -> SimObject:
    return SimObject(md5(body), len(body), modified, body)


def build_error(status: int, code: str) -> Response:
    return Response(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


def build_document(tag: str, content: str = "") -> Response:
    return Response(200, f'<?xml version="1.0" encoding="UTF-8"?><{tag} {XMLNS}>{content}</{tag}>'.encode())


@lru_cache(maxsize=1 << 16)
def format_timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


def encode_url(key: str) -> str:
    return key if PLAIN_KEY.fullmatch(key) else key.encode().decode("latin-1").translate(URL_ESCAPES)


@dataclass
class Throttle:
    """Allows `rate` deletes a second, and bursts of as many, for each prefix of two components."""

    rate: float = 3500
    clock: Callable[[], float] = time.monotonic
    refused: int = 0
    _allowances: dict[str, tuple[float, float]] = field(default_factory=dict)  # (keys, time) by partition

    @staticmethod
    def get_partition(key: str) -> str:
        return "/".join(key.split("/")[:-1][:2])

    def try_acquire(self, key: str) -> bool:
        partition = self.get_partition(key)
        now = self.clock()
        allowance, updated_at = self._allowances.get(partition, (self.rate, now))
        allowance = min(self.rate, allowance + (now - updated_at) * self.rate)
        is_allowed = allowance >= 1
        self._allowances[partition] = (allowance - 1 if is_allowed else allowance, now)
        self.refused += not is_allowed
        return is_allowed


@dataclass
class Sim:
    """The bucket. `hook` sees each request before it is applied and may return the response instead."""

    latency: bool = True
    honours_if_match: bool = True  # False: deletes ignore it, as MinIO's do
    honours_if_none_match: bool = True  # False: a create-only PUT overwrites, as Garage's does
    signature_lifetime: float = 900  # seconds, by the real clock; 86,400 on Garage
    server_name: str = ""  # the Server header
    clock_offset: float = 0.0
    hook: Callable[[Request], Response | None] | None = None
    throttle: Throttle | None = None
    objects: dict[str, SimObject] = field(default_factory=dict)
    requests: Counter[str] = field(default_factory=Counter)
    deleted: list[str] = field(default_factory=list)
    _index: list[str] = field(default_factory=list)  # sorted; may hold deleted keys
    _deleted_index_count: int = 0
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def now(self) -> float:
        return time.time() + self.clock_offset

    def load(self, rows: Iterable[Row], size: int = 1 << 20) -> None:
        """Add many objects. Those without a body have `size` bytes."""
        now = self.now()
        with self._lock:
            for key, age, *body in rows:
                modified = int(now - age)
                self.objects[key] = (
                    build_object(body[0], modified) if body else SimObject(md5(key.encode()), size, modified)
                )
            self._index, self._deleted_index_count = sorted(self.objects), 0

    def put(self, key: str, body: bytes = b"", age: float = 0) -> SimObject:
        stored = build_object(body, int(self.now() - age))
        with self._lock:
            position = bisect_left(self._index, key)
            if self._index[position : position + 1] != [key]:
                self._index.insert(position, key)
            self.objects[key] = stored
        return stored

    def remove(self, key: str, if_match: str | None = None) -> str | None:
        """Delete one key; return S3's error code if it is refused."""
        with self._lock:
            if self.throttle and not self.throttle.try_acquire(key):
                return "SlowDown"
            stored = self.objects.get(key)
            if if_match and self.honours_if_match:
                if stored is None:
                    return "NoSuchKey"
                if if_match.strip('"') not in ("*", stored.etag):
                    return "PreconditionFailed"
            if stored is not None:
                del self.objects[key]
                self.deleted.append(key)
                self._deleted_index_count += 1
                if self._deleted_index_count > max(50_000, len(self.objects) // 4):
                    self._index, self._deleted_index_count = (
                        [name for name in self._index if name in self.objects],
                        0,
                    )
        return None

    def list_page(self, query: dict[str, str]) -> tuple[Response, int]:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        limit = min(int(query.get("max-keys", 1000)), 1000)
        after = query.get("start-after", "")
        if token := query.get("continuation-token"):
            after = bytes.fromhex(token).decode()
        encode_key = encode_url if query.get("encoding-type") == "url" else escape
        rows: list[str] = []
        truncated = False
        with self._lock:
            index = self._index
            position = max(bisect_left(index, prefix), bisect_right(index, after))
            while position < len(index) and (key := index[position]).startswith(prefix):
                position += 1
                if (stored := self.objects.get(key)) is None:
                    continue
                if len(rows) == limit:
                    truncated = True
                    break
                if delimiter and (delimiter_index := key.find(delimiter, len(prefix))) >= 0:
                    common_prefix = key[: delimiter_index + len(delimiter)]
                    rows.append(
                        f"<CommonPrefixes><Prefix>{encode_key(common_prefix)}</Prefix></CommonPrefixes>"
                    )
                    after = common_prefix + LAST_CHARACTER
                    position = bisect_right(index, after)
                    continue
                after = key
                rows.append(
                    f"<Contents><Key>{encode_key(key)}</Key><LastModified>{format_timestamp(stored.modified)}"
                    f"</LastModified><ETag>&quot;{stored.etag}&quot;</ETag><Size>{stored.size}"
                    "</Size><StorageClass>STANDARD</StorageClass></Contents>"
                )
        header = f"<Name>{BUCKET}</Name><Prefix>{encode_key(prefix)}</Prefix><KeyCount>{len(rows)}</KeyCount>"
        header += f"<MaxKeys>{limit}</MaxKeys><IsTruncated>{str(truncated).lower()}</IsTruncated>"
        if truncated:
            header += f"<NextContinuationToken>{after.encode().hex()}</NextContinuationToken>"
        if encode_key is encode_url:
            header += "<EncodingType>url</EncodingType>"
        return build_document("ListBucketResult", header + "".join(rows)), len(rows)

    def remove_batch(self, etags: dict[str, str | None], refused: dict[str, str], quiet: bool) -> Response:
        if not 0 < len(etags) <= 1000:
            return build_error(400, "MalformedXML")
        rows = []
        for key, etag in etags.items():
            escaped_key = escape(key, {"\r": "&#13;"})
            if code := refused.get(key) or self.remove(key, etag):
                rows.append(
                    f"<Error><Key>{escaped_key}</Key><Code>{code}</Code><Message>{code}</Message></Error>"
                )
            elif not quiet:
                rows.append(f"<Deleted><Key>{escaped_key}</Key></Deleted>")
        return build_document("DeleteResult", "".join(rows))

    def write(self, key: str, body: bytes, if_match: str | None, if_none_match: str | None) -> Response:
        with self._lock:
            stored = self.objects.get(key)
            if if_match and stored is None:
                return build_error(404, "NoSuchKey")
            is_create_only = if_none_match and self.honours_if_none_match
            if stored and (is_create_only or (if_match and if_match.strip('"') != stored.etag)):
                return build_error(412, "PreconditionFailed")
            return Response(200, headers=(("ETag", f'"{self.put(key, body).etag}"'),))

    def read(self, key: str, if_match: str | None, if_none_match: str | None) -> Response:
        if (stored := self.objects.get(key)) is None:
            return build_error(404, "NoSuchKey")
        if if_match and if_match.strip('"') != stored.etag:
            return build_error(412, "PreconditionFailed")
        headers = (("ETag", f'"{stored.etag}"'), ("Last-Modified", formatdate(stored.modified, usegmt=True)))
        if if_none_match and if_none_match.strip('"') == stored.etag:
            return Response(304, headers=headers)
        return Response(200, bytes(stored.size) if stored.body is None else stored.body, headers)


def build_bucket_response(query: dict[str, str]) -> Response:
    empty = {
        "location": "LocationConstraint",
        "versioning": "VersioningConfiguration",
        "uploads": "ListMultipartUploadsResult",
    }
    for name, tag in empty.items():
        if name in query:
            return build_document(tag)
    if "object-lock" in query:
        return build_error(404, "ObjectLockConfigurationNotFoundError")
    if "lifecycle" in query:
        return build_error(404, "NoSuchLifecycleConfiguration")
    return build_error(501, "NotImplemented") if query else Response(200)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    sim: Sim

    def log_message(self, format: str, *args: object) -> None:
        pass

    def route(
        self, key: str, query: dict[str, str], body: bytes
    ) -> tuple[Request, Callable[[], tuple[Response, int]]]:
        """Classify the request. The returned callable applies it and returns its response and key count."""
        sim, method = self.sim, self.command
        conditions = self.headers["If-Match"], self.headers["If-None-Match"]
        if not key and method == "GET" and "list-type" in query:
            return Request("list", [query.get("prefix", "")]), lambda: sim.list_page(query)
        if not key and method == "POST" and "delete" in query:
            root = ElementTree.fromstring(body)
            namespace = root.tag.removesuffix(
                "Delete"
            )  # a wildcard would make this the server's slowest part
            key_tag, etag_tag = namespace + "Key", namespace + "ETag"
            etags = {
                element.findtext(key_tag, ""): element.findtext(etag_tag)
                for element in root.findall(namespace + "Object")
            }
            quiet = root.findtext("{*}Quiet") == "true"
            batch = Request("delete", list(etags))
            return batch, lambda: (sim.remove_batch(etags, batch.refuse_keys, quiet), len(etags))
        if not key:
            return Request("bucket", []), lambda: (build_bucket_response(query), 0)
        if method == "POST" or self.headers["x-amz-copy-source"]:
            return Request("put", [key]), lambda: (build_error(501, "NotImplemented"), 0)
        if method == "PUT":
            return Request("put", [key]), lambda: (sim.write(key, body, *conditions), 0)
        if method == "DELETE":

            def delete() -> tuple[Response, int]:
                code = sim.remove(key, conditions[0])
                return (build_error(HTTP_STATUS_BY_CODE[code], code) if code else Response(204)), 1

            return Request("delete", [key]), delete
        return Request(method.lower(), [key]), lambda: (sim.read(key, *conditions), 0)

    def handle_request(self) -> None:
        sim, started = self.sim, time.monotonic()
        path, _, raw_query = self.path.partition("?")
        length = int(self.headers["Content-Length"] or 0)
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError
        query = dict(parse_qsl(raw_query, keep_blank_values=True))
        query.pop("x-id", None)
        request, apply = self.route(unquote(path[1:].partition("/")[2]), query, body)
        request.method, request.target = self.command, self.path
        request.headers = {name.lower(): value for name, value in self.headers.items()}
        with sim._lock:
            sim.requests[request.operation] += 1
        override = sim.hook(request) if sim.hook else None
        if get_signature_age(request) > sim.signature_lifetime:
            override = override or build_error(403, "RequestTimeTooSkewed")
        response, keys = (override, 0) if override else apply()
        if sim.latency:
            fixed, per_key = LATENCY.get(request.operation, OTHER_LATENCY)
            time.sleep(max(0.0, started + fixed + per_key * keys - time.monotonic()))
        if request.drop_response:
            self.connection.shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError
        self.send(response, request.body_limit)
        if request.body_limit is not None:
            self.wfile.flush()
            time.sleep(request.stall_seconds)
            self.close_connection = True

    def send(self, response: Response, body_limit: int | None = None) -> None:
        self.send_response_only(response.status)
        self.send_header("Date", formatdate(self.sim.now(), usegmt=True))
        if self.sim.server_name:
            self.send_header("Server", self.sim.server_name)
        self.send_header("Content-Length", str(len(response.body)))
        for name, value in response.headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body[:body_limit])

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # clients may be killed mid-request
            super().handle()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request


class SimHttpServer(ThreadingHTTPServer):
    request_queue_size = 1024


@contextlib.contextmanager
def serve(sim: Sim, port: int = 0, tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Serve `sim` on loopback from a thread, and yield the endpoint URL."""
    with SimHttpServer(("127.0.0.1", port), type("BoundHandler", (Handler,), {"sim": sim})) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
