"""The aioboto3 client. botocore routes and signs; event hooks keep it from building and parsing bodies.

All use of undocumented parts of botocore and aiohttp is here and in `backdating`, `body`, `redirects`,
`request_template` and `transport`.
"""

import io
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import aioboto3
import anyio
from aiobotocore.config import AioConfig
from anyio.to_thread import run_sync
from botocore import handlers, xform_name
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from asyncret_backends.errors import StoreError
from asyncret_backends.request_settings import RequestSettings
from asyncret_backends.s3 import backdating, errors, transport
from asyncret_backends.s3.body import read_body
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.redirects import follow_redirect, skip_region_redirect
from asyncret_backends.s3.request_template import RequestTemplate, has_application_hooks
from asyncret_backends.s3.sessions import SessionCache
from asyncret_backends.s3.setting_headers import build_setting_headers

CONNECT_TIMEOUT_SECONDS = 4
CREDENTIALS_TIMEOUT_SECONDS = 60  # resolving them can need a process, or requests of its own
CHUNK_BYTES = 1 << 20
OPERATIONS = (
    "AbortMultipartUpload",
    "CompleteMultipartUpload",
    "CopyObject",
    "CreateMultipartUpload",
    "CreateSession",
    "DeleteObject",
    "DeleteObjects",
    "GetBucketLifecycleConfiguration",
    "GetBucketVersioning",
    "GetObject",
    "GetObjectLegalHold",
    "GetObjectLockConfiguration",
    "GetObjectRetention",
    "GetObjectTagging",
    "HeadObject",
    "ListMultipartUploads",
    "ListParts",
    "ListObjectsV2",
    "ListObjectVersions",
    "PutBucketVersioning",
    "PutObject",
    "UploadPart",
    "UploadPartCopy",
)
# S3 answers these with 200 at once, and sends white space until it has the result.
KEEP_ALIVE_OPERATIONS = ("CompleteMultipartUpload", "CopyObject", "UploadPartCopy")
_SIGNATURE_ERRORS = (b"<Code>SignatureDoesNotMatch<", b"<Code>AuthorizationHeaderMalformed<")


@dataclass
class Exchange:
    """One attempt at a request, with callbacks for its stages."""

    request: Request
    on_signed: Callable[[], None]  # it raises to stop the request from being sent
    on_headers: Callable[[Mapping[str, str]], None]
    on_chunk: Callable[[], None]
    response: Response | None = None
    stream: Any = None  # aiohttp's response, if its body is still to be read
    is_signed: bool = False
    sent_requests: tuple[Any, ...] = ()  # as botocore prepared them; several if redirected


_loaders: dict[tuple[str, ...], Any] = {}  # botocore's, by search paths
_exchange: ContextVar[Exchange] = ContextVar("exchange")


class Client:
    """Sends a `Request` through an aioboto3 client, and returns the raw `Response`."""

    def __init__(self, client: Any, bucket: str, settings: RequestSettings) -> None:
        self.endpoint: str = client.meta.endpoint_url
        self.bucket = bucket
        self._client = client
        self._templates: dict[str, RequestTemplate | None] = {}  # None if botocore must send the operation
        self.settings = settings
        self._methods = {operation: getattr(client, xform_name(operation)) for operation in OPERATIONS}
        self._events = events = client.meta.events
        for operation in (*OPERATIONS, "HeadBucket"):
            if headers := build_setting_headers(settings, bucket, operation):
                events.register_first(f"before-call.s3.{operation}", partial(_attach_headers, headers))
        for operation in KEEP_ALIVE_OPERATIONS:  # otherwise botocore reads the body, and reports no progress
            client.meta.service_model.operation_model(operation).has_streaming_output = True
        # By operation, so that botocore's own calls, such as finding the region, are not affected.
        for operation in OPERATIONS:
            events.register_first(f"before-call.s3.{operation}", _attach_body)
            events.register_last(f"before-send.s3.{operation}", _notify_signed)
            events.register_first(f"before-parse.s3.{operation}", _capture_response)
            events.register_first(f"needs-retry.s3.{operation}", self._follow_redirect)
        events.register_last("before-sign.s3.ListObjectsV2", _backdate_signature)
        events.register_first("needs-retry.s3.HeadBucket", skip_region_redirect)
        events.unregister("before-call.s3", handlers.add_expect_header)  # `100 Continue` may never arrive
        with suppress(AttributeError):  # a botocore without these parts is only slower
            _disable_unused_features(client)

    def use_session_cache(self, sessions: SessionCache) -> None:
        """Take the credentials from `sessions` for each request that botocore signs with a session."""

        def replace_cache(request: Any, **_: object) -> None:
            signing = request.context.get("signing", {})
            if "identity_cache" in signing:
                signing["identity_cache"] = sessions

        self._events.register_last("before-sign.s3", replace_cache)

    def _follow_redirect(self, request_dict: dict[str, Any], response: Any, **_: object) -> int | None:
        return follow_redirect(_exchange.get().request, self.bucket, request_dict, response and response[0])

    async def send(self, exchange: Exchange) -> Response:
        """Return the response, whatever its status."""
        request = exchange.request
        if "" in (request.parameters.get("Key"), request.parameters.get("VersionId")):
            # It would address the bucket itself, or the current version.
            raise StoreError(f"{request} was not sent: its key or version is empty.")
        template = self._templates.get(request.operation) if request.signed_at is None else None
        response = await self._send_from_template(template, exchange) if template else None
        if response is None:
            response = await self._call_botocore(exchange)
            self._learn_template(exchange, response)
        if exchange.stream is None:
            return response
        chunks = await read_body(exchange.stream, request, exchange.on_chunk)
        if request.is_chunked:
            return response._replace(chunks=chunks)
        return response._replace(body=b"".join(chunks))

    def _learn_template(self, exchange: Exchange, response: Response) -> None:
        """Keep the template of the first request of an operation that was accepted without a redirect."""
        request = exchange.request
        is_accepted = response.status < 300 or response.status in (404, 412)
        is_plain = len(exchange.sent_requests) == 1 and request.signed_at is None
        if request.operation in self._templates or not (is_accepted and is_plain):
            return
        self._templates[request.operation] = None
        if not has_application_hooks(self._events, request.operation):
            model = self._client.meta.service_model.operation_model(request.operation)
            template = RequestTemplate.from_sent_request(request, exchange.sent_requests[0], model)
            self._templates[request.operation] = template

    async def _send_from_template(self, template: RequestTemplate, exchange: Exchange) -> Response | None:
        """Return None if the request had no effect, and botocore may have to route or sign it differently."""
        request = exchange.request
        with transport.enforce_transport_rules():
            credentials = await self._client._request_signer._credentials.get_frozen_credentials()
            prepared = template.build_request(request, request.body and _wrap_body(request.body), credentials)
            exchange.on_signed()
            received = await self._client._endpoint.http_session.send(prepared)
        status, headers = received.status_code, received.headers
        exchange.on_headers(headers)
        if prepared.stream_output and status < 300:
            exchange.stream = received.raw
            return Response(status, headers, b"")
        body = await received.content
        if 300 <= status < 400 or (status in (400, 403) and any(code in body for code in _SIGNATURE_ERRORS)):
            self._templates.pop(request.operation, None)
            return None
        return Response(status, headers, body)

    async def _call_botocore(self, exchange: Exchange) -> Response:
        request = exchange.request
        # Timers and connections copy the context, and would keep the request's body for as long as they live.
        token = _exchange.set(weakref.proxy(exchange))
        try:
            with transport.enforce_transport_rules():
                await self._methods[request.operation](Bucket=self.bucket, **request.parameters)
        except (ClientError, ResponseParserError):
            if exchange.response is None:  # a request for credentials failed, not this one
                raise
        finally:
            _exchange.reset(token)
        if exchange.response is None:
            raise transport.MissingHook("before-parse", "read responses")
        return exchange.response


def _attach_headers(headers: Mapping[str, str], params: dict[str, Any], **_: object) -> None:
    params["headers"].update(headers)


def _attach_body(params: dict[str, Any], **_: object) -> None:
    params["context"].pop("checksum", None)  # botocore would add a second one to a batch delete
    request = _exchange.get().request
    params["headers"].update(request.headers)
    if request.body is not None:
        params["body"] = _wrap_body(request.body)


def _wrap_body(body: bytes) -> bytes | io.BytesIO:
    return body if len(body) < CHUNK_BYTES else io.BytesIO(body)  # a file is sent in chunks


def _backdate_signature(request: Any, **_: object) -> None:
    if (signed_at := _exchange.get().request.signed_at) is not None:
        backdating.backdate_request(request, signed_at)


def _notify_signed(request: Any, **_: object) -> None:
    exchange = _exchange.get()
    if exchange.request.signed_at is not None:
        backdating.require_backdated(request, exchange.request.signed_at)
    exchange.sent_requests += (request,)
    exchange.response = None  # discard the response of a redirect
    exchange.on_signed()
    exchange.is_signed = True


def _capture_response(response_dict: dict[str, Any], **_: object) -> None:
    exchange = _exchange.get()
    if not exchange.is_signed:
        raise transport.MissingHook("before-send", "stop a request after its deadline")
    status = response_dict["status_code"]
    headers = response_dict["headers"]
    body = response_dict["body"]
    is_streamed = not isinstance(body, bytes)
    exchange.response = Response(status, headers, b"" if is_streamed else body)
    exchange.stream = body.__wrapped__ if is_streamed else None
    exchange.on_headers(headers)
    if status < 300:  # botocore needs the others to follow a bucket to its region
        response_dict["headers"] = {}
        response_dict["body"] = b""


def _disable_unused_features(client: Any) -> None:
    """Skip work that botocore does for every request, and that nothing here needs."""
    client.meta.events.unregister("needs-retry.s3", unique_id="retry-config-s3")
    # This parses each whole response to find an error inside a 200, which `parse_error` does cheaply.
    client.meta.events.unregister("before-parse.s3.*", handlers._handle_200_error)
    client._user_agent_creator.to_string = cache(client._user_agent_creator.to_string)

    # Routes are cached by key and prefix too, which no S3 rule reads, so the cache would always miss.
    resolver = client._ruleset_resolver
    construct = resolver.construct_endpoint

    async def construct_endpoint(operation_model: Any, call_args: Any, request_context: Any) -> Any:
        return await construct(operation_model, {"Bucket": call_args.get("Bucket")}, request_context)

    resolver.construct_endpoint = construct_endpoint


@asynccontextmanager
async def open_client(
    bucket: str, session: Any, endpoint_url: str | None, max_connections: int, settings: RequestSettings
) -> AsyncIterator[Client]:
    """Open a client with at most `max_connections` connections. A `session` of None means a new one."""
    config = AioConfig(
        max_pool_connections=max_connections,
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        read_timeout=None,
        retries={"mode": "standard", "total_max_attempts": 1},
        parameter_validation=False,
        s3={"payload_signing_enabled": False},  # hashing would stall the loop, and Content-MD5 is signed
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    if endpoint_url is not None:
        _check_endpoint(endpoint_url)
    transport.install_hook()
    async with AsyncExitStack() as stack:
        try:
            session = await run_sync(_preload_models, session)
            with anyio.fail_after(CREDENTIALS_TIMEOUT_SECONDS), transport.enforce_transport_rules():
                client = await stack.enter_async_context(
                    session.client("s3", endpoint_url=endpoint_url, config=config)
                )
        except Exception as error:
            # botocore raises a plain `ValueError` for this, and only its text has the endpoint.
            _, is_invalid, endpoint = str(error).partition("Invalid endpoint: ")
            if is_invalid:
                raise errors.build_endpoint_error(endpoint) from None
            raise errors.build_setup_error(error) from None
        try:
            _check_endpoint(client.meta.endpoint_url)
            await transport.verify_hook(client)
            yield Client(client, bucket, settings)
        finally:
            with anyio.CancelScope(shield=True):
                await stack.aclose()


def share_parsed_models(session: Any) -> Any:
    """Give a new `session` the models of earlier ones. A Dask worker opens a store for each shard."""
    loader = session._session.get_component("data_loader")
    shared_loader = _loaders.setdefault(tuple(loader.search_paths), loader)
    session._session.register_component("data_loader", shared_loader)
    return session


def _preload_models(session: Any) -> Any:
    """Load the megabytes of JSON that a client is built from. It blocks; the session caches the result."""
    session = session or share_parsed_models(aioboto3.Session())
    loader = session._session.get_component("data_loader")
    for name in ("endpoints", "partitions", "sdk-default-configuration"):
        loader.load_data(name)
    for type_name in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", type_name, api_version=None)  # botocore's arguments, for its cache
    import_module("aioboto3.s3.inject")  # otherwise creating the client imports it on the event loop
    return session


def _check_endpoint(endpoint: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in endpoint:
            return
    raise errors.build_endpoint_error(endpoint)
