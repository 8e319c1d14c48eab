"""One parser for each kind of S3 response. Each raises `MalformedResponse` rather than guess."""

import heapq
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from asyncret_backends.pages import Page, Spans, select_spans
from asyncret_backends.s3 import xml
from asyncret_backends.s3.errors import ErrorDocument
from asyncret_backends.s3.xml import MalformedResponse
from asyncret_backends.s3.xml_table import read_table
from asyncret_backends.storage_classes import STANDARD
from asyncret_backends.types import (
    NULL_VERSION_ID,
    LifecycleRule,
    LifecycleTransition,
    ObjectInfo,
    ObjectLock,
    PutResult,
    Upload,
    Version,
    VersioningStatus,
)

_VERSION_TAG = re.compile(r"<(Version|DeleteMarker)>")
_NONSTANDARD_CLASS = re.compile(f"<StorageClass>(?!{STANDARD}<|<)")
# A slow operation sends any amount of white space first.
_ERROR_ROOT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<Error")
_PLACEHOLDER_START_TIME = "2010-11-10T20:48:33"  # moto reports it for every upload
UPLOAD_COMPLETED_TAGS = ("CompleteMultipartUploadResult", "CompleteMultipartUploadResponse")


def parse_object_page(body: bytes) -> Page[ObjectInfo]:
    text = xml.decode_document(body, "ListBucketResult", "ListObjectsV2Result", "ListObjectsV2Response")
    columns, text = read_table(text, "Contents", ("Key", "ETag", "Size", "LastModified"), "StorageClass")
    is_url_encoded = _is_url_encoded(text)
    keys = xml.decode_keys(columns["Key"], is_url_encoded)

    def build_rows(spans: Spans) -> list[ObjectInfo]:
        etags = xml.unquote_etags(select_spans(columns["ETag"], spans))
        sizes = xml.parse_sizes(select_spans(columns["Size"], spans))
        times = xml.parse_timestamps(select_spans(columns["LastModified"], spans))
        entries = list(map(ObjectInfo, select_spans(keys, spans), etags, sizes, times))
        _set_storage_classes(entries, select_spans(columns["StorageClass"], spans))
        return entries

    token = None
    if xml.require_boolean(text, "IsTruncated"):
        token = (xml.require_text(text, "NextContinuationToken"),)
    return Page(keys, build_rows, token, xml.read_common_prefixes(text, is_url_encoded))


def _set_storage_classes(items: Sequence[ObjectInfo | Version], storage_classes: list[str]) -> None:
    if storage_classes.count(STANDARD) != len(items):
        for item, storage_class in zip(items, storage_classes, strict=True):
            if storage_class != STANDARD:
                item.storage_class = sys.intern(storage_class)


def parse_version_page(body: bytes) -> Page[Version]:
    """Versions and markers remain in one sequence, since only their order shows which hides which."""
    text = xml.decode_document(body, "ListVersionsResult", "ListObjectVersionsResponse")
    is_url_encoded = _is_url_encoded(text)
    versions = _restore_version_order(_parse_versions(text, is_url_encoded))
    token = None
    if xml.require_boolean(text, "IsTruncated"):
        key_marker = xml.decode_url(xml.require_text(text, "NextKeyMarker"), is_url_encoded)
        token = (key_marker, xml.find_text(text, "NextVersionIdMarker"))
    return Page.from_rows(versions, token, xml.read_common_prefixes(text, is_url_encoded))


def _is_url_encoded(text: str) -> bool:
    return xml.find_text(text, "EncodingType") == "url"


def _restore_version_order(rows: list[Version]) -> list[Version]:
    """Merge by time if all markers follow all versions, as moto sends them."""
    objects = [row for row in rows if not row.is_marker]
    if any(row.is_marker for row in rows[: len(objects)]):
        return rows
    markers = rows[len(objects) :]
    return list(heapq.merge(objects, markers, key=lambda row: (row.key, not row.is_current, -row.modified)))


def _parse_versions(text: str, is_url_encoded: bool) -> list[Version]:
    tags = _VERSION_TAG.findall(text)
    keys = xml.decode_keys(xml.read_column(text, "Key", len(tags)), is_url_encoded)
    version_ids = xml.read_column(text, "VersionId", len(tags))
    latest_flags = xml.read_column(text, "IsLatest", len(tags))
    times = xml.parse_timestamps(xml.read_column(text, "LastModified", len(tags)))
    if "" in version_ids:
        raise MalformedResponse("no <VersionId>")
    # Some servers give a marker an ETag and a size too, so these columns come from the versions alone.
    rows = xml.find_elements(text, "Version")
    if len(rows) != tags.count("Version"):
        raise MalformedResponse("no </Version>")
    rows_text = "".join(rows)
    etags = xml.unquote_etags(xml.read_column(rows_text, "ETag", len(rows)))
    sizes = xml.parse_sizes(xml.read_column(rows_text, "Size", len(rows)))
    contents = zip(etags, sizes, strict=True)
    versions = []
    for tag, key, version_id, flag, modified in zip(
        tags, keys, version_ids, latest_flags, times, strict=True
    ):
        is_marker = tag == "DeleteMarker"
        etag, size = ("", 0) if is_marker else next(contents)
        is_current = xml.parse_boolean(flag, "IsLatest")
        versions.append(Version(key, xml.unescape(version_id), etag, size, modified, is_marker, is_current))
    if _NONSTANDARD_CLASS.search(rows_text):
        storage_classes = [xml.find_text(row, "StorageClass") for row in rows]
        _set_storage_classes([version for version in versions if not version.is_marker], storage_classes)
    return versions


def parse_delete_results(body: bytes) -> dict[str, ErrorDocument | None]:
    """Return the error for each key of a batch, or None for a key that was deleted."""
    text = xml.decode_document(body, "DeleteResult", "DeleteObjectsResponse")
    errors = xml.find_elements(text, "Error")
    keys = xml.read_column(text, "Key", text.count("</Deleted>") + len(errors))
    results: dict[str, ErrorDocument | None] = dict.fromkeys(xml.decode_keys(keys, is_url_encoded=False))
    for row in errors:
        document = ErrorDocument(xml.find_text(row, "Code"), xml.find_text(row, "Message"))
        results[xml.require_text(row, "Key")] = document
    return results


def parse_versioning(body: bytes) -> VersioningStatus:
    text = xml.decode_document(body, "VersioningConfiguration", "GetBucketVersioningResponse")
    status = xml.find_text(text, "Status")
    excluded_prefixes = tuple(map(xml.unescape, xml.get_leaf_pattern("Prefix").findall(text)))
    return VersioningStatus(status == "Enabled", excluded_prefixes, suspended=status == "Suspended")


def require_etag(headers: Mapping[str, str]) -> str:
    """Return the ETag header, with its quotes."""
    if "etag" not in headers:
        raise MalformedResponse("no ETag")
    return headers["etag"]


def parse_put_result(headers: Mapping[str, str]) -> PutResult:
    """Return the ETag and the version id in a response to PutObject or GetObject."""
    version_id = headers.get("x-amz-version-id") or NULL_VERSION_ID
    etag = require_etag(headers).replace('"', "")
    return PutResult(etag, None if version_id == NULL_VERSION_ID else version_id)


def parse_upload_id(body: bytes) -> str:
    text = xml.decode_document(body, "InitiateMultipartUploadResult", "CreateMultipartUploadResponse")
    return xml.require_text(text, "UploadId")


def check_upload_completed(body: bytes) -> None:
    xml.decode_document(body, *UPLOAD_COMPLETED_TAGS)


def parse_upload_page(body: bytes) -> tuple[list[Upload], dict[str, str] | None]:
    """Return the uploads without their parts, and the parameters that request the next page."""
    text = xml.decode_document(body, "ListMultipartUploadsResult", "ListMultipartUploadsResponse")
    is_url_encoded = _is_url_encoded(text)
    uploads = []
    for row in xml.find_elements(text, "Upload"):
        [key] = xml.decode_keys(xml.read_column(row, "Key", 1), is_url_encoded)
        uploads.append(Upload(key, xml.require_text(row, "UploadId"), _parse_start_time(row)))
    if xml.find_text(text, "IsTruncated") != "true":  # lenient, since a missed upload is merely kept
        return uploads, None
    markers = {
        "KeyMarker": xml.decode_url(xml.find_text(text, "NextKeyMarker"), is_url_encoded),
        "UploadIdMarker": xml.find_text(text, "NextUploadIdMarker"),
    }
    return uploads, {name: value for name, value in markers.items() if value}


def _parse_start_time(row: str) -> float | None:
    initiated = xml.find_text(row, "Initiated")
    if not initiated or initiated.startswith(_PLACEHOLDER_START_TIME):
        return None
    [timestamp] = xml.parse_timestamps([initiated])
    return timestamp if timestamp > 0 else None


def parse_part_page(body: bytes) -> tuple[list[tuple[int, float]], dict[str, str] | None]:
    """Return the size and time of each part, and the parameters that request the next page."""
    text = xml.decode_document(body, "ListPartsResult", "ListPartsResponse")
    rows = xml.find_elements(text, "Part")
    rows_text = "".join(rows)
    sizes = xml.parse_sizes(xml.read_column(rows_text, "Size", len(rows)))
    times = xml.parse_timestamps(xml.read_column(rows_text, "LastModified", len(rows)))
    markers = None
    if xml.require_boolean(text, "IsTruncated"):
        markers = {"PartNumberMarker": xml.require_text(text, "NextPartNumberMarker")}
    return list(zip(sizes, times, strict=True)), markers


def parse_object_lock_enabled(body: bytes) -> bool:
    text = xml.decode_document(body, "ObjectLockConfiguration", "GetObjectLockConfigurationResponse")
    return xml.find_text(text, "ObjectLockEnabled") == "Enabled"


def parse_object_lock(headers: Mapping[str, str]) -> ObjectLock:
    retain_until = headers.get("x-amz-object-lock-retain-until-date")
    return ObjectLock(
        retain_until=xml.parse_timestamps([retain_until])[0] if retain_until else 0.0,
        legal_hold=headers.get("x-amz-object-lock-legal-hold", "").upper() == "ON",
    )


def parse_lifecycle_rules(body: bytes) -> list[LifecycleRule]:
    """Return the enabled rules that delete or transition current or noncurrent versions."""
    text = xml.decode_document(body, "LifecycleConfiguration", "GetBucketLifecycleConfigurationResponse")
    rules = []
    for row in xml.find_elements(text, "Rule"):
        rule = LifecycleRule(
            name=xml.find_text(row, "ID"),
            prefix=xml.find_text(row, "Prefix"),
            current=_describe_schedule("".join(xml.find_elements(row, "Expiration"))),
            noncurrent=_describe_noncurrent_expiration(row),
            transitions=tuple(_iter_transitions(row)),
        )
        if xml.find_text(row, "Status") == "Enabled" and (
            rule.current or rule.noncurrent or rule.transitions
        ):
            rules.append(rule)
    return rules


def _iter_transitions(rule: str) -> Iterator[LifecycleTransition]:
    for tag in "Transition", "NoncurrentVersionTransition":
        for action in xml.find_elements(rule, tag):
            if storage_class := xml.find_text(action, "StorageClass"):
                schedule = _describe_schedule(action) or "at once"
                yield LifecycleTransition(storage_class, schedule, is_noncurrent=tag != "Transition")


def _describe_schedule(action: str) -> str:
    if days := xml.find_text(action, "Days") or xml.find_text(action, "NoncurrentDays"):
        return f"after {days} days"
    date = xml.find_text(action, "Date")
    return f"from {date}" if date else ""


def _describe_noncurrent_expiration(rule: str) -> str:
    expiration = "".join(xml.find_elements(rule, "NoncurrentVersionExpiration"))
    return _describe_schedule(expiration) or ("beyond a count" if expiration else "")


def parse_error(body: bytes) -> ErrorDocument | None:
    """Return the code and message of `body`, if it is an S3 error document."""
    if not _ERROR_ROOT.match(body):
        return None
    try:
        text = xml.decode_document(body, "Error")
        return ErrorDocument(xml.require_text(text, "Code"), xml.find_text(text, "Message"))
    except MalformedResponse:
        return None
