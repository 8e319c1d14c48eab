"""The grace periods of a target, in one record for each corpus: `grace/<corpus>/<target>.json`, by digests.

A removal that no record lists has not started its period. So whatever loses a record or an entry, such as
damage, a crash or another collector's write, makes a period longer and never shorter.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.state_flags import get_flag_key
from asyncret.core.errors import RetentionRefused
from asyncret.core.grace import DIGEST_SIZE, GracePeriod, GracePeriods, split_digests
from asyncret.core.keys import iter_ancestor_prefixes
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.quantities import DAY
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

GRACE_PREFIX = "grace/"
# Every run rewrites its records. An older one is from a rule that was removed, or a schedule that stopped.
MAX_RECORD_AGE_SECONDS = 180 * DAY


class GraceBatch(msgspec.Struct):
    """The removals that share a `GracePeriod`."""

    started_at: float
    notified_due_at: float
    digests: bytes  # concatenated


class GraceRecord(records.Record, kw_only=True):
    """The removals that the last run on `target` found under the `grace` of `corpus`."""

    target: str  # a prefix
    corpus: str
    run_id: str
    batches: list[GraceBatch]
    checksum: str  # of `batches`, since a damaged time could otherwise end a period


@dataclass(frozen=True)
class GraceRecords:
    """One listing of the records in `control`, for the target at `prefix`."""

    control: ControlDirectory
    prefix: str
    entries: Mapping[str, ObjectInfo]  # by key
    expired_keys: Collection[str]

    @classmethod
    async def list_records(cls, control: ControlDirectory, prefix: str) -> Self:
        entries = await control.files.list_prefix(GRACE_PREFIX)
        cutoff = control.bucket.now() - MAX_RECORD_AGE_SECONDS
        current_entries = {entry.key: entry for entry in entries if entry.modified >= cutoff}
        return cls(
            control, prefix, current_entries, {entry.key for entry in entries} - current_entries.keys()
        )

    async def read_periods(
        self, corpora: Collection[str]
    ) -> tuple[dict[str, GracePeriods], list[RunWarning]]:
        """Return the periods of each of `corpora`, and a warning for each record that is damaged."""
        results = await map_concurrently(self._read_corpus, list(corpora))
        periods = {corpus: result or {} for corpus, (result, _) in zip(corpora, results, strict=True)}
        return periods, [warning for _, warning in results if warning]

    def has_corpus(self, corpus: str) -> bool:
        """Whether any target has a record for `corpus`."""
        corpus_prefix = _get_corpus_prefix(corpus)
        return any(key.startswith(corpus_prefix) for key in self.entries)

    async def write_periods(self, corpus: str, periods: GracePeriods, run_id: str) -> None:
        batches = await run_cpu_bound(partial(_build_batches, periods), len(periods))
        record = GraceRecord(
            target=self.prefix,
            corpus=corpus,
            run_id=run_id,
            batches=batches,
            checksum=_compute_checksum(batches),
        )
        await records.write(self.control.files, _get_record_key(corpus, self.prefix), record)

    async def discard_expired(self) -> None:
        if self.expired_keys:
            await self.control.files.discard(self.expired_keys)

    async def _read_corpus(self, corpus: str) -> tuple[GracePeriods, RunWarning | None]:
        """Read the newest record of the target or of a directory above it, whose run evaluated it last."""
        prefixes = [self.prefix, *iter_ancestor_prefixes(self.prefix)]
        keys = [key for prefix in prefixes if (key := _get_record_key(corpus, prefix)) in self.entries]
        if not keys:
            return {}, None
        key = max(keys, key=lambda key: self.entries[key].modified)
        warning = RunWarning(WarningCode.UNREADABLE_GRACE_RECORD, url=self.control.files.url + key)
        try:
            record = await records.read(self.control.files, key, GraceRecord)
        except RetentionRefused:
            return {}, warning
        if record is None:
            return {}, None
        if record.checksum != _compute_checksum(record.batches):
            return {}, warning
        digest_count = sum(len(batch.digests) for batch in record.batches) // DIGEST_SIZE
        return await run_cpu_bound(partial(_index_periods, record.batches), digest_count), None


def _get_corpus_prefix(corpus: str) -> str:
    return get_flag_key(GRACE_PREFIX, f"{corpus}.") + "/"  # the suffix keeps a trailing "/" significant


def _get_record_key(corpus: str, prefix: str) -> str:
    return get_flag_key(_get_corpus_prefix(corpus), prefix) + ".json"


def _build_batches(periods: GracePeriods) -> list[GraceBatch]:
    digests_by_period: defaultdict[GracePeriod, bytearray] = defaultdict(bytearray)
    for digest, period in iter_cooperatively(periods.items()):
        digests_by_period[period] += digest
    return [
        GraceBatch(float(period.started_at), float(period.notified_due_at), bytes(digests))
        for period, digests in digests_by_period.items()
    ]


def _index_periods(batches: list[GraceBatch]) -> GracePeriods:
    periods: dict[bytes, GracePeriod] = {}
    for batch in batches:
        period = GracePeriod(batch.started_at, batch.notified_due_at)
        periods.update(dict.fromkeys(iter_cooperatively(split_digests(batch.digests)), period))
    return periods


def _compute_checksum(batches: list[GraceBatch]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(batches)).hexdigest()
