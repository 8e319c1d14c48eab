"""Translating S3 and client failures into store errors, retryable or not. No message quotes a credential."""

import re
from typing import NamedTuple

import aiohttp
from botocore import exceptions as boto

from asyncret_backends.errors import (
    AccessDenied,
    BadEndpoint,
    CreateOnlyUnsupported,
    NotSupported,
    ObjectOffline,
    StoreError,
)
from asyncret_backends.request_settings import RequestSettings
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.setting_headers import ENCRYPTING_OPERATIONS
from asyncret_backends.s3.transport import find_transport_error
from asyncret_backends.storage_classes import describe_offline_object

THROTTLING_CODES = {
    "SlowDown",
    "SlowDownRead",
    "SlowDownWrite",
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "TooManyRequests",
    "KMS.ThrottlingException",
}
TRANSIENT_CODES = {
    "InternalError",
    "ServiceUnavailable",
    "RequestTimeout",
    "OperationAborted",
    "ConditionalRequestConflict",
}
EXPIRED_CREDENTIAL_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_BAD_CREDENTIAL_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId"}
_WRONG_REGION_CODES = {
    "PermanentRedirect",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
}
_CODES_BY_STATUS = {
    "403": "AccessDenied",
    "404": "NoSuchKey",
    "409": "ConditionalRequestConflict",
    "412": "PreconditionFailed",
    "500": "InternalError",
    "501": "NotImplemented",
    "503": "SlowDown",
}
_CREDENTIAL_ADVICE = "Check their source: credential_process, SSO, STS, or container or instance metadata."
_CREDENTIAL_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_CONNECT_ERRORS = (boto.ConnectTimeoutError, boto.ProxyConnectionError, aiohttp.ClientConnectorError)
_DISCONNECT_ERRORS = (TimeoutError, boto.HTTPClientError, boto.ConnectionError, boto.IncompleteReadError)
_MAX_MESSAGE_LENGTH = 1000  # a 403 names a principal, an action and a resource before its reason


class ErrorDocument(NamedTuple):
    """The fields of an `<Error>` element. Both are empty if the response had none."""

    code: str = ""
    message: str = ""

    def __str__(self) -> str:
        code, message = map(_sanitize_text, self)
        return f"{code} ({message})" if message and message != code else code


def _sanitize_text(text: str) -> str:
    """Return a server's `text` as one line that a terminal does not interpret."""
    line = " ".join(text.split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


class TransientError(StoreError):
    """A failure that a retry may overcome."""

    is_transient = True

    def __init__(
        self,
        message: str,
        *,
        code: str = "",
        is_throttled: bool = False,
        is_unanswered: bool = False,
        made_progress: bool = False,
    ) -> None:
        super().__init__(message, code=code)
        self.is_throttled = is_throttled
        self.is_unanswered = is_unanswered  # the store may have the request, and can still apply it
        self.made_progress = made_progress  # part of a batch succeeded


class S3ClientError(StoreError):
    """The store's final rejection of one request, which says nothing about other requests."""

    status = 0  # of the response, unless the error is for one key of a batch
    document = ErrorDocument()


class S3NotImplemented(S3ClientError, NotSupported):
    """The server answered with the code `NotImplemented`."""


def build_response_error(
    request: Request, response: Response, bucket: str, document: ErrorDocument, settings: RequestSettings
) -> StoreError:
    """Return the error for a response that is not a success."""
    status = response.status
    code = document.code
    if code == "NoSuchBucket":
        return StoreError(
            f"There is no bucket {bucket!r}: {document}. Check its name and the endpoint.", code=code
        )
    if code in _BAD_CREDENTIAL_CODES:
        message = f"The store does not accept the credentials: {document}. Check {_CREDENTIAL_VARIABLES}."
        return StoreError(message, code=code)
    if code in EXPIRED_CREDENTIAL_CODES:  # each attempt is signed again, so refreshed credentials succeed
        return TransientError(
            f"The credentials have expired: {document}. Renew them and try again.", code=code
        )
    region = response.headers.get("x-amz-bucket-region")
    if 300 <= status < 400 and "location" in response.headers and region is None:
        message = f"{request} got a {status} redirect, which is not followed. Check the endpoint."
        return StoreError(message, code=code)
    if code in _WRONG_REGION_CODES or status in (301, 307):
        region = region or "the bucket's region"
        message = f"Bucket {bucket!r} is in another region: {document if code else status}."
        return StoreError(f"{message} Set AWS_DEFAULT_REGION to {region}.", code=code)
    if code == "InvalidObjectState":
        return ObjectOffline(f"{describe_offline_object(request.url)} ({code}).", code=code)
    if status == 403:
        answer = f": {document}" if code else ""
        message = f"Access denied: {request}{answer}. {_build_access_advice(request, document, settings)}"
        return AccessDenied(message, code=code)
    return _build_request_error(request, status, document)


def _build_access_advice(request: Request, document: ErrorDocument, settings: RequestSettings) -> str:
    """Name the possible causes of a 403. S3 does not say which setting is missing or wrong."""
    if " kms:" in document.message:
        return "Allow kms:Decrypt and kms:GenerateDataKey on the key, for the user and in the key's policy."
    if request.operation == "CreateSession":
        return "Allow s3express:CreateSession on the bucket."
    sentences = ["Allow it in the policy of the bucket or the user."]
    if request.operation in ENCRYPTING_OPERATIONS and not settings.sse_kms_key_id:
        names = "sse_kms_key_id" if settings.uses_kms else "server_side_encryption or sse_kms_key_id"
        sentences.append(f"If the bucket demands an encryption header, set {names}.")
    if settings.expected_bucket_owner:
        sentences.append(f"Check that expected_bucket_owner, {settings.expected_bucket_owner}, owns it.")
    if request.operation == "ListObjectsV2" and not settings.requester_pays:  # a command's first request
        sentences.append("If it is a Requester Pays bucket, set requester_pays.")
    return " ".join(sentences)


def _build_request_error(request: Request, status: int, document: ErrorDocument) -> StoreError:
    code = document.code
    message = f"{request} failed: {status} {document if code else 'without an S3 error code'}."
    if code in THROTTLING_CODES or status == 429:
        message += " Try again later, or with less concurrency."
        return TransientError(message, code=code, is_throttled=True)
    if status != 501 and (status >= 500 or status in (408, 409) or code in TRANSIENT_CODES):
        # A gateway that times out does not cancel the request at the store.
        is_unanswered = status in (502, 504) or (status >= 500 and not code)
        return TransientError(message, code=code, is_unanswered=is_unanswered)
    if request.operation == "HeadObject" and status in (404, 405):  # its errors have no body
        return S3ClientError(message, code="NoSuchKey")
    error_class = S3NotImplemented if code == "NotImplemented" or status == 501 else S3ClientError
    if not code:
        code = "PreconditionFailed" if status == 412 else ""
        message += " Is the endpoint an S3 API?"
    error = error_class(message, code=code)
    error.status, error.document = status, document
    return error


def get_standard_code(code: str) -> str:
    """Translate a directory bucket's per-key `code`, such as "412 Precondition Failed"."""
    return _CODES_BY_STATUS.get(code.partition(" ")[0], code)


def build_key_error(document: ErrorDocument) -> StoreError:
    """Return the error for one key that a delete did not remove."""
    error_classes = {"AccessDenied": AccessDenied, "NotImplemented": S3NotImplemented}
    message = str(document) or "The store rejected the delete without an error code."
    return error_classes.get(get_standard_code(document.code), S3ClientError)(message, code=document.code)


def build_connection_error(error: Exception, request: Request, endpoint: str) -> StoreError:
    """Return the error for a signed request that got no complete response."""
    if transport_error := find_transport_error(error):
        return transport_error
    endpoint = _strip_userinfo(endpoint)
    advice = "Check the endpoint, and that the store is running."
    if isinstance(error, _CONNECT_ERRORS) or isinstance(error.__context__, _CONNECT_ERRORS):
        return TransientError(f"Cannot connect to {endpoint}. {advice}")
    symptom = "timed out" if isinstance(error, TimeoutError) else "lost its connection"
    return TransientError(f"{request} {symptom} at {endpoint}. {advice}", is_unanswered=True)


def build_signing_error(error: Exception) -> StoreError:
    """Return the error for a request that was never signed, so the store is not its cause."""
    setup_error = build_setup_error(error)
    if isinstance(error, _CONNECT_ERRORS + _DISCONNECT_ERRORS) and not find_transport_error(error):
        return TransientError(str(setup_error))
    return setup_error


def build_setup_error(error: Exception) -> StoreError:
    """Return the error for a failure before anything was sent."""
    if transport_error := find_transport_error(error):
        return transport_error
    if isinstance(error, _CONNECT_ERRORS + _DISCONNECT_ERRORS):
        symptom = "timed out" if isinstance(error, TimeoutError) else "failed on a connection error"
        return StoreError(f"Getting the AWS credentials {symptom}. {_CREDENTIAL_ADVICE}")
    if isinstance(error, boto.ClientError):  # its message can quote a token
        code = _sanitize_text(str(error.response.get("Error", {}).get("Code", "")))
        message = f"Getting the AWS credentials failed: {error.operation_name} answered {code or 'an error'}."
        return StoreError(f"{message} Check the role, and log in again if the credentials are temporary.")
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return StoreError(f"Found no complete S3 credentials. Set {_CREDENTIAL_VARIABLES}.")
    if isinstance(error, boto.ProfileNotFound):
        profile = error.kwargs["profile"]
        return StoreError(f"There is no AWS profile {profile!r}. Check AWS_PROFILE and ~/.aws/config.")
    if isinstance(error, boto.ParamValidationError) and "bucket name" in str(error):
        return StoreError("That is not a valid bucket name. Write the target as s3://bucket/prefix.")
    if isinstance(error, boto.InvalidRegionError | boto.ConfigParseError | UnicodeError):
        return StoreError(f"Cannot make an S3 request: {error}")
    # The text of other errors can quote a credential process, a token or a URL with a password.
    return StoreError(
        f"Cannot set up the S3 client ({type(error).__name__}). "
        "Check the AWS settings, and log in again if the credentials are temporary."
    )


def build_create_only_error(url: str, rejection: S3ClientError | None = None) -> CreateOnlyUnsupported:
    """Return the error for the bucket at `url`, which ignored the header unless there is a `rejection`."""
    behaviour = "rejects" if rejection else "ignores"
    answer = f" It answered {rejection.status} {rejection.document}".rstrip() + "." if rejection else ""
    return CreateOnlyUnsupported(
        f"The store of {url} {behaviour} If-None-Match on writes, so concurrent writers could overwrite each "
        "other's checkpoints, records and journals. Use a store that supports it. To only collect here, "
        f"give --journal FILE.{answer}",
        code=rejection.code if rejection else "",
    )


def build_endpoint_error(endpoint: str) -> BadEndpoint:
    return BadEndpoint(
        f"The endpoint {_strip_userinfo(endpoint)!r} is malformed. Write it as http(s)://host[:port]."
    )


def _strip_userinfo(endpoint: str) -> str:
    return re.sub(r"^(\w+://)?.*@", r"\1", endpoint)
