"""A journal in any object store, with one create-only object for each append."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote

from asyncret_backends.errors import AlreadyExists, ClockSkew, CreateOnlyUnsupported, StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_journal import segment
from asyncret_journal.log import JournalConflict, JournalEntry, JournalError, UnsafeJournalStore

PREFETCH_SEGMENTS = 8
PREFETCH_BYTES = 16 << 20


class _SegmentInfo(NamedTuple):
    position: int
    size: int


class ObjectJournal:
    """A `Journal` of segments named `<prefix><run id>/<position of the first entry>.jsonl`.

    Two writers at the end of a run compute the same key, and only one can create it. An append is atomic.
    A `StoreError` is raised as the cause of a `JournalError`.

    Args:
        store: A store that enforces create-only writes.
        prefix: Empty, or ending in "/".
    """

    def __init__(self, store: ObjectStore, prefix: str = "") -> None:
        self.store = store
        self.prefix = prefix
        # By run, a position at which a segment ends. A stale one is harmless, since its key then exists.
        self._known_ends: dict[str, int] = {}
        self._listed_segments: dict[str, list[_SegmentInfo]] = {}  # by run prefix, in a snapshot

    async def create_snapshot(self, run_ids: Iterable[str]) -> "ObjectJournal":
        """Return a journal for reading `run_ids` as they are now. Their listings share requests.

        It fetches a run's first segment alone, for a reader that may need no more than the plan.
        """
        snapshot = ObjectJournal(self.store, self.prefix)
        listed = snapshot._listed_segments = {self._get_run_prefix(run_id): [] for run_id in run_ids}
        with self._translate_store_errors("read"):
            for entry in await self.store.scan_sorted(list(listed)):
                directory, _, name = entry.key.rpartition("/")
                position = segment.parse_position(name)
                if position is not None and f"{directory}/" in listed:
                    listed[f"{directory}/"].append(_SegmentInfo(position, entry.size))
        return snapshot

    async def read(self, run_id: str) -> AsyncIterator[Sequence[JournalEntry]]:
        """Yield the entries of `run_id`, one segment at a time. See `Journal.read`."""
        position = 0
        with self._translate_store_errors("read"):
            for batch in await self._list_batches(run_id):
                starts = [info.position for info in batch]
                bodies = await map_concurrently(partial(self._fetch_segment, run_id), starts)
                for start, body in zip(starts, bodies, strict=True):
                    if start > position:
                        raise self._build_missing_error(run_id, position)
                    url = self._get_url(run_id, start)
                    if start < position:
                        raise JournalError(f"journal {url} overlaps the previous segment")
                    entries = segment.decode_segment(run_id, body, url)
                    position = self._known_ends[run_id] = start + len(entries)
                    yield entries
        self._known_ends[run_id] = position

    async def append(self, run_id: str, entries: Sequence[JournalEntry], *, position: int) -> None:
        """Add `entries` as one segment if `run_id` has exactly `position` so far. See `Journal.append`."""
        with self._translate_store_errors("write"):
            key = self._get_key(run_id, position)
            # Positions inside a segment or past the end have no object either, so the absence of `key`
            # proves the condition only at a known end.
            if self._known_ends.get(run_id) != position:
                if await self._count_entries(run_id) != position:
                    raise JournalConflict.at(run_id, position)
            elif not entries and await self.store.list_prefix(key):
                raise JournalConflict.at(run_id, position)
            if not entries:
                return
            try:
                await self.store.put(key, segment.encode_segment(run_id, entries), create_only=True)
            except AlreadyExists:
                raise JournalConflict.at(run_id, position) from None
        self._known_ends[run_id] = position + len(entries)

    async def runs(self) -> Sequence[str]:
        """Return the sorted run ids. See `Journal.runs`."""
        with self._translate_store_errors("read"):
            children = await self.store.list_children(self.prefix)
            run_ids = [unquote(child[len(self.prefix) : -1]) for child in children.prefixes]
            # Some stores list empty prefixes, and the journal's prefix may contain other objects.
            results = await map_concurrently(self._has_segment, run_ids)
        return sorted({run_id for run_id, has_segment in zip(run_ids, results, strict=True) if has_segment})

    def _get_run_prefix(self, run_id: str) -> str:
        """Encode any `run_id` as one path component, which is never "." or ".."."""
        if not run_id:
            raise ValueError("a run id cannot be empty")
        name = quote(run_id, safe="")
        return self.prefix + (f"%2E{name[1:]}" if name.startswith(".") else name) + "/"

    def _get_key(self, run_id: str, position: int) -> str:
        return self._get_run_prefix(run_id) + segment.format_name(position)

    def _get_url(self, run_id: str, position: int) -> str:
        return self.store.url + self._get_key(run_id, position)

    def _build_missing_error(self, run_id: str, position: int) -> JournalError:
        return JournalError(f"journal {self._get_url(run_id, position)} is missing")

    async def _has_segment(self, run_id: str) -> bool:
        # The name of every segment starts with a zero of its padding.
        return bool(run_id and await self._list_segments(run_id, name_prefix="0", limit=1))

    async def _list_batches(self, run_id: str) -> list[list[_SegmentInfo]]:
        segments = self._listed_segments.get(self._get_run_prefix(run_id))
        if segments is None:
            return list(_batch_for_prefetch(await self._list_segments(run_id)))
        return [segments[:1], *_batch_for_prefetch(segments[1:])]

    async def _list_segments(
        self, run_id: str, *, name_prefix: str = "", limit: int | None = None
    ) -> list[_SegmentInfo]:
        run_prefix = self._get_run_prefix(run_id)
        segments = []
        for entry in await self.store.list_prefix(run_prefix + name_prefix, limit=limit):
            position = segment.parse_position(entry.key.removeprefix(run_prefix))
            if position is not None:
                segments.append(_SegmentInfo(position, entry.size))
        return sorted(segments)

    async def _count_entries(self, run_id: str) -> int:
        segments = await self._list_segments(run_id)
        if not segments:
            return 0
        start = segments[-1].position
        body = await self._fetch_segment(run_id, start)
        return start + len(segment.decode_segment(run_id, body, self._get_url(run_id, start)))

    async def _fetch_segment(self, run_id: str, position: int) -> bytes:
        blob = await self.store.get(self._get_key(run_id, position))
        if blob is None:
            raise self._build_missing_error(run_id, position)
        return blob.body

    @contextmanager
    def _translate_store_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            is_unsafe = isinstance(error, ClockSkew | CreateOnlyUnsupported)
            error_class = UnsafeJournalStore if is_unsafe else JournalError
            raise error_class(f"cannot {action} journal {self.store.url}{self.prefix}: {error}") from error


def _batch_for_prefetch(segments: Sequence[_SegmentInfo]) -> Iterator[list[_SegmentInfo]]:
    """Yield `segments` in batches that are small enough to fetch concurrently."""
    batch: list[_SegmentInfo] = []
    for info in segments:
        batch.append(info)
        if len(batch) == PREFETCH_SEGMENTS or sum(member.size for member in batch) >= PREFETCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
