"""Recording the requests that this process sends, without a session hook, which would change their path."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from unittest.mock import patch

from asyncret_backends.local import LocalStore
from asyncret_backends.s3.executor import RequestExecutor

# In a local directory, each call of one of these stands for a request.
LOCAL_OPERATIONS = (
    "scan",
    "list_prefix",
    "list_after",
    "list_children",
    "get",
    "put",
    "upload",
    "remove",
    "discard",
)
_is_in_call = ContextVar("is_in_call", default=False)  # one local operation may call another


@contextmanager
def record_requests() -> Iterator[list[str]]:
    """Yield a list that gains the operation and subject of each S3 request or local store call."""
    requests: list[str] = []

    def wrap_method(owner, name, describe):
        original = getattr(owner, name)

        async def record_call(self, argument, *arguments, **options):
            if not _is_in_call.get():
                requests.append(describe(argument))
            token = _is_in_call.set(True)
            try:
                return await original(self, argument, *arguments, **options)
            finally:
                _is_in_call.reset(token)

        return patch.object(owner, name, record_call)

    with ExitStack() as stack:
        stack.enter_context(
            wrap_method(RequestExecutor, "_exchange", lambda request: f"{request.operation} {request.url}")
        )
        for name in LOCAL_OPERATIONS:
            stack.enter_context(wrap_method(LocalStore, name, lambda _, name=name: name))
        yield requests
