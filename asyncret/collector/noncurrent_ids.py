"""The ids of noncurrent versions and unfinished uploads in plans, journals and reports."""

from urllib.parse import quote, unquote

from asyncret_backends.types import Upload, Version

_UPLOAD_PARAMETER = "uploadId="


def format_version_id(version: Version) -> str:
    return f"{version.key}?versionId={quote(version.version_id, safe='')}"


def format_upload_id(upload: Upload) -> str:
    return f"{upload.key}?{_UPLOAD_PARAMETER}{quote(upload.upload_id, safe='')}"


def parse_upload_id(noncurrent_id: str) -> Upload:
    """The inverse of `format_upload_id`. The result has only the key and the store's upload id."""
    key, _, parameter = noncurrent_id.rpartition("?")
    return Upload(key, unquote(parameter.removeprefix(_UPLOAD_PARAMETER)))


def get_object_key(noncurrent_id: str) -> str:
    return noncurrent_id.rpartition("?")[0]


def is_upload_id(noncurrent_id: str) -> bool:
    return noncurrent_id.rpartition("?")[2].startswith(_UPLOAD_PARAMETER)
