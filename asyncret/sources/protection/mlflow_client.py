"""A read-only client of MLflow's REST API. It needs neither the `mlflow` package nor its telemetry."""

import base64
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
import msgspec
import tenacity

API_PATH = "/api/2.0/mlflow/"
# A wave reads the registry between its announcement and its deadline, which is 120 s later.
REQUEST_TIMEOUT_SECONDS = 20
MAX_ATTEMPTS = 3
RETRY_DELAY_SECONDS = 0.25
RETRIED_STATUSES = (429, 500, 502, 503, 504)
AUTHENTICATION_HINT = (
    "; set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
    "for a user who can read every model and run"
)

ResponseT = TypeVar("ResponseT")


class MlflowError(Exception):
    """A request failed. The message quotes no header and no response, which could contain credentials."""

    def __init__(self, message: str, *, status: int | None = None, is_transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.is_transient = is_transient


class MlflowClient:
    """Sends requests to the server at `url`. Create it with `open_mlflow_client`."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url

    async def fetch(
        self, path: str, response_type: type[ResponseT], query: Any = None, *, body: object = None
    ) -> ResponseT:
        """Send a GET, or a POST if there is a `body`, to the endpoint `path`. Raises `MlflowError`."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: getattr(error, "is_transient", False)),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=tenacity.wait_exponential(RETRY_DELAY_SECONDS),
            reraise=True,
        )
        content: bytes = await retrying(self._send_request, path, query, body)
        try:
            return msgspec.json.decode(content, type=response_type)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise MlflowError(f"the response to {path} is not that of an MLflow server") from None

    async def _send_request(self, path: str, query: Any, body: object) -> bytes:
        method = "GET" if body is None else "POST"
        try:
            # A redirect leads to a login page, or takes the credentials to another server.
            async with self._session.request(
                method, self._url + API_PATH + path, params=query, json=body, allow_redirects=False
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = (
                error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            )
            raise MlflowError(f"{path} failed: {cause}", is_transient=True) from None
        status = response.status
        if status != HTTPStatus.OK:
            hint = AUTHENTICATION_HINT if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else ""
            raise MlflowError(
                f"{path} returned HTTP {status}{hint}", status=status, is_transient=status in RETRIED_STATUSES
            )
        return content


@asynccontextmanager
async def open_mlflow_client(url: str) -> AsyncIterator[MlflowClient]:
    """Connect with the settings in MLflow's own environment variables. Raises `MlflowError`."""
    tls = _create_tls_context(os.environ) if url.lower().startswith("https:") else True
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls),
        headers=_build_headers(os.environ),
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
        trust_env=True,
    ) as session:
        yield MlflowClient(session, url)


def _build_headers(environment: Mapping[str, str]) -> dict[str, str]:
    """As in MLflow's client, a password takes precedence over a token."""
    headers = {}
    username = environment.get("MLFLOW_TRACKING_USERNAME")
    password = environment.get("MLFLOW_TRACKING_PASSWORD")
    if username and password:
        headers["Authorization"] = "Basic " + base64.b64encode(os.fsencode(f"{username}:{password}")).decode()
    elif token := environment.get("MLFLOW_TRACKING_TOKEN", "").strip():
        headers["Authorization"] = f"Bearer {token}"
    if workspace := environment.get("MLFLOW_WORKSPACE", "").strip():
        headers["X-MLFLOW-WORKSPACE"] = workspace
    return headers


def _create_tls_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(
            cafile=environment.get("MLFLOW_TRACKING_SERVER_CERT_PATH") or None
        )
        if certificate_path := environment.get("MLFLOW_TRACKING_CLIENT_CERT_PATH"):
            context.load_cert_chain(certificate_path)
    except OSError as error:
        raise MlflowError(
            f"cannot load MLFLOW_TRACKING_SERVER_CERT_PATH or MLFLOW_TRACKING_CLIENT_CERT_PATH: {error}"
        ) from None
    if environment.get("MLFLOW_TRACKING_INSECURE_TLS", "").lower() in ("true", "1"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
