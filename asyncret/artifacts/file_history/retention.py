"""When a history is trimmed, and the trim itself. Trims are batched, since each has a fixed cost."""

from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

from asyncret.artifacts.file_history.history_cache import HistoryCache, discard_unused_caches
from asyncret.artifacts.file_history.trim_journals import TrimJournalLimiter, generate_history_trim_id
from asyncret.artifacts.trimmer import MAX_CACHED_SCOPES, Trimmer
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.scope_pinner import ScopePinner
from asyncret.core.quantities import DAY
from asyncret.core.report import Report
from asyncret.layouts.scope_keys import RECORD_PATH_PATTERN, parse_record_number
from asyncret.operations.context import TargetContext
from asyncret.sources.scopes.incremental_listing import IncrementalLister, TrimCursor
from asyncret.sources.scopes.selection import TrimRequest
from asyncret_backends.errors import StoreError

KEEP_PER_LATE_BOUNDARY = 10  # a scope may store a tenth more boundaries than `keep`
MIN_EARLY_BATCH_SIZE = 10
MAX_LISTED_RECORDS = 800  # with the rest of their first block, they fit in one response
MAX_FULL_LISTING_KEYS = 2000  # a larger scope takes fewer requests to list incrementally


@dataclass
class _ScopeState:
    """What this process knows about a scope. It only schedules trims, which list the scope themselves."""

    numbers: list[int]  # of the records that are believed to exist, ascending
    protected_count: int = 0  # of the records beyond `keep` that the last trim had to leave
    cursor: TrimCursor | None = None


class HistoryRetention:
    """Tracks how many boundaries each scope stores, and trims it to `keep` once a batch has expired."""

    def __init__(self, context: TargetContext, trimmer: Trimmer, pinner: ScopePinner, keep: int) -> None:
        self._context = context
        self._trimmer = trimmer
        self._pinner = pinner
        self._keep = keep
        self._journal_limiter = TrimJournalLimiter()
        self._history_cache = HistoryCache(trimmer.reader)
        self._states: LRUCache[str, _ScopeState] = LRUCache(MAX_CACHED_SCOPES)  # by scope prefix
        self._caches_checked_at = 0.0

    @property
    def max_stored_count(self) -> int:
        """How many unprotected boundaries a scope may store after a commit."""
        return self._keep + self._keep // KEEP_PER_LATE_BOUNDARY

    def get_first_number(self, scope_prefix: str) -> int:
        """Return the number from which a commit lists the records, or 0 if it has to list them all."""
        state = self._states.get(scope_prefix)
        return max(state.numbers[0], state.numbers[-1] - MAX_LISTED_RECORDS) if state and state.numbers else 0

    def forget_scope(self, scope_prefix: str) -> None:
        """Make the next commit and trim list the whole scope, to find what a failed commit left."""
        self._states.pop(scope_prefix, None)

    def record_commit(self, scope_prefix: str, listed_numbers: list[int]) -> bool:
        """Return whether a trim is due, given the commit's listing with its own number appended."""
        state = self._states.get(scope_prefix)
        batch_size = self.max_stored_count - self._keep + 1
        if state is None:
            state = self._states[scope_prefix] = _ScopeState([])
        elif batch_size > MIN_EARLY_BATCH_SIZE:
            batch_size -= 1  # so that the first commit of the next process, which costs more, need not trim
        omitted_below = min(self.get_first_number(scope_prefix), listed_numbers[0])
        state.numbers = [number for number in state.numbers if number < omitted_below] + listed_numbers
        expired_count = max(len(state.numbers) - self._keep, 0)
        state.protected_count = min(state.protected_count, expired_count)
        # Boundaries that remain protected must not make every commit run a trim.
        return expired_count >= batch_size and 2 * (expired_count - state.protected_count) >= batch_size

    async def save_records(self, scope_prefix: str) -> None:
        """Update the stored cache after a commit that added many paths, which a trim would have to read."""
        control = await self._get_control_directory()
        await self._history_cache.load_if_needed(control, scope_prefix)
        await self._history_cache.save_if_outdated(control, scope_prefix)
        with suppress(StoreError):  # also here, since a host's scopes may all stay within `keep`
            await self._discard_unused_caches(control)

    async def trim_scope(self, scope_prefix: str, committed_key: str | None) -> None:
        """Trim one scope. A failure is only logged: the commit is done, and the next trim catches up."""
        request = TrimRequest(committed_key=committed_key)
        await self._trimmer.report_trim(scope_prefix, lambda: self._run_trim(scope_prefix, request))

    async def _run_trim(self, scope_prefix: str, request: TrimRequest) -> Report:
        trimmer = self._trimmer
        state = self._states.get(scope_prefix) or _ScopeState([])
        lister = IncrementalLister(trimmer.reader, scope_prefix, request, state.cursor)
        state.cursor = None  # so that the trim after a failed one lists the whole scope
        control = await self._get_control_directory()
        await self._history_cache.load_if_needed(control, scope_prefix)
        has_bounded_journal = self._context.settings.keep_runs is not None
        run_id = generate_history_trim_id(control.bucket.now()) if has_bounded_journal else None
        result = await trimmer.trim([scope_prefix], request, lister=lister, control=control, run_id=run_id)

        report = result.report
        deleted_keys = set(report.deleted or ())
        if not report.needs_resume:
            start = len(scope_prefix)
            remaining_keys = (report.decisions or {}).keys() - deleted_keys
            record_keys = (key for key in remaining_keys if RECORD_PATH_PATTERN.fullmatch(key, start))
            state.numbers = sorted(map(parse_record_number, record_keys))
            state.protected_count = max(len(state.numbers) - self._keep, 0)
        if deleted_keys:
            scope = result.snapshots[scope_prefix]
            if report.hidden_bytes or lister.is_incremental or len(scope.entries) > MAX_FULL_LISTING_KEYS:
                state.cursor = TrimCursor.from_trim(scope, deleted_keys, lister.undo_token)
        await self._history_cache.save_if_outdated(control, scope_prefix)
        with suppress(StoreError):  # the next trim tries again
            await self._discard_old_records(control, keeps_versions=report.hidden_bytes > 0)
        return report

    async def _get_control_directory(self) -> ControlDirectory:
        """Reuse the one that the commit has just verified, unless it is below the target."""
        control = await self._pinner.get_control_directory()
        is_above_target = self._trimmer.target.prefix.startswith(control.root)
        return control if is_above_target else await self._trimmer.prepare_control_directory()

    async def _discard_old_records(self, control: ControlDirectory, *, keeps_versions: bool) -> None:
        if self._context.settings.keep_runs is not None:
            await self._journal_limiter.discard_old_journals(control, keeps_versions=keeps_versions)
        await self._discard_unused_caches(control)

    async def _discard_unused_caches(self, control: ControlDirectory) -> None:
        now = control.bucket.now()
        if now - self._caches_checked_at >= DAY:
            self._caches_checked_at = now
            await discard_unused_caches(control)
