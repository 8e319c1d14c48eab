"""The `abort` action."""

from collections.abc import Mapping, Sequence

from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, Action
from asyncret.collector.model import ObjectKind, Parameters
from asyncret.collector.noncurrent_ids import parse_upload_id
from asyncret.collector.protocols import Wave
from asyncret.collector.store_session import StoreSession
from asyncret.core.report import Report
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import DeleteResult, ObjectInfo, Upload


class AbortAction(Action):
    """Aborts unfinished multipart uploads."""

    name = "abort"
    kinds = frozenset({ObjectKind.UPLOAD})
    is_undoable = False
    journal_format = IMPLICIT_ACTIONS_FORMAT
    log_event = "purged"
    log_detail = "an upload never finished"

    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        session = self.require_store_session(wave)
        uploads = {entry.key: parse_upload_id(entry.key) for entry in entries}
        keys = {upload.key for upload in uploads.values()}
        return await session.send(keys, lambda: _abort_uploads(session, uploads))

    def get_journal_fields(self, *, keeps_versions: bool, is_still_linked: bool) -> dict[str, object]:
        return {"leftover": True}

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        report.aborted_uploads += entry_count


async def _abort_uploads(session: StoreSession, uploads: Mapping[str, Upload]) -> DeleteResult:
    """Abort `uploads`, and return the outcomes by their id in the plan."""
    multipart_uploads = session.store.require_multipart_uploads()
    responses = await map_concurrently(
        lambda upload: multipart_uploads.abort_upload(upload, deadline=session.deadline),
        list(uploads.values()),
    )
    result = DeleteResult()
    for (entry_id, upload), response in zip(uploads.items(), responses, strict=True):
        result.outcomes[entry_id] = response.outcomes[upload.key]
        result.errors.update((entry_id, error) for error in response.errors.values())
        result.in_flight |= response.in_flight
    return result
