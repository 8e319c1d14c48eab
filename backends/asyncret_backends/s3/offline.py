"""Looks up whether an object is offline. A listing shows neither a restored copy nor an archive tier."""

from collections.abc import Mapping

from asyncret_backends.s3.copy_source import head_object
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.storage_classes import OFFLINE_CLASSES, OfflineStatus


async def fetch_offline_status(executor: RequestExecutor, key: str) -> OfflineStatus | None:
    """Return why the object at `key` cannot be read, or None if it can be or does not exist."""
    headers = await head_object(executor, key)
    return None if headers is None else _parse_offline_status(headers)


def _parse_offline_status(headers: Mapping[str, str]) -> OfflineStatus | None:
    restore = headers.get("x-amz-restore", "")
    is_restoring = 'ongoing-request="true"' in restore
    # A restore moves an object out of its archive tier. In an offline class, it adds a temporary copy.
    if archive_tier := headers.get("x-amz-archive-status"):
        return OfflineStatus(archive_tier, is_restoring)
    storage_class = headers.get("x-amz-storage-class", "")
    if storage_class in OFFLINE_CLASSES and 'ongoing-request="false"' not in restore:
        return OfflineStatus(storage_class, is_restoring)
    return None
