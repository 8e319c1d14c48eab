"""A wave of noncurrent versions, delete markers and unfinished uploads."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from asyncret.collector.model import DeletionUnit, Evaluation, ObjectKind
from asyncret.collector.noncurrent_ids import get_object_key
from asyncret.coordination.wave_state import PURGE_GUARD_NAME, WaveKind, get_wave_kind
from asyncret.core.details import DetailCode, NoncurrentKind
from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.sources.bucket.guard import Guard
from asyncret.sources.bucket.noncurrent import NoncurrentEvaluator
from asyncret.sources.bucket.noncurrent_items import NoncurrentItem, build_upload_item, build_version_items
from asyncret.sources.bucket.recovery import get_wave_keys, load_wave_records
from asyncret.sources.bucket.revalidator import WaveRevalidator
from asyncret.sources.bucket.wave import BucketWave
from asyncret.sources.bucket.wave_group import WaveGroup
from asyncret_backends.types import ObjectInfo

_UNREPAIRED_WAVE = Verdict(Reason.REFERENCED, DetailCode.UNREPAIRED_WAVE)
_POSSIBLY_CURRENT = Verdict(Reason.NOT_EXPIRED, DetailCode.POSSIBLY_CURRENT)


class PurgeWave(BucketWave):
    """It announces the items' object keys in place of their ids, because holds are on keys."""

    def __init__(
        self,
        group: WaveGroup,
        revalidator: WaveRevalidator,
        guard: Guard,
        units: Sequence[DeletionUnit],
    ) -> None:
        self._version_ids = _get_entry_ids(units, ObjectKind.VERSION)
        self._upload_ids = _get_entry_ids(units, ObjectKind.UPLOAD)
        units_by_key = {get_object_key(entry.key): unit for unit in units for entry in unit.entries}
        key_units = [
            replace(units_by_key[key], entries=(ObjectInfo(key, "", 0, 0),)) for key in sorted(units_by_key)
        ]
        super().__init__(group, revalidator, guard, key_units)
        self._record = replace(self._record, guard=PURGE_GUARD_NAME)

    async def revalidate(self, pending_deletions: Mapping[str, str]) -> Mapping[str, Evaluation]:
        await self._group.poll_notices()
        # Before the versions are listed: a wrong marker is removed before its wave's record is, so at least
        # one of the two reads reveals it.
        unrepaired_keys = await self._find_unrepaired_keys()
        notices = list(self._registration.notices.values())
        keys = set(map(get_object_key, self._version_ids | self._upload_ids))
        snapshot = await self._revalidator.load_noncurrent_snapshot(keys, notices)
        evaluator = await NoncurrentEvaluator.create(snapshot, self._revalidator.locks)
        items = await self._list_items()

        item_evaluations = await evaluator.evaluate(items, self._version_ids | self._upload_ids)
        evaluations = {}
        for item, evaluation in zip(items, item_evaluations, strict=True):
            is_unrepaired = item.kind is not NoncurrentKind.UPLOAD and item.listed.key in unrepaired_keys
            if is_unrepaired and evaluation.verdict.eligible:
                evaluation.verdict = _UNREPAIRED_WAVE
            evaluations[item.entry.key] = evaluation
        # These exist, and so must not count as absent, but are current again or were listed during a write.
        for entry_id in self._version_ids.intersection(self._session.versions_by_id).difference(evaluations):
            stored = StoredObject(entry_id, "", "", 0)
            evaluations[entry_id] = Evaluation(stored, _POSSIBLY_CURRENT, (ObjectInfo(entry_id, "", 0, 0),))
        return evaluations

    async def _find_unrepaired_keys(self) -> set[str]:
        """The keys whose newest write a wave may have hidden by mistake."""
        keys: set[str] = set()
        for wave in (await load_wave_records(self._registration.control)).values():
            if get_wave_kind(wave) is WaveKind.REPAIR:
                keys |= get_wave_keys(wave, self._record.target)
        return keys

    async def _list_items(self) -> list[NoncurrentItem]:
        """List every noncurrent item of the planned keys, whether or not it is planned itself."""
        session = self._session
        version_keys = set(map(get_object_key, self._version_ids))
        await session.refresh_histories(version_keys)
        items = [item for key in sorted(version_keys) for item in build_version_items(session.histories[key])]
        if upload_keys := set(map(get_object_key, self._upload_ids)):
            uploads = await session.store.require_multipart_uploads().list_uploads(
                "", upload_keys.__contains__
            )
            items += map(build_upload_item, uploads)
        return items


def _get_entry_ids(units: Sequence[DeletionUnit], kind: ObjectKind) -> set[str]:
    return {entry.key for unit in units if unit.kind is kind for entry in unit.entries}
