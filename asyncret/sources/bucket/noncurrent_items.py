"""Noncurrent items: the versions, delete markers and unfinished uploads that no listing of objects shows."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncret.collector.noncurrent_ids import format_upload_id, format_version_id
from asyncret.core.details import NoncurrentKind
from asyncret_backends.types import ObjectInfo, Upload, Version


class NoncurrentItem(NamedTuple):
    kind: NoncurrentKind
    entry: ObjectInfo  # as it is planned: its key is the item's id
    inactive_since: float | None  # when it stopped being current, or when an upload was last written to
    listed: Version | Upload
    is_hidden: bool = False  # its key has no current object


def build_version_items(history: Sequence[Version]) -> list[NoncurrentItem]:
    """Return an item for everything in one key's `history` except its current object, oldest first."""
    # The history of a key that was written between two pages of the listing is inconsistent.
    if not history or not history[0].is_current or any(version.is_current for version in history[1:]):
        return []
    items = []
    for successor, version in zip([history[0], *history], history, strict=False):
        if version.is_current and not version.is_marker:
            continue
        inactive_since = max(version.modified, successor.modified)
        # A version is planned with `inactive_since`, so one that became current meanwhile counts as changed.
        planned_time = version.modified if version.is_marker else inactive_since
        items.append(
            NoncurrentItem(
                kind=NoncurrentKind.MARKER if version.is_marker else NoncurrentKind.VERSION,
                entry=ObjectInfo(
                    format_version_id(version),
                    version.etag,
                    version.size,
                    planned_time,
                    changed=version.modified if version.storage_class else 0.0,  # it is billed from then
                    storage_class=version.storage_class,
                ),
                inactive_since=inactive_since,
                listed=version,
                is_hidden=history[0].is_marker,
            )
        )
    return items[::-1]


def build_upload_item(upload: Upload) -> NoncurrentItem:
    # The part count stands in for an ETag, so an upload that gains a part counts as changed.
    entry = ObjectInfo(format_upload_id(upload), f"{upload.parts} parts", upload.size, upload.written or 0)
    return NoncurrentItem(NoncurrentKind.UPLOAD, entry, upload.written, upload)
