"""Signing one request with an earlier time. botocore has no parameter for that."""

from datetime import UTC, datetime
from typing import Any

from botocore.auth import SIGV4_TIMESTAMP

from asyncret_backends.errors import NotSupported


class _BackdatedContext(dict[str, Any]):
    """A request's context. The signer stores the current time in it, then signs with what it reads back."""

    def __init__(self, context: dict[str, Any], signed_at: float) -> None:
        super().__init__(context)
        self._timestamp = _format_timestamp(signed_at)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, self._timestamp if name == "timestamp" else value)


def backdate_request(aws_request: Any, signed_at: float) -> None:
    """Make the signer date the unsigned `aws_request` at `signed_at`, in epoch seconds."""
    aws_request.context = _BackdatedContext(aws_request.context, signed_at)


def require_backdated(aws_request: Any, signed_at: float) -> None:
    """Raise `NotSupported` if the signer ignored `backdate_request`, as that of `awscrt` does."""
    date = aws_request.headers.get("X-Amz-Date", "")
    if (date.decode() if isinstance(date, bytes) else date) != _format_timestamp(signed_at):
        raise NotSupported("The request signer in use cannot backdate a signature.")


def _format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(SIGV4_TIMESTAMP)
