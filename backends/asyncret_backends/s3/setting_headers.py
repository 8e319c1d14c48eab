"""The headers that `RequestSettings` add to each S3 operation."""

from asyncret_backends.request_settings import RequestSettings

DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")  # of a bucket, and of an access point for one
# S3 rejects an encryption header on any other operation, UploadPart included.
ENCRYPTING_OPERATIONS = ("PutObject", "CopyObject", "CreateMultipartUpload", "CreateSession")
COPY_OPERATIONS = ("CopyObject", "UploadPartCopy")
# On a directory bucket, these do not accept an expected owner.
_OWNERLESS_DIRECTORY_OPERATIONS = ("CreateSession", "GetBucketLifecycleConfiguration")


def is_directory_bucket(bucket: str) -> bool:
    """Return whether `bucket` names an S3 Express directory bucket. AWS reserves the suffixes."""
    return bucket.endswith(DIRECTORY_BUCKET_SUFFIXES)


def build_setting_headers(settings: RequestSettings, bucket: str, operation: str) -> dict[str, str]:
    """Return the headers for `operation` on `bucket`. They must be added before the request is signed."""
    is_directory = is_directory_bucket(bucket)
    headers: dict[str, str | None] = {}
    if operation in ENCRYPTING_OPERATIONS:
        headers["x-amz-server-side-encryption"] = settings.server_side_encryption
        headers["x-amz-server-side-encryption-aws-kms-key-id"] = settings.sse_kms_key_id
    # A directory bucket has no Requester Pays, but the source of a copy into one can.
    if settings.requester_pays and (not is_directory or operation in COPY_OPERATIONS):
        headers["x-amz-request-payer"] = "requester"
    if not (is_directory and operation in _OWNERLESS_DIRECTORY_OPERATIONS):
        headers["x-amz-expected-bucket-owner"] = settings.expected_bucket_owner
    if operation in COPY_OPERATIONS:
        headers["x-amz-source-expected-bucket-owner"] = settings.expected_bucket_owner
    return {name: value for name, value in headers.items() if value}
