"""Reading and writing single objects, and verifying that the server enforces create-only writes."""

from contextlib import suppress

from asyncret_backends.errors import AlreadyExists, DeadlinePassed, NotSupported, StoreError, TooLarge
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.errors import S3ClientError, TransientError, build_create_only_error
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.s3.missing_keys import read_or_none
from asyncret_backends.types import Blob, PutResult


async def get_object(
    executor: RequestExecutor, key: str, *, limit: int | None, version_id: str | None = None
) -> Blob | None:
    parameters = {"Key": key} if version_id is None else {"Key": key, "VersionId": version_id}
    return await read_or_none(
        executor,
        Request("GetObject", executor.url + key, parameters, read_limit=limit),
        lambda response: Blob(response.body, parsing.parse_put_result(response.headers).etag),
    )


class ObjectWriter:
    """Sends PutObject. It repeats create-only writes until a failed condition has shown enforcement."""

    def __init__(self, executor: RequestExecutor) -> None:
        self._executor = executor
        self._is_create_only_verified = False

    async def put(self, key: str, body: bytes, *, create_only: bool, deadline: float | None) -> PutResult:
        headers = {"If-None-Match": "*"} if create_only else {}
        request = Request("PutObject", self._executor.url + key, {"Key": key}, body, headers, deadline)
        result = await self._send_put(request, key, body)
        if not create_only or self._is_create_only_verified:
            return result
        # Success proves nothing, since a store that ignores the condition succeeds too. A repeat must fail.
        try:
            repeat_result = await self._send_put(request, key, body)
        except AlreadyExists as error:
            return result._replace(in_flight=result.in_flight or error.in_flight)
        except DeadlinePassed:
            raise StoreError(f"{request} succeeded, but its deadline passed before verification.") from None
        if not self._is_create_only_verified:
            raise build_create_only_error(self._executor.url)
        return result._replace(in_flight=result.in_flight or repeat_result.in_flight)

    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        if not self._is_create_only_verified:
            existing = await get_object(self._executor, key, limit=None)
            with suppress(AlreadyExists):
                await self.put(
                    key, existing.body if existing else default_body, create_only=True, deadline=None
                )

    async def _send_put(self, request: Request, key: str, body: bytes) -> PutResult:
        """Send `request` with retries. A failed condition sets `_is_create_only_verified`."""
        was_retried = in_flight = False

        async def attempt_put() -> PutResult:
            nonlocal was_retried, in_flight
            try:
                return await self._executor.send_once(
                    request, lambda response: parsing.parse_put_result(response.headers)
                )
            except TransientError as error:
                was_retried = True
                in_flight |= error.is_unanswered
                raise

        try:
            result = await self._executor.send_with_retries(attempt_put)
            return result._replace(in_flight=in_flight, was_repeated=was_retried)
        except DeadlinePassed:
            if in_flight:
                message = f"{request} got no response before its deadline, and can still be applied."
                raise StoreError(message) from None
            raise
        except S3ClientError as error:
            if isinstance(error, NotSupported) and "If-None-Match" in request.headers:
                raise build_create_only_error(self._executor.url, error) from None
            if error.code != "PreconditionFailed":
                raise
        self._is_create_only_verified = True
        # The existing object may be the write of an earlier attempt.
        if was_retried and (own_write := await self._find_own_write(key, body)):
            return own_write._replace(in_flight=in_flight)
        conflict = AlreadyExists(f"{request.url} already exists.")
        conflict.in_flight = in_flight
        raise conflict

    async def _find_own_write(self, key: str, body: bytes) -> PutResult | None:
        """Return the ETag and version of the object at `key`, if its content is `body`."""
        try:
            stored = await read_or_none(
                self._executor,
                Request("GetObject", self._executor.url + key, {"Key": key}, read_limit=len(body)),
                lambda response: (response.body, parsing.parse_put_result(response.headers)),
            )
        except TooLarge:
            return None
        if stored is None:
            return None
        stored_body, result = stored
        return result if stored_body == body else None
