"""Checks S3 Object Lock. A store lets a delete marker hide a locked version, so each object is queried."""

from collections.abc import Iterable
from contextlib import suppress

import anyio

from asyncret.collector.actions.registry import is_actionable
from asyncret.collector.model import Evaluation
from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.core.strip_selection import StripSelection
from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

LOOKUP_TIMEOUT_SECONDS = 5


class ObjectLockChecker:
    """Keeps locked objects. It sends no request unless the loaded configuration has Object Lock enabled."""

    def __init__(self, store: ObjectStore) -> None:
        self.is_enabled = False
        self._store = store
        self._locking = store.capabilities.object_locking
        self._is_loaded = False
        self._is_access_denied = False
        self._locked_count = 0

    async def load_configuration(self) -> None:
        """Find out whether the bucket has Object Lock. If access is denied, `get_warnings` says so."""
        if self._is_loaded or self._locking is None:
            return
        self._is_loaded = True
        try:
            self.is_enabled = await self._locking.has_object_lock()
        except AccessDenied:
            self._is_access_denied = True

    async def load_configuration_if_permitted(self) -> None:
        """As `load_configuration`, for a plan: it deletes nothing, so it ignores an error or a timeout."""
        versioning = self._store.capabilities.versioning
        if self._is_loaded or self._locking is None or versioning is None:
            return
        with anyio.move_on_after(LOOKUP_TIMEOUT_SECONDS), suppress(StoreError):
            if (await versioning.get_versioning_status()).enabled:
                self.is_enabled = await self._locking.has_object_lock()
            self._is_loaded = True

    def skip_lookup(self) -> None:
        """For a store that keeps no versions, and so can have no locks."""
        self._is_loaded = True

    async def get_verdict(self, key: str, version_id: str | None = None) -> Verdict | None:
        """Return the verdict that keeps a locked object or version, or None if it is not locked."""
        if not (self.is_enabled and self._locking):
            return None
        lock = await self._locking.get_object_lock(key, version_id)
        if lock.legal_hold:
            verdict = Verdict(Reason.EVIDENCE_HOLD, DetailCode.LEGAL_HOLD)
        elif lock.retain_until > self._store.now():
            verdict = Verdict(Reason.NOT_EXPIRED, DetailCode.LOCK_RETENTION)
        else:
            return None
        self._locked_count += 1
        return verdict

    async def keep_locked(self, evaluations: Iterable[Evaluation]) -> None:
        """Change the verdict of each evaluation that an action could remove, if any entry of it is locked."""
        if not self.is_enabled:
            return
        lookups = [
            (evaluation, entry.key)
            for evaluation in filter(is_actionable, evaluations)
            for entry in evaluation.entries
        ]
        verdicts = await map_concurrently(self.get_verdict, [key for _, key in lookups])
        for (evaluation, _), verdict in zip(lookups, verdicts, strict=True):
            if verdict:
                evaluation.verdict = verdict
                evaluation.is_locked = True
                evaluation.strip = StripSelection()

    def get_warnings(self) -> list[RunWarning]:
        if self._is_access_denied:
            return [RunWarning(WarningCode.OBJECT_LOCK_UNKNOWN)]
        if self._locked_count:
            return [RunWarning(WarningCode.OBJECTS_LOCKED, count=self._locked_count)]
        return []
