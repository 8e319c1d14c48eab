"""Reads the files in which frameworks record pointers and metrics."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from asyncret.core.offload import run_cpu_bound, yield_before_work
from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.parsed_state import ParsedState, Selection
from asyncret.layouts.parsers.huggingface import parse_trainer_state
from asyncret.layouts.state_cache import StateCache, compute_cache_key, is_built_in_parser
from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_STATE_FILE_BYTES = 64 << 20
MAX_BYTES_IN_FLIGHT = 32 << 20  # a file takes about three times its size while it is read and parsed
MAX_CONCURRENT_READS = 64
MAX_ERROR_LENGTH = 200
PARSED_BYTES_PER_WORK_ITEM = 100
TRAINER_BYTES_PER_WORK_ITEM = 1000
LOOKUP_BATCH_SIZE = 500
# Loading and saving the cache takes a few requests, which fewer and smaller files would not repay.
MIN_CACHED_FILE_COUNT = 8
MIN_CACHED_BYTES = 64 << 10
_EMPTY_STATE = State()

StateOrError = State | str  # a string is the reason why the file cannot be read
ReaderResults = dict[tuple[str, str], ParsedState | str]  # by key and ETag


class ReadFailure(str):
    """The reason why the store did not return a file, as opposed to why its content is invalid."""


class TransientReadFailure(ReadFailure):
    """A `ReadFailure` that outlasted the retries, but that a later run is unlikely to meet."""


class _Read(NamedTuple):
    """A file that this reader has not parsed yet."""

    entry: ObjectInfo
    parse: Callable[[str], State]
    encoding: str
    selection: Selection | None
    cache_key: bytes | None


class StateReader:
    """Reads and parses state files. Each version of a file is read once, or not at all if `cache` has it."""

    def __init__(self, store: ObjectStore, cache: StateCache | None = None) -> None:
        self.store = store
        self.cache = cache
        self._results: ReaderResults = {}

    async def read_states(
        self,
        files: Iterable[tuple[ObjectInfo, StateFile]],
        *,
        selections: Mapping[str, Selection] | None = None,
        uncached_keys: Container[str] = (),
    ) -> dict[str, StateOrError]:
        """Return the result for each file, by key.

        A file in `selections` may lack the metrics of checkpoints outside its selection.
        The `uncached_keys` are read from the store whatever the cache has.
        """
        states: dict[str, StateOrError] = {}
        reads: dict[str, _Read] = {}
        for index, (entry, file) in enumerate(files, 1):
            if index % LOOKUP_BATCH_SIZE == 0:
                await yield_before_work(LOOKUP_BATCH_SIZE)
            key = entry.key
            if file.parse is None:
                states.setdefault(key, _EMPTY_STATE)
                continue
            # A user's `is_complete` may need every row that the user's parser returns.
            selection = selections.get(key) if selections and is_built_in_parser(file.parse) else None
            result = self._results.get((key, entry.etag))
            if isinstance(result, str):
                states[key] = result
            elif result and result.covers(selection):
                states[key] = result.state
            else:
                is_cached = self.cache and key not in uncached_keys
                cache_key = compute_cache_key(self.store.url, entry, file) if is_cached else None
                reads[key] = _Read(entry, file.parse, file.encoding, selection, cache_key)

        reads_by_concurrency = defaultdict(list)
        for read in await self._look_up_cached(list(reads.values()), states):
            reads_by_concurrency[_get_read_concurrency(read.entry.size)].append(read)
        for limit, group in reads_by_concurrency.items():
            results = await map_concurrently(self._read_state, group, limit=limit)
            states.update(zip((read.entry.key for read in group), results, strict=True))
        return states

    def export_results(self, key_filter: Callable[[str], bool]) -> ReaderResults:
        """Return what has been parsed of the files that pass `key_filter`, for another reader."""
        return {version: result for version, result in self._results.items() if key_filter(version[0])}

    def import_results(self, results: ReaderResults) -> None:
        """Add what another reader of the same store has parsed."""
        self._results |= results

    async def save_cache(self, *, is_complete: bool) -> None:
        """As `StateCache.save`, if this reader has a cache."""
        if self.cache:
            await self.cache.save(is_complete=is_complete)

    async def _look_up_cached(
        self, reads: Sequence[_Read], states: dict[str, StateOrError]
    ) -> Sequence[_Read]:
        """Add the cached results to `states`, and return the other `reads`."""
        cache = self.cache
        sizes = [read.entry.size for read in reads if read.cache_key]
        if not cache or (
            len(sizes) < MIN_CACHED_FILE_COUNT and sum(sizes) < MIN_CACHED_BYTES and not cache.is_loaded
        ):
            return reads
        await cache.load()
        misses = []
        for index, read in enumerate(reads, 1):
            if index % LOOKUP_BATCH_SIZE == 0:
                await yield_before_work(LOOKUP_BATCH_SIZE)
            if parsed := cache.get(read.cache_key, read.selection) if read.cache_key else None:
                self._results[read.entry.key, read.entry.etag] = parsed
                states[read.entry.key] = parsed.state
            else:
                misses.append(read)
        return misses

    async def _read_state(self, read: _Read) -> StateOrError:
        entry = read.entry
        if entry.size > MAX_STATE_FILE_BYTES:
            return f"it is larger than {MAX_STATE_FILE_BYTES >> 20} MiB"
        try:
            blob = await self.store.get(entry.key, limit=MAX_STATE_FILE_BYTES)
        except StoreError as error:
            return TransientReadFailure(error) if error.is_transient else ReadFailure(error)
        if blob is None:
            return "it was deleted after it was listed"
        is_trainer_state = read.parse is parse_trainer_state
        item_bytes = TRAINER_BYTES_PER_WORK_ITEM if is_trainer_state else PARSED_BYTES_PER_WORK_ITEM
        result = await run_cpu_bound(lambda: _parse_state(read, blob.body), len(blob.body) // item_bytes)
        self._results[entry.key, blob.etag] = result
        if isinstance(result, str):
            return result
        is_listed_version = blob.etag == entry.etag and len(blob.body) == entry.size
        if self.cache and self.cache.is_loaded and read.cache_key and is_listed_version:
            self.cache.put(read.cache_key, result)
        return result.state


def _get_read_concurrency(size: int) -> int:
    """Return how many files of about `size` bytes may be read at once. It is a power of two."""
    return max(1, min(MAX_CONCURRENT_READS, MAX_BYTES_IN_FLIGHT >> size.bit_length()))


def _parse_state(read: _Read, body: bytes) -> ParsedState | str:
    try:
        state = read.parse(body.decode("utf-8-sig" if read.encoding == "utf-8" else read.encoding))
        return ParsedState.select_rows(state, read.selection)
    except MemoryError as error:
        error.add_note(f"reading the state file {read.entry.key}")
        raise
    except Exception as error:  # the parser may be a user's, and the bytes are arbitrary
        return f"{type(error).__name__}: {error}".splitlines()[0][:MAX_ERROR_LENGTH]
