"""One bucket of `aws_sim`: multipart uploads, opaque ETags, and the listing of a directory bucket."""

import re
import secrets
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from tests.support.s3sim import Response, Sim, build_document, encode_url, format_timestamp, md5

ACCOUNT_ID = "111122223333"
PART_PATTERN = re.compile(r"<PartNumber>(\d+)</PartNumber>.*?(?:<ChecksumCRC32>(.*?)<.*?)?</Part>")


def build_error(status: int, code: str, message: str) -> Response:
    return Response(
        status, f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>".encode()
    )


@dataclass
class PendingUpload:
    headers: dict[str, str]
    parts: dict[str, tuple[bytes, str]] = field(default_factory=dict)  # content and CRC32, by number


@dataclass
class AwsBucket(Sim):
    owner: str = ACCOUNT_ID
    is_requester_pays: bool = False
    demands: dict[str, str] = field(default_factory=dict)  # its policy denies a write without these headers
    is_directory: bool = False
    page_size: int = 5  # of a directory bucket
    upload_prefixes: tuple[str, ...] = ()  # of uploads in progress, which a directory bucket lists
    listable_prefix: str | None = None  # the `s3:prefix` condition on s3:ListBucket
    uploads: dict[str, PendingUpload] = field(default_factory=dict)
    metadata: dict[str, tuple[tuple[str, str], ...]] = field(default_factory=dict)

    def list_page(self, query: dict[str, str]) -> tuple[Response, int]:
        prefix = query.get("prefix", "")
        if not prefix.startswith(self.listable_prefix or ""):
            return build_error(403, "AccessDenied", "User is not authorized to perform: s3:ListBucket"), 0
        if not self.is_directory:
            return super().list_page(query)
        if "start-after" in query or prefix[-1:] not in ("", "/"):
            return build_error(400, "InvalidRequest", "Prefixes must end in a delimiter."), 0
        rows = self._build_rows(prefix, is_delimited="delimiter" in query)
        positions = sorted(position for position in rows if position > query.get("continuation-token", ""))
        page = positions[: min(self.page_size, int(query.get("max-keys", 1000)))]
        header = (
            f"<EncodingType>url</EncodingType><IsTruncated>{str(page != positions).lower()}</IsTruncated>"
        )
        if page != positions:
            header += f"<NextContinuationToken>{page[-1]}</NextContinuationToken>"
        return build_document("ListBucketResult", header + "".join(map(rows.get, page))), len(page)

    def _build_rows(self, prefix: str, *, is_delimited: bool) -> dict[str, str]:
        """Return each row by the hash of its name, which orders the listing."""
        rows = {}
        for key, stored in [*self.objects.items(), *((name, None) for name in self.upload_prefixes)]:
            if not key.startswith(prefix):
                continue
            if is_delimited and (child := key[: key.find("/", len(prefix)) + 1]):
                row = f"<CommonPrefixes><Prefix>{encode_url(child)}</Prefix></CommonPrefixes>"
                rows[md5(child.encode())] = row
            elif stored:
                rows[md5(key.encode())] = (
                    f"<Contents><Key>{encode_url(key)}</Key><ETag>&quot;{stored.etag}&quot;</ETag>"
                    f"<LastModified>{format_timestamp(stored.modified)}</LastModified><Size>{stored.size}</Size>"
                    "<StorageClass>EXPRESS_ONEZONE</StorageClass></Contents>"
                )
        return rows

    def remove_batch(self, etags: dict[str, str | None], refused: dict[str, str], quiet: bool) -> Response:
        response = super().remove_batch(etags, refused, quiet)
        if self.is_directory:
            body = response.body.replace(b"<Code>PreconditionFailed", b"<Code>412 Precondition Failed")
            return response._replace(body=body)
        return response

    def read(self, key: str, if_match: str | None, if_none_match: str | None) -> Response:
        if key not in self.objects and self.listable_prefix is not None:
            return build_error(403, "AccessDenied", "User is not authorized to perform: s3:ListBucket")
        response = super().read(key, if_match, if_none_match)
        return response._replace(headers=response.headers + self.metadata.get(key, ()))

    def write_object(self, key: str, body: bytes, headers: dict[str, str]) -> Response:
        """Under KMS and in a directory bucket, the ETag is not the MD5 of the content."""
        with self._lock:
            response = self.write(key, body, headers.get("if-match"), headers.get("if-none-match"))
            if response.status != 200:
                return response
            self.metadata[key] = tuple(item for item in headers.items() if item[0].startswith("x-amz-meta-"))
            if self.is_directory or "kms" in headers.get("x-amz-server-side-encryption", ""):
                self.objects[key] = self.objects[key]._replace(etag=secrets.token_hex(16))
            return Response(200, headers=(("ETag", f'"{self.objects[key].etag}"'),))

    def create_upload(self, headers: dict[str, str]) -> Response:
        upload_id = secrets.token_hex(8)
        self.uploads[upload_id] = PendingUpload(headers)
        return build_document("InitiateMultipartUploadResult", f"<UploadId>{upload_id}</UploadId>")

    def continue_upload(
        self, method: str, key: str, query: dict[str, str], headers: dict[str, str], body: bytes
    ) -> Response:
        """Add a part, complete the upload or abort it."""
        upload = self.uploads.get(query["uploadId"])
        if upload is None:
            return build_error(404, "NoSuchUpload", "The specified upload does not exist.")
        if method == "PUT":
            upload.parts[query["partNumber"]] = body, headers.get("x-amz-checksum-crc32", "")
            return Response(200, headers=(("ETag", f'"{md5(body)}"'),))
        parts = PART_PATTERN.findall(body.decode())
        needs_checksums = "x-amz-checksum-algorithm" in upload.headers
        if needs_checksums and any(not crc32 or crc32 != upload.parts[number][1] for number, crc32 in parts):
            return build_error(400, "InvalidRequest", "The request must include the checksum for each part.")
        del self.uploads[query["uploadId"]]
        if method == "DELETE":
            return Response(204)
        content = b"".join(upload.parts[number][0] for number, _ in parts)
        return self.write_object(key, content, upload.headers | headers)
