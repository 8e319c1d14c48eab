"""A loopback endpoint with several buckets, which enforces what AWS's documents say about requests.

It verifies each signature and checksum, and adds multipart uploads and copies to `s3sim`. A bucket can demand
encryption headers or Requester Pays, or be a directory bucket. Use `with serve_aws(AwsSim()) as server`.
"""

import base64
import contextlib
import hashlib
import hmac
import re
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

from tests.support import s3sim
from tests.support.aws_bucket import AwsBucket, build_error
from tests.support.s3sim import Response, build_document, format_timestamp
from tests.support.servers import ACCESS_KEY, SECRET_KEY, Server

AUTHORIZATION = re.compile(r"Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)")
CHECKSUMS = {
    "content-md5": lambda body: hashlib.md5(body).digest(),
    "x-amz-checksum-crc32": lambda body: zlib.crc32(body).to_bytes(4),
}
ENCRYPTION_HEADER = "x-amz-server-side-encryption"
KMS_KEY_HEADER = "x-amz-server-side-encryption-aws-kms-key-id"
WRITES = ("PutObject", "CopyObject", "CreateMultipartUpload")
COPIES = ("CopyObject", "UploadPartCopy")
ACCESS_DENIED = build_error(403, "AccessDenied", "Access Denied")
NOT_IMPLEMENTED = build_error(
    501, "NotImplemented", "A header you provided implies functionality that is not implemented"
)


@dataclass
class AwsRequest:
    method: str
    bucket: str
    key: str
    query: dict[str, str]
    headers: dict[str, str]  # names in lower case
    body: bytes
    status: int = 0  # of the response
    keep_alive_seconds: float = 0  # a hook sets it to send white space for this long before the result

    @property
    def checksum_headers(self) -> list[str]:
        return [name for name in self.headers if name in CHECKSUMS]

    @property
    def operation(self) -> str:
        """The name in S3's API, or `GetBucketConfiguration` for each read of a bucket's settings."""
        is_copy = "x-amz-copy-source" in self.headers
        if not self.key:
            names = {"list-type": "ListObjectsV2", "delete": "DeleteObjects", "session": "CreateSession"}
            return next((names[name] for name in self.query if name in names), "GetBucketConfiguration")
        if "uploadId" in self.query:
            part = "UploadPartCopy" if is_copy else "UploadPart"
            names = {"PUT": part, "POST": "CompleteMultipartUpload", "DELETE": "AbortMultipartUpload"}
            return names[self.method]
        if "uploads" in self.query:
            return "CreateMultipartUpload"
        if "tagging" in self.query:
            return "GetObjectTagging"
        return "CopyObject" if is_copy else f"{self.method.title()}Object"


@dataclass
class AwsSim:
    """The account. `hook` sees each authorized request, and may return the response instead."""

    buckets: dict[str, AwsBucket] = field(default_factory=dict)
    hook: Callable[[AwsRequest], Response | None] | None = None
    requests: list[AwsRequest] = field(default_factory=list)
    session_seconds: int = 300
    session_expiries: dict[str, int] = field(default_factory=dict)  # by token, which is also the secret

    def add_bucket(self, name: str, **settings: object) -> AwsBucket:
        is_directory = name.endswith(("--x-s3", "--xa-s3"))
        self.buckets[name] = AwsBucket(**{"latency": False, "is_directory": is_directory, **settings})
        return self.buckets[name]

    def get_requests(self, *operations: str) -> list[AwsRequest]:
        return [request for request in self.requests if request.operation in operations]

    def create_session(self) -> Response:
        token = secrets.token_hex(8)
        self.session_expiries[token] = int(time.time()) + self.session_seconds
        return build_document(
            "CreateSessionResult",
            f"<Credentials><SessionToken>{token}</SessionToken><SecretAccessKey>{token}</SecretAccessKey>"
            f"<AccessKeyId>session</AccessKeyId>"
            f"<Expiration>{format_timestamp(self.session_expiries[token])}</Expiration></Credentials>",
        )

    def check_signature(self, request: AwsRequest, path: str) -> Response | None:
        """Verify Signature Version 4, and that it covers every `x-amz-` header."""
        headers = request.headers
        access_key, scope, signed_names, signature = AUTHORIZATION.search(headers["authorization"]).groups()
        names = signed_names.split(";")
        if any(name.startswith("x-amz-") and name not in names for name in headers):
            return build_error(403, "AccessDenied", "There were headers present which were not signed")
        secret = SECRET_KEY
        if token := headers.get("x-amz-s3session-token"):
            if self.session_expiries.get(token, 0) < time.time():
                return build_error(400, "ExpiredToken", "The provided token has expired.")
            secret = token
        elif access_key != ACCESS_KEY:
            return build_error(403, "InvalidAccessKeyId", "The Access Key Id does not exist in our records.")
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(request.query.items()))
        lines = [request.method, path, query, *(f"{name}:{headers[name]}" for name in names), ""]
        canonical = "\n".join([*lines, signed_names, headers["x-amz-content-sha256"]])
        text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n"
        digest = f"AWS4{secret}".encode()
        for part in *scope.split("/"), text + hashlib.sha256(canonical.encode()).hexdigest():
            digest = hmac.digest(digest, part.encode(), "sha256")
        return None if digest.hex() == signature else build_error(403, "SignatureDoesNotMatch", "No match")

    def check_access(self, request: AwsRequest, bucket: AwsBucket) -> Response | None:
        headers, operation = request.headers, request.operation
        owners = {"x-amz-expected-bucket-owner": bucket}
        if operation in COPIES:
            owners["x-amz-source-expected-bucket-owner"] = self._get_source(request)[0]
        for name, owned in owners.items():
            if headers.get(name, owned.owner) != owned.owner:
                return ACCESS_DENIED
            if owned.is_requester_pays and headers.get("x-amz-request-payer") != "requester":
                return ACCESS_DENIED
        if operation in WRITES and any(headers.get(name) != value for name, value in bucket.demands.items()):
            reason = "is not authorized to perform: s3:PutObject with an explicit deny in a resource policy"
            return build_error(403, "AccessDenied", f"User: arn:aws:iam::{bucket.owner}:user/ci {reason}")
        if ENCRYPTION_HEADER in headers and operation not in (*WRITES, "CreateSession"):
            return build_error(400, "InvalidArgument", f"{ENCRYPTION_HEADER} is not supported here.")
        if request.bucket.endswith("-s3"):
            needs_session = operation not in (*COPIES, "CreateSession", "GetBucketConfiguration")
            if needs_session and "x-amz-s3session-token" not in headers:
                return ACCESS_DENIED
        return None

    def check_checksums(self, request: AwsRequest, bucket: AwsBucket) -> Response | None:
        names = request.checksum_headers
        if len(names) > 1:
            return build_error(400, "InvalidRequest", "You can only specify one non-default checksum.")
        if request.operation == "DeleteObjects":
            if not names or not (bucket.is_directory or "content-md5" in names):
                return build_error(400, "InvalidRequest", "Missing required header: Content-Md5.")
        elif bucket.is_directory and "content-md5" in names:
            return NOT_IMPLEMENTED
        for name in names:
            if base64.b64decode(request.headers[name]) != CHECKSUMS[name](request.body):
                return build_error(400, "BadDigest", f"The {name} did not match the calculated checksum.")
        return None

    def apply_write(self, request: AwsRequest, bucket: AwsBucket) -> Response | None:
        """Apply the operations that `s3sim` lacks. Returns None for any other."""
        operation, key, headers = request.operation, request.key, request.headers
        body = request.body
        if operation in COPIES:
            source, source_key = self._get_source(request)
            source_response = source.read(source_key, headers.get("x-amz-copy-source-if-match"), None)
            if source_response.status != 200:
                return source_response
            body = source_response.body
        if operation == "CreateSession":
            return self.create_session()
        if operation == "GetObjectTagging":
            return NOT_IMPLEMENTED if bucket.is_directory else build_document("Tagging", "<TagSet/>")
        if operation in ("PutObject", "CopyObject"):
            response = bucket.write_object(key, body, headers)
        elif operation == "CreateMultipartUpload":
            return bucket.create_upload(headers)
        elif "uploadId" in request.query:
            response = bucket.continue_upload(request.method, key, request.query, headers, body)
        else:
            return None
        if operation in (*COPIES, "CompleteMultipartUpload") and response.status == 200:
            tag = "CopyPartResult" if operation == "UploadPartCopy" else f"{operation}Result"
            return build_document(tag, f"<ETag>{escape(dict(response.headers)['ETag'])}</ETag>")
        return response

    def _get_source(self, request: AwsRequest) -> tuple[AwsBucket, str]:
        name, _, key = unquote(request.headers["x-amz-copy-source"]).lstrip("/").partition("/")
        return self.buckets[name], key


class AwsHandler(s3sim.Handler):
    aws: AwsSim

    def handle_request(self) -> None:
        aws = self.aws
        path, _, raw_query = self.path.partition("?")
        bucket_name, _, key = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(raw_query, keep_blank_values=True))
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = AwsRequest(self.command, bucket_name, key, query, headers, body)
        aws.requests.append(request)
        bucket = self.sim = aws.buckets[bucket_name]
        response = (
            aws.check_signature(request, path)
            or aws.check_access(request, bucket)
            or aws.check_checksums(request, bucket)
            or (aws.hook and aws.hook(request))
            or aws.apply_write(request, bucket)
            or self.route(key, query, body)[1]()[0]
        )
        request.status = response.status
        if request.keep_alive_seconds:
            self.send_slowly(response.body, request.keep_alive_seconds)
        else:
            self.send(response._replace(headers=(*response.headers, ("Server", "AmazonS3"))))

    def send_slowly(self, body: bytes, seconds: float) -> None:
        """Send 200 and the XML declaration, white space for `seconds`, and then the result or the error."""
        self.send_response_only(200)
        self.send_header("Date", formatdate(usegmt=True))
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        padding = [b" " * 100] * int(seconds / 0.05)
        for chunk in b'<?xml version="1.0"?>', *padding, body.rpartition(b"?>")[2], b"":
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(0.05)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request


@contextlib.contextmanager
def serve_aws(aws: AwsSim) -> Iterator[Server]:
    """Serve `aws` on loopback from a thread."""
    with s3sim.SimHttpServer(("127.0.0.1", 0), type("BoundHandler", (AwsHandler,), {"aws": aws})) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with Server("aws-sim", f"http://127.0.0.1:{server.server_port}") as endpoint:
                yield endpoint
        finally:
            server.shutdown()
