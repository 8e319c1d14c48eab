"""The `purge` action."""

from collections.abc import Mapping, Sequence

from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, Action
from asyncret.collector.model import ObjectKind, Parameters
from asyncret.collector.noncurrent_ids import format_version_id
from asyncret.collector.protocols import Wave
from asyncret.collector.store_session import StoreSession
from asyncret.core.report import Report
from asyncret_backends.errors import StoreError
from asyncret_backends.types import DeleteResult, ObjectInfo, Removal, Version


class PurgeAction(Action):
    """Permanently deletes noncurrent versions and delete markers, by version id."""

    name = "purge"
    kinds = frozenset({ObjectKind.VERSION})
    is_undoable = False
    journal_format = IMPLICIT_ACTIONS_FORMAT
    log_event = "purged"
    log_detail = "an old version or marker"

    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        session = self.require_store_session(wave)
        versions = {entry.key: session.versions_by_id[entry.key] for entry in entries}
        safe_versions = {
            entry_id: version
            for entry_id, version in versions.items()
            if not _would_expose_write(version, session.histories[version.key])
        }
        keys = {version.key for version in versions.values()}
        result = await session.send(keys, lambda: _purge_versions(session, safe_versions))
        result.outcomes.update(dict.fromkeys(versions.keys() - safe_versions.keys(), Removal.CHANGED))
        return result

    def get_journal_fields(self, *, keeps_versions: bool, is_still_linked: bool) -> dict[str, object]:
        return {"leftover": True}

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        report.purged_versions += entry_count


def _would_expose_write(version: Version, history: Sequence[Version]) -> bool:
    """Whether `version` is a delete marker with a write below it, which could then become current."""
    if not version.is_marker:
        return False
    for older in reversed(history):
        if older.version_id == version.version_id or not older.is_marker:
            return not older.is_marker
    return False


async def _purge_versions(session: StoreSession, versions: Mapping[str, Version]) -> DeleteResult:
    """Delete `versions`, and return the outcomes by their id in the plan."""
    versioning = session.store.require_versioning()
    response = await versioning.purge_versions(list(versions.values()), deadline=session.deadline)
    # The response has one outcome for each key. Only a listing distinguishes the versions of one key, and
    # shows that nothing remains below a marker.
    keys = {version.key for version in versions.values()}
    await session.refresh_histories(keys)
    remaining_ids = {format_version_id(version) for key in keys for version in session.histories[key]}

    result = DeleteResult(in_flight=response.in_flight, fatal_error=response.fatal_error)
    for entry_id, version in versions.items():
        error = response.errors.get(version.key)
        if entry_id not in remaining_ids:
            result.outcomes[entry_id] = Removal.DELETED
        elif error is None and session.store.now() > session.deadline:
            result.outcomes[entry_id] = Removal.LATE
        else:
            result.record_failure(entry_id, error or StoreError("the store still lists it"))
    return result
