"""Repeats an operation with other parameters, without botocore's work for each call.

Routing, serialising and the hooks of a call cost more CPU than sending it. So botocore builds the first
request of each operation, and the others differ only in their parameters. They are sent through the same
HTTP session, with the same credentials.
"""

import hashlib
import hmac
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

from botocore.auth import SIGV4_TIMESTAMP
from botocore.awsrequest import AWSPreparedRequest
from botocore.compat import get_current_datetime

from asyncret_backends.s3.messages import Request

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]+/\d+/([^/]+)/s3/aws4_request, SignedHeaders=([^,]+),"
)
_TOKEN_HEADER = "x-amz-security-token"
_PAYLOAD_HEADER = "x-amz-content-sha256"
_UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"
# These describe one attempt. `amz-sdk-*` number the attempts of one call.
_ATTEMPT_HEADERS = ("authorization", "content-length", "x-amz-date", _TOKEN_HEADER, "amz-sdk-")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_CALL_EVENTS = (
    "provide-client-params",
    "before-parameter-build",
    "before-call",
    "request-created",
    "before-sign",
    "before-send",
    "response-received",
    "needs-retry",
    "after-call",
)
_KNOWN_PACKAGES = ("botocore", "aiobotocore", "boto3", "aioboto3", "asyncret_backends")


class _Variables(NamedTuple):
    """What the parameters of one request add to the template, in their encoded form."""

    key_path: str
    query: list[tuple[str, str]]
    headers: dict[str, str]


def _serialize_parameters(request: Request, operation_model: Any) -> _Variables:
    """Put each parameter where botocore's model of the operation says."""
    key_path, query = "", []
    headers = {name.lower(): value for name, value in request.headers.items()}
    members = operation_model.input_shape.members
    for name, value in request.parameters.items():
        serialization = members[name].serialization
        if serialization["location"] == "uri":
            key_path = "/" + quote(str(value), safe="/~")
        elif serialization["location"] == "querystring":
            query.append((serialization["name"], quote(str(value), safe="~")))
        elif isinstance(value, dict):  # CopySource
            version = f"?versionId={value['VersionId']}" if "VersionId" in value else ""
            headers[serialization["name"]] = quote(f"{value['Bucket']}/{value['Key']}", safe="/~") + version
        else:
            headers[serialization["name"].lower()] = str(value)
    return _Variables(key_path, query, headers)


def has_application_hooks(events: Any, operation: str) -> bool:
    """Return whether the application has hooks on `operation`, which must see every call of it."""
    return any(
        _get_package_name(handler) not in _KNOWN_PACKAGES
        for event in _CALL_EVENTS
        for handler in events._emitter._handlers.prefix_search(f"{event}.s3.{operation}")
    )


def _get_package_name(handler: object) -> str:
    function = getattr(handler, "func", handler)  # of a `functools.partial`
    return str(getattr(function, "__module__", "")).partition(".")[0]


@dataclass(frozen=True, kw_only=True)
class RequestTemplate:
    """What all requests of one operation on one bucket have in common."""

    operation_model: Any
    method: str
    origin: str
    path_prefix: str  # precedes the slash and the quoted key
    subresource: str  # the constant part of the query, such as "delete" or "list-type=2"
    region: str
    signed_headers: Mapping[str, str]  # with lower-case names
    unsigned_headers: Mapping[str, str]

    @classmethod
    def from_sent_request(
        cls, request: Request, sent: AWSPreparedRequest, operation_model: Any
    ) -> Self | None:
        """Return the template of `request`, which botocore sent as `sent`. None unless it reproduces that."""
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in sent.headers.items()
        }
        match = _AUTHORIZATION.match(headers.get("authorization", ""))
        if not match or "x-amz-date" not in headers or headers.get(_PAYLOAD_HEADER) != _UNSIGNED_PAYLOAD:
            return None
        variables = _serialize_parameters(request, operation_model)
        url = urlsplit(sent.url)
        headers.setdefault("host", url.netloc.lower().removesuffix(f":{_DEFAULT_PORTS[url.scheme]}"))
        constants = {
            name: value
            for name, value in headers.items()
            if not name.startswith(_ATTEMPT_HEADERS) and name not in variables.headers
        }
        signed_names = match[2].split(";")
        template = cls(
            operation_model=operation_model,
            method=sent.method,
            origin=f"{url.scheme}://{url.netloc}",
            path_prefix=url.path.removesuffix(variables.key_path),
            subresource=operation_model.http["requestUri"].partition("?")[2],
            region=match[1],
            signed_headers={name: value for name, value in constants.items() if name in signed_names},
            unsigned_headers={name: value for name, value in constants.items() if name not in signed_names},
        )
        is_reproduced = (
            template._build_url(variables) == sent.url and variables.headers.items() <= headers.items()
        )
        return template if is_reproduced else None

    def build_request(
        self, request: Request, body: bytes | io.BytesIO | None, credentials: Any
    ) -> AWSPreparedRequest:
        """Build `request`, signed with botocore's frozen `credentials`. `body` has its body's content."""
        variables = _serialize_parameters(request, self.operation_model)
        timestamp = get_current_datetime().strftime(SIGV4_TIMESTAMP)
        headers = {**self.signed_headers, **variables.headers, "x-amz-date": timestamp}
        if credentials.token:
            headers[_TOKEN_HEADER] = credentials.token
        headers["authorization"] = self._sign(variables, headers, credentials)
        headers.update(self.unsigned_headers)
        if self.method not in ("GET", "HEAD"):
            headers["content-length"] = str(len(request.body or b""))
        is_streamed = self.operation_model.has_streaming_output
        return AWSPreparedRequest(self.method, self._build_url(variables), headers, body or None, is_streamed)

    def _build_url(self, variables: _Variables) -> str:
        query = "&".join(filter(None, [self.subresource, *map("=".join, variables.query)]))
        return f"{self.origin}{self.path_prefix}{variables.key_path}{'?' if query else ''}{query}"

    def _sign(self, variables: _Variables, headers: Mapping[str, str], credentials: Any) -> str:
        """Return the Authorization header that covers `headers`."""
        name, _, value = self.subresource.partition("=")
        query = sorted([(name, value), *variables.query] if name else variables.query)
        names = sorted(headers)
        name_list = ";".join(names)
        canonical_request = "\n".join(
            [
                self.method,
                self.path_prefix + variables.key_path,
                "&".join(map("=".join, query)),
                "".join([f"{name}:{' '.join(headers[name].split())}\n" for name in names]),
                name_list,
                _UNSIGNED_PAYLOAD,
            ]
        )
        timestamp = headers["x-amz-date"]
        scope = f"{timestamp[:8]}/{self.region}/s3/aws4_request"
        request_digest = hashlib.sha256(canonical_request.encode()).hexdigest()
        text = f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{request_digest}"
        signature = hmac.digest(_derive_signing_key(credentials.secret_key, scope), text.encode(), "sha256")
        return (
            f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, "
            f"SignedHeaders={name_list}, Signature={signature.hex()}"
        )


@lru_cache(8)
def _derive_signing_key(secret_key: str, scope: str) -> bytes:
    """botocore's signer derives it again for each request."""
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
