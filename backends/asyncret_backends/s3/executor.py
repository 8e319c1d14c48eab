"""The single path of every S3 request: one concurrency limit, one timeout and one layer of retries."""

import math
from collections.abc import Awaitable, Callable, Container, Mapping
from typing import TypeVar

import anyio
import tenacity

from asyncret_backends.conditions import check_deadline
from asyncret_backends.errors import StoreError
from asyncret_backends.s3 import errors, parsing
from asyncret_backends.s3.checksums import Checksum, ChecksumSelector
from asyncret_backends.s3.client import CREDENTIALS_TIMEOUT_SECONDS, Client, Exchange
from asyncret_backends.s3.clock import StoreClock
from asyncret_backends.s3.errors import ErrorDocument, S3ClientError, TransientError
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.sessions import Session, SessionCache, parse_session
from asyncret_backends.s3.setting_headers import is_directory_bucket
from asyncret_backends.s3.throttle import Throttle
from asyncret_backends.s3.xml import MalformedResponse
from asyncret_backends.time_slices import yield_if_slice_expired

Result = TypeVar("Result")

REQUEST_TIMEOUT_SECONDS = 30.0
FIRST_REQUEST_TIMEOUT_SECONDS = 9.0  # before the first response, silence suggests a wrong address
MIN_UPLOAD_BYTES_PER_SECOND = 100_000
MAX_FAILURES = 8
RETRY_TIMEOUT_SECONDS = 7.0
STALL_TIMEOUT_SECONDS = 15.0  # while throttled, since any request last made progress
THROTTLE_TIMEOUT_SECONDS = 900.0
BACKOFF = tenacity.wait_random_exponential(multiplier=0.1, max=2)
PARTIAL_BATCH_BACKOFF = tenacity.wait_random(0.2, 0.6)  # while the store accepts part of each attempt
_IS_TRANSIENT = tenacity.retry_if_exception_type(TransientError)


class RequestExecutor:
    """Sends the requests of one bucket, and raises their failures as store errors."""

    def __init__(self, client: Client, clock: StoreClock, concurrency: int) -> None:
        self.url = f"s3://{client.bucket}/"
        self.bucket = client.bucket
        self.clock = clock
        self.concurrency = concurrency
        self.throttle = Throttle(concurrency)
        self.last_headers: Mapping[str, str] | None = None  # None until the first response
        self.last_progress_at = -math.inf
        self.settings = client.settings
        self.is_directory_bucket = is_directory_bucket(client.bucket)
        self.checksums = ChecksumSelector(Checksum.CRC32 if self.is_directory_bucket else Checksum.MD5)
        # Whether a batch delete may carry ETags. None until the server has answered one. See `deletion`.
        self.accepts_batch_etags: bool | None = None
        self._client = client
        self._sessions = SessionCache(self._create_session, clock.now)
        if self.is_directory_bucket:
            client.use_session_cache(self._sessions)

    async def execute(self, request: Request, parse: Callable[[Response], Result]) -> Result:
        """Send `request` with retries, and return its parsed response."""
        return await self.send_with_retries(lambda: self.send_once(request, parse))

    async def execute_or_none(
        self, request: Request, parse: Callable[[Response], Result], absent_codes: Container[str]
    ) -> Result | None:
        """Like `execute`, but return None if the store rejects `request` with one of `absent_codes`."""
        try:
            return await self.execute(request, parse)
        except S3ClientError as error:
            if error.code in absent_codes:
                return None
            raise

    async def send_with_retries(
        self, attempt: Callable[[], Awaitable[Result]], throttle: Throttle | None = None
    ) -> Result:
        """Repeat `attempt` after each `TransientError`, until the retry budget is exhausted.

        If `throttle` is given, throttling lowers its limit instead of the limit on all requests.
        """
        throttle = throttle or self.throttle
        budget = RetryBudget(self)
        try:  # outside tenacity, whose setup costs a tenth of a request
            return await self._run_attempt(attempt, throttle)
        except TransientError as error:
            first_errors = [error]
        retrying = tenacity.AsyncRetrying(
            sleep=anyio.sleep,
            retry=_IS_TRANSIENT,
            wait=_get_backoff,
            stop=budget.is_exhausted,
            reraise=True,
        )
        # If it were passed the function, tenacity would keep the request and response in a reference cycle.
        async for attempt_manager in retrying:
            with attempt_manager:
                if first_errors:
                    raise first_errors.pop()
                return await self._run_attempt(attempt, throttle)
        raise AssertionError("tenacity raises the last failure")

    async def _run_attempt(self, attempt: Callable[[], Awaitable[Result]], throttle: Throttle) -> Result:
        started_at = anyio.current_time()
        try:
            result = await attempt()
        except TransientError as error:
            if error.is_throttled:
                throttle.decrease_limit(started_at)
            if error.made_progress:
                self.last_progress_at = anyio.current_time()
            raise
        self.last_progress_at = anyio.current_time()
        throttle.increase_limit()
        return result

    async def send_once(self, request: Request, parse: Callable[[Response], Result]) -> Result:
        """Make one attempt. Only a successful response is passed to `parse`."""
        if request.body is None:
            return await self._send(request, parse)
        return await self.checksums.send(request, lambda checked_request: self._send(checked_request, parse))

    async def _send(self, request: Request, parse: Callable[[Response], Result]) -> Result:
        async with self.throttle.slots:
            # If they queued behind all responses, requests would leave in bursts, with the CPU idle between.
            await yield_if_slice_expired(is_urgent=True)
            response = await self._exchange(request)
        await yield_if_slice_expired()
        # The caller must learn the result of a write. The next request with a deadline fails instead.
        if request.operation.startswith(("Get", "List")):
            self.clock.check_skew()
        return self._parse_response(request, response, parse)

    async def _create_session(self) -> Session:
        """Send CreateSession in the slot of the request that is being signed, which also retries it."""
        request = Request("CreateSession", self.url)
        try:
            return self._parse_response(request, await self._exchange(request), parse_session)
        except TransientError as error:
            error.is_unanswered = False  # the request that needed the session was not sent
            raise
        except S3ClientError as error:  # it must not pass for the store's answer to that request
            raise StoreError(str(error), code=error.code) from None

    def _parse_response(
        self, request: Request, response: Response, parse: Callable[[Response], Result]
    ) -> Result:
        is_object_body = request.operation == "GetObject" and response.status in (200, 206)
        document = None if is_object_body else parsing.parse_error(response.body)
        if document or response.status not in (200, 204, 206):
            document = document or ErrorDocument()
            if document.code == "RequestTimeTooSkewed":
                raise self.clock.build_skew_error()
            if document.code in errors.EXPIRED_CREDENTIAL_CODES:
                self._sessions.invalidate()
            raise errors.build_response_error(request, response, self.bucket, document, self.settings)
        try:
            return parse(response)
        except MalformedResponse as error:
            raise TransientError(f"{request} failed. {error}", is_unanswered=True) from None

    async def _exchange(self, request: Request) -> Response:
        sent_at: float | None = None
        timeout = FIRST_REQUEST_TIMEOUT_SECONDS if self.last_headers is None else REQUEST_TIMEOUT_SECONDS
        timeout += len(request.body or b"") / MIN_UPLOAD_BYTES_PER_SECOND + request.processing_seconds

        def on_signed() -> None:
            nonlocal sent_at
            if request.deadline is not None:
                self.clock.check_skew()
                check_deadline(self.clock.now(), request.deadline, f"send {request}")
            sent_at = self.clock.local_clock()
            scope.deadline = anyio.current_time() + timeout

        def on_headers(headers: Mapping[str, str]) -> None:
            assert sent_at is not None
            self.last_headers = headers
            self.clock.observe_date(headers.get("date"), sent_at)

        def on_chunk() -> None:
            deadline = anyio.current_time() + REQUEST_TIMEOUT_SECONDS
            if deadline - scope.deadline > REQUEST_TIMEOUT_SECONDS / 100:  # moving a timer is slow
                scope.deadline = deadline

        try:
            # Signing can wait for credentials, so the request's own timeout starts in `on_signed`.
            with anyio.fail_after(CREDENTIALS_TIMEOUT_SECONDS) as scope:
                return await self._client.send(Exchange(request, on_signed, on_headers, on_chunk))
        except StoreError:
            raise
        except Exception as error:
            if sent_at is None:
                raise errors.build_signing_error(error) from None
            raise errors.build_connection_error(error, request, self._client.endpoint) from None


class RetryBudget:
    """Decides when to stop retrying one request."""

    def __init__(self, executor: RequestExecutor) -> None:
        self._executor = executor
        self._started_at = anyio.current_time()
        self._failure_times: list[float] = []

    def is_exhausted(self, state: tenacity.RetryCallState) -> bool:
        error = _get_error(state)
        now = anyio.current_time()
        if error.made_progress:  # this can happen only once for each key of a batch
            self._failure_times.clear()
            return False
        if error.is_throttled:
            stalled_seconds = now - max(self._started_at, self._executor.last_progress_at)
            return (
                stalled_seconds > STALL_TIMEOUT_SECONDS or now - self._started_at > THROTTLE_TIMEOUT_SECONDS
            )
        self._failure_times.append(now)
        failing_since = self._started_at if self._executor.last_headers is None else self._failure_times[0]
        return len(self._failure_times) >= MAX_FAILURES or now - failing_since > RETRY_TIMEOUT_SECONDS


def _get_backoff(state: tenacity.RetryCallState) -> float:
    return PARTIAL_BATCH_BACKOFF(state) if _get_error(state).made_progress else BACKOFF(state)


def _get_error(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error
