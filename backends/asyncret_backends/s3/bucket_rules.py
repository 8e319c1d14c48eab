"""The rules by which a bucket itself retains or deletes objects: Object Lock and lifecycle rules."""

import secrets

from asyncret_backends.capabilities import Lifecycle, ObjectLocking
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.types import LifecycleRule, ObjectLock

_NOT_CONFIGURED_CODES = {
    "MethodNotAllowed",
    "NoSuchKey",
    "NoSuchLifecycleConfiguration",
    "NoSuchObjectLockConfiguration",
    "NoSuchVersion",
    "NotImplemented",
    "ObjectLockConfigurationNotFoundError",
}


class S3ObjectLocking(ObjectLocking):
    def __init__(self, executor: RequestExecutor) -> None:
        self._executor = executor

    async def has_object_lock(self, prefix: str = "") -> bool:
        executor = self._executor
        is_enabled = await executor.execute_or_none(
            Request("GetObjectLockConfiguration", executor.url),
            lambda response: parsing.parse_object_lock_enabled(response.body),
            _NOT_CONFIGURED_CODES,
        )
        if not is_enabled:
            return False
        # HeadObject silently omits a lock that the caller may not read. These requests are denied instead.
        unused_key = prefix + secrets.token_hex(16)
        for operation in "GetObjectRetention", "GetObjectLegalHold":
            request = Request(operation, executor.url + prefix, {"Key": unused_key})
            await executor.execute_or_none(request, lambda response: None, _NOT_CONFIGURED_CODES)
        return True

    async def get_object_lock(self, key: str, version_id: str | None = None) -> ObjectLock:
        parameters = {"Key": key} if version_id is None else {"Key": key, "VersionId": version_id}
        lock = await self._executor.execute_or_none(
            Request("HeadObject", self._executor.url + key, parameters),
            lambda response: parsing.parse_object_lock(response.headers),
            _NOT_CONFIGURED_CODES,
        )
        return lock or ObjectLock()


class S3Lifecycle(Lifecycle):
    def __init__(self, executor: RequestExecutor) -> None:
        self._executor = executor

    async def list_lifecycle_rules(self) -> list[LifecycleRule]:
        rules = await self._executor.execute_or_none(
            Request("GetBucketLifecycleConfiguration", self._executor.url),
            lambda response: parsing.parse_lifecycle_rules(response.body),
            _NOT_CONFIGURED_CODES,
        )
        return rules or []
