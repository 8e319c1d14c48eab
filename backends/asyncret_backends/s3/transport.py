"""The HTTP rules for every request that is sent on behalf of an S3 store, credential requests included.

aiobotocore verifies no certificate behind a proxy and no host name anywhere. It lets aiohttp follow
redirects with the session token but no signature, and resend a dropped PUT or DELETE.

Credential providers (STS, SSO, container and instance metadata) build HTTP sessions of their own, which no
client configuration reaches. The hook is therefore on the `AIOHTTPSession` class. It acts only inside
`enforce_transport_rules`, so the application's other clients behave as before.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import aiohttp
import anyio
from aiobotocore import httpsession
from anyio.to_thread import run_sync
from botocore.awsrequest import AWSRequest
from botocore.exceptions import HTTPClientError
from botocore.httpsession import get_cert_path

from asyncret_backends.errors import StoreError

# aiohttp cannot connect to this scheme, so the self-test sends nothing even if the hook is bypassed.
_SELF_TEST_SCHEME = "asyncret-self-test"
READ_BUFFER_BYTES = 1 << 20  # with less, aiohttp pauses and resumes the socket around each read
_is_enforced = ContextVar("is_enforced", default=False)


class TransportError(StoreError):
    """A request was not sent, because it could not be sent securely. A retry would fail too."""


class MissingHook(TransportError):
    """The installed client libraries lack a private hook that safety depends on."""

    def __init__(self, hook: str, purpose: str) -> None:
        super().__init__(
            f"The installed S3 client libraries lack the hook {hook}, which is needed to {purpose}. "
            "Install the versions of aioboto3, aiobotocore and aiohttp that asyncret requires (`pip check`)."
        )


class _SelfTestPassed(TransportError):
    """The self-test request reached the hook."""


@contextmanager
def enforce_transport_rules() -> Iterator[None]:
    """Apply the rules to every aiobotocore request that the current task makes inside the block."""
    token = _is_enforced.set(True)
    try:
        yield
    finally:
        _is_enforced.reset(token)


def find_transport_error(error: Exception) -> TransportError | None:
    """Return the `TransportError` that botocore wrapped in `error`, if any."""
    cause = error.kwargs.get("error") if isinstance(error, HTTPClientError) else error
    return cause if isinstance(cause, TransportError) else None


@cache
def install_hook() -> None:
    """Wrap `AIOHTTPSession._get_session`, once per process. Raises `MissingHook` if it does not exist."""
    session_class: Any = getattr(httpsession, "AIOHTTPSession", None)
    get_original = getattr(session_class, "_get_session", None)
    if get_original is None:
        raise _build_session_hook_error()

    async def get_session(http_session: Any, proxy_url: str | None) -> Any:
        if not _is_enforced.get():
            return await get_original(http_session, proxy_url)
        return _SecureSession(http_session, proxy_url, get_original)

    session_class._get_session = get_session


async def verify_hook(client: Any) -> None:
    """Raise `MissingHook` unless the requests of `client` pass through the hook. Opens no connection."""
    request = AWSRequest(method="GET", url=f"{_SELF_TEST_SCHEME}://127.0.0.1/").prepare()
    try:
        with enforce_transport_rules():
            await client._endpoint.http_session.send(request)
    except Exception as error:
        cause = find_transport_error(error)
        if isinstance(cause, _SelfTestPassed):
            return
        if cause is not None:
            raise cause from None
    raise _build_session_hook_error()


def _build_session_hook_error() -> MissingHook:
    return MissingHook("AIOHTTPSession._get_session", "verify TLS certificates and control redirects")


@dataclass
class _ContextCache:
    """The SSL contexts of one `AIOHTTPSession`, by proxy URL. aiohttp pools connections per context."""

    contexts: dict[str | None, ssl.SSLContext] = field(default_factory=dict)
    lock: anyio.Lock = field(default_factory=anyio.Lock)


@dataclass
class _SecureSession:
    """What `AIOHTTPSession.send` receives in place of an `aiohttp.ClientSession`."""

    http_session: Any
    proxy_url: str | None
    get_original: Any

    async def request(self, method: str, url: Any, **options: Any) -> aiohttp.ClientResponse:
        uses_tls = url.scheme == "https" or (self.proxy_url or "").startswith("https:")
        # An empty AWS_CA_BUNDLE is falsy too, but only an explicit `verify=False` turns verification off.
        if uses_tls and self.http_session._verify is not False:
            options["ssl"] = await self._get_ssl_context()
        session = await self._get_client_session()
        if url.scheme == _SELF_TEST_SCHEME:
            raise _SelfTestPassed
        options.update(allow_redirects=False, read_bufsize=READ_BUFFER_BYTES)
        try:
            return await session.request(method, url, **options)
        except aiohttp.ClientSSLError as error:
            cause = getattr(error, "certificate_error", None) or error.os_error
            reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", None) or "no reason"
            raise TransportError(
                f"TLS with {url.origin()}{' through the proxy' if self.proxy_url else ''} failed "
                f"({reason.rstrip('.')}). Check http:// against https://, and AWS_CA_BUNDLE."
            ) from None

    async def _get_client_session(self) -> aiohttp.ClientSession:
        with self._translate_certificate_errors():
            session: aiohttp.ClientSession = await self.get_original(self.http_session, self.proxy_url)
        if not hasattr(session, "_retry_connection"):
            raise MissingHook("ClientSession._retry_connection", "stop aiohttp from resending a delete")
        # aiohttp would resend a dropped PUT or DELETE, and hide that the first can still be applied.
        session._retry_connection = False
        return session

    async def _get_ssl_context(self) -> ssl.SSLContext:
        cached = getattr(self.http_session, "_asyncret_contexts", None)
        if cached is None:
            cached = self.http_session._asyncret_contexts = _ContextCache()
        if self.proxy_url not in cached.contexts:
            async with cached.lock:
                if self.proxy_url not in cached.contexts:
                    with self._translate_certificate_errors():
                        cached.contexts[self.proxy_url] = await run_sync(self._create_ssl_context)
        return cached.contexts[self.proxy_url]

    def _create_ssl_context(self) -> ssl.SSLContext:
        """Build a context that verifies chain and host name, with the client's CA bundle and certificate."""
        settings = self.http_session
        proxy_context = settings._setup_proxy_ssl_context(self.proxy_url) if self.proxy_url else None
        context: ssl.SSLContext = proxy_context or settings._get_ssl_context()
        context.verify_mode = ssl.CERT_REQUIRED
        context.check_hostname = True
        context.load_verify_locations(self._get_ca_bundle())
        if settings._cert_file:
            context.load_cert_chain(settings._cert_file, settings._key_file)
        return context

    def _get_ca_bundle(self) -> str:
        return str(get_cert_path(self.http_session._verify or True))

    @contextmanager
    def _translate_certificate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TransportError(
                f"Cannot load TLS certificates (CA bundle {self._get_ca_bundle()}): "
                f"{error.strerror or error}. Check AWS_CA_BUNDLE."
            ) from None
