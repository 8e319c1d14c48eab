"""One process's attempt at a run on a bucket."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from asyncret.collector.model import DeletionUnit
from asyncret.collector.preparation import TargetAccess
from asyncret.collector.protocols import DeleteCapabilities, EvaluationSink, ScanOptions, ScanResult, Wave
from asyncret.coordination.attempts import AttemptRegistration, clear_stale_attempts
from asyncret.coordination.consistency import require_consistency
from asyncret.coordination.control_directory import PROBES_PREFIX
from asyncret.coordination.hold_records import Hold, discard_holds
from asyncret.coordination.lapse_time import calibrate_lapse_time
from asyncret.coordination.state_flags import NATIVE_ROOT_FLAG, has_flag, set_flag
from asyncret.core.quantities import DAY
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.guard import Guard, select_guard
from asyncret.sources.bucket.guard_probe import ProbeResult, probe_conditional_delete
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.pipeline import scan_target
from asyncret.sources.bucket.purge_wave import PurgeWave
from asyncret.sources.bucket.recovery import recover_wave
from asyncret.sources.bucket.reused_copies import hold_reused_copies
from asyncret.sources.bucket.revalidator import WaveRevalidator
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.scan_scope import ScanScope
from asyncret.sources.bucket.stored_references import list_referenced_objects
from asyncret.sources.bucket.stripped import clean_up_records
from asyncret.sources.bucket.wave import BucketWave
from asyncret.sources.bucket.wave_group import WaveGroup
from asyncret.sources.scopes.point_lookup import look_up_versions
from asyncret.sources.scopes.trim_scope import TrimScope
from asyncret_backends.tasks import map_concurrently, open_task_group

ENDED_HOLD_RETENTION_SECONDS = DAY  # so that `hold renew` can still find an ended hold
RECOVERY_CONCURRENCY = 4
PROBE_CACHE_SECONDS = 3600


@dataclass(frozen=True)
class BucketScanResult(ScanResult):
    """An attempt's scan, with the revalidator that all its waves share."""

    revalidator: WaveRevalidator


@dataclass(frozen=True)
class BucketDeleter:
    """The `Deleter` of a bucket, which announces each wave in the control directory."""

    waves: WaveGroup
    guard: Guard
    context: ScanContext
    chains_payload: bool = False

    @property
    def capabilities(self) -> DeleteCapabilities:
        return DeleteCapabilities(
            guard_name=self.guard.name,
            wave_size=self.guard.wave_size,
            wave_concurrency=self.guard.wave_concurrency,
            keeps_versions=self.guard.keeps_versions,
            chains_payload=self.chains_payload,
        )

    @property
    def target_access(self) -> TargetAccess:
        store = self.guard.target.store
        return TargetAccess(
            store=store,
            list_references=partial(list_referenced_objects, store),
            hold_copies=partial(hold_reused_copies, self.context, self.waves.registration.control),
        )

    def open_wave(
        self, scan_result: BucketScanResult, units: Sequence[DeletionUnit]
    ) -> AbstractAsyncContextManager[Wave]:
        wave_type = PurgeWave if units[0].kind.is_noncurrent else BucketWave
        return wave_type(self.waves, scan_result.revalidator, self.guard, units).announce()


class BucketAttempt:
    """The `Attempt` of a bucket. Through its `registration`, holders notify it of new holds."""

    def __init__(
        self,
        context: ScanContext,
        scope: ScanScope,
        registration: AttemptRegistration,
        *,
        allow_recheck: bool,
    ) -> None:
        self._context = context
        self._scope = scope
        self._registration = registration
        self._control = registration.control
        self._allow_recheck = allow_recheck
        self._locks = ObjectLockChecker(context.store)
        self._has_probed_order = False
        # The work of `clean_up`.
        self._other_wave_keys: list[str] = []
        self._scanned_holds: Sequence[Hold] = ()
        self._scan: TargetScan | None = None

    async def scan(self, sink: EvaluationSink, options: ScanOptions) -> BucketScanResult:
        await self._probe_listing_order()
        scan = await scan_target(self._context, self._scope, self._locks, sink, options)
        self._scanned_holds = scan.snapshot.holds
        self._scan = scan
        for root in sorted(scan.snapshot.manifests.roots):
            root_prefix = self._context.prefix + root
            if not await has_flag(self._control, NATIVE_ROOT_FLAG, root_prefix):
                await set_flag(self._control, NATIVE_ROOT_FLAG, root_prefix)
        return BucketScanResult(
            scan.warnings,
            WaveRevalidator(scan, self._locks),
            is_pending=scan.is_pending,
            waves_list_target=scan.crosses_tasks,
        )

    async def prepare_deletion(self) -> BucketDeleter:
        context = self._context
        # A trim deletes a few keys among many delete markers, so its guard looks each one up separately.
        trim = self._scope if isinstance(self._scope, TrimScope) else None
        await require_consistency(self._control)
        async with open_task_group() as group:
            group.start_soon(self._probe_listing_order)
            group.start_soon(calibrate_lapse_time, self._control)
            guard = await select_guard(
                context.target,
                self._control,
                allow_recheck=self._allow_recheck,
                list_versions=partial(look_up_versions, context.store) if trim else None,
                probe=await self._get_cached_probe(trim) if trim else None,
            )
        if guard.keeps_versions:
            await self._locks.load_configuration()
        else:
            self._locks.skip_lookup()
        self._other_wave_keys = [entry.key for entry in await clear_stale_attempts(self._control)]
        await self._recover_other_waves()
        return BucketDeleter(
            WaveGroup(self._registration), guard, context, chains_payload=bool(trim and trim.lister)
        )

    async def fence_previous_attempts(self) -> None:
        await self._registration.clear_earlier_attempts()

    async def clean_up(self) -> None:
        """Discard the records of other attempts' waves that are now complete, and other obsolete records."""
        await self._recover_other_waves()
        cutoff = self._context.store.now() - ENDED_HOLD_RETENTION_SECONDS
        ended_holds = (
            hold
            for hold in self._scanned_holds
            if not hold.is_inherited and not hold.in_force and hold.ends_at and hold.ends_at < cutoff
        )
        await discard_holds(self._control, ended_holds)
        if self._scan and (reader := self._scan.snapshot.strip_records):
            # Of the shards of a run, only one checks the records that belong to none of them.
            is_primary = not isinstance(self._scope, TrimScope) and self._scope.includes_manifests
            await clean_up_records(
                reader,
                self._scan.eligible_stripped_ids,
                self._registration.run_id,
                includes_unapplied=is_primary,
            )

    async def _get_cached_probe(self, trim: TrimScope) -> ProbeResult:
        """Versioning can change at any time, so it is taken from this attempt's own registration."""
        cache = trim.probe_cache
        now = self._context.store.now()
        if now < cache.expires_at and (write_result := self._registration.write_result):
            return ProbeResult(cache.enforces_condition, keeps_versions=write_result.version_id is not None)
        probe = await probe_conditional_delete(self._control.files)
        cache.enforces_condition = probe.enforces_condition
        cache.expires_at = now + PROBE_CACHE_SECONDS
        return probe

    async def _probe_listing_order(self) -> None:
        range_listing = self._control.files.capabilities.range_listing
        if range_listing and not self._has_probed_order:
            await range_listing.probe_order(f"{PROBES_PREFIX}{self._registration.attempt_id}/")
            self._has_probed_order = True

    async def _recover_other_waves(self) -> None:
        await map_concurrently(
            lambda wave_key: recover_wave(self._control, wave_key, self._context.prefix),
            self._other_wave_keys,
            limit=RECOVERY_CONCURRENCY,
        )
