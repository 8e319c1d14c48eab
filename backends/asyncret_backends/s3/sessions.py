"""The session credentials of a directory bucket, which expire after five minutes.

aiobotocore's own cache keeps a failed or cancelled CreateSession forever, and hides the store's error.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from botocore.credentials import ReadOnlyCredentials

from asyncret_backends.s3 import xml
from asyncret_backends.s3.messages import Response
from asyncret_backends.types import Clock

RENEWAL_MARGIN_SECONDS = 60


@dataclass(frozen=True)
class Session:
    """The result of CreateSession, with the interface of aiobotocore's credentials."""

    credentials: ReadOnlyCredentials = field(repr=False)
    expires_at: float

    async def get_frozen_credentials(self) -> ReadOnlyCredentials:
        return self.credentials


def parse_session(response: Response) -> Session:
    text = xml.decode_document(
        response.body, "CreateSessionResult", "CreateSessionOutput", "CreateSessionResponse"
    )
    values = [xml.require_text(text, tag) for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
    [expires_at] = xml.parse_timestamps([xml.require_text(text, "Expiration")])
    return Session(ReadOnlyCredentials(*values), expires_at)


class SessionCache:
    """One session for all concurrent requests, with the interface of aiobotocore's identity cache."""

    def __init__(self, create_session: Callable[[], Awaitable[Session]], store_clock: Clock) -> None:
        self._create_session = create_session
        self._store_clock = store_clock
        self._lock = anyio.Lock(fast_acquire=True)
        self._session: Session | None = None
        self._renews_at = 0.0

    async def get_credentials(self, bucket: str) -> Session:
        """Return a session that is not about to expire. The cache serves only one `bucket`."""
        async with self._lock:
            if self._session is None or self._store_clock() >= self._renews_at:
                session = self._session = await self._create_session()
                lifetime = session.expires_at - self._store_clock()
                self._renews_at = session.expires_at - min(RENEWAL_MARGIN_SECONDS, lifetime / 2)
            return self._session

    def invalidate(self) -> None:
        """Make the next request create a session, because the store rejected this one."""
        self._session = None
