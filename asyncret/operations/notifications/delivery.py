"""Sends messages through Apprise. This is the only module that sees a URL with its variables expanded."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

import anyio.to_thread

from asyncret.core.errors import InvalidInput
from asyncret.core.notify_urls import describe_url, expand_variables
from asyncret_backends.tasks import map_concurrently

if TYPE_CHECKING:
    from apprise import NotifyBase

SEND_TIMEOUT_SECONDS = 60
MIN_BODY_LENGTH = 1000  # characters; Apprise splits the body for a service that accepts fewer
MAX_BODY_LENGTH = 30_000
# These log URLs, paths and response bodies, and Apprise's own masking of secrets is only heuristic.
SENSITIVE_PACKAGES = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")
HTTP_STATUS_PATTERN = re.compile(r"\berror=([345][0-9]{2})\b")

_suppressed_messages: ContextVar[list[str] | None] = ContextVar("suppressed_messages", default=None)


@dataclass(frozen=True)
class Message:
    """A plain-text notification. `format_body` takes the number of characters that the service accepts."""

    title: str
    format_body: Callable[[int], str]
    is_failure: bool = False


class Notifier:
    """The services of a set of URLs. A URL is always named as it was configured, before expansion."""

    def __init__(self, services: "dict[str, NotifyBase]") -> None:
        self._services = services

    @classmethod
    async def create(cls, urls: Iterable[str]) -> Self:
        """Validate `urls` without sending anything. Apprise is imported only if there are any.

        Raises:
            InvalidInput: Apprise is not installed, a variable is not set, or a URL is not valid.
        """
        expanded_urls = {url: expand_variables(url, os.environ) for url in urls}
        if not expanded_urls:
            return cls({})
        if find_spec("apprise") is None:
            raise InvalidInput("notify needs Apprise: install asyncret[notify]")
        return cls(await anyio.to_thread.run_sync(_create_services, expanded_urls))

    async def send(self, urls: Iterable[str], message: Message) -> dict[str, str]:
        """Send `message` to each of `urls`. Return the cause of each failure by URL, free of secrets."""

        async def send_to_url(url: str) -> str | None:
            send_message = partial(_send_message, self._services[url], message)
            return await anyio.to_thread.run_sync(send_message, abandon_on_cancel=True)

        urls = list(urls)
        causes = await map_concurrently(send_to_url, urls)
        return {url: cause for url, cause in zip(urls, causes, strict=True) if cause}


def _create_services(expanded_urls: dict[str, str]) -> "dict[str, NotifyBase]":
    import apprise

    # Apprise imports it when it loads its plugins, which would all fail where warnings are errors.
    warnings.filterwarnings("ignore", "'imghdr' is deprecated", DeprecationWarning)
    services = {}
    for url, expanded_url in expanded_urls.items():
        service = None
        with _suppress_logs(), suppress(Exception):  # the text of an exception may quote the URL
            service = apprise.Apprise.instantiate(expanded_url)
        if service is None:
            raise InvalidInput(
                f"notify: Apprise does not accept {describe_url(url)}; check it with `apprise --dry-run -vv`"
            )
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.SPLIT
        services[url] = service
    return services


def _send_message(service: "NotifyBase", message: Message) -> str | None:
    """Return None if the service accepted `message`, and otherwise the cause."""
    import apprise

    # The margin is for the escapes that a conversion to Markdown or HTML adds.
    max_length = min(max(service.body_maxlen * 3 // 4, MIN_BODY_LENGTH), MAX_BODY_LENGTH)
    body = message.format_body(max_length)
    with _suppress_logs() as log_messages:
        try:
            result = apprise.Apprise(service).notify(
                body,
                message.title,
                apprise.NotifyType.FAILURE if message.is_failure else apprise.NotifyType.WARNING,
                body_format=apprise.NotifyFormat.TEXT,  # so that Apprise escapes it for other formats
                interpret_escapes=False,
                timeout=SEND_TIMEOUT_SECONDS,
            )
        except Exception as error:
            return type(error).__name__
    if result:
        return None
    status = HTTP_STATUS_PATTERN.search("\n".join(log_messages))
    return f"HTTP status {status[1]}" if status else "unreachable, or it rejected the message"


def _filter_record(record: logging.LogRecord) -> bool:
    messages = _suppressed_messages.get()
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


@contextmanager
def _suppress_logs() -> Iterator[list[str]]:
    """Divert the log records of `SENSITIVE_PACKAGES` to a list, for the current context only."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger) and name.partition(".")[0] in SENSITIVE_PACKAGES:
            logger.addFilter(_filter_record)  # adding it again has no effect
    messages: list[str] = []
    token = _suppressed_messages.set(messages)
    try:
        yield messages
    finally:
        _suppressed_messages.reset(token)
