"""`.asyncret-keep` files, each of which protects its directory, until a date if that is its whole text."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from asyncret.coordination.target import Target
from asyncret.core.details import DetailCode
from asyncret.core.keys import KEEP_FILE_NAME, get_parent_prefix, iter_ancestor_prefixes
from asyncret.core.model import Reason, Verdict
from asyncret.core.quantities import DAY, format_time
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret.sources.bucket.shared_loader import SingleFlightCache
from asyncret_backends.errors import AccessDenied, StoreError, TooLarge
from asyncret_backends.prefixes import get_common_prefix
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_DATE_BYTES = 100  # a larger file is not a date, so it is not read
# Only the extended ISO 8601 form: 01/02/2027 is ambiguous, and 20270102 may be a ticket number.
DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d.*)?", re.ASCII)


def parse_expiry(body: bytes) -> float:
    """Return the time until which a keep file with this `body` keeps. It is infinite unless it is a date.

    A date includes its whole day. Times without an offset are in UTC.
    """
    try:
        match = DATE_PATTERN.fullmatch(body.decode("utf-8-sig").strip())
        if match is None:
            return math.inf
        moment = datetime.fromisoformat(match[0])
    except ValueError:
        return math.inf
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + (0 if match["time"] else DAY)


def get_inner_keep_keys(paths: Collection[str]) -> set[str]:
    """Return the keys of the keep files that could cover some of `paths`, but not all of them.

    They sort among `paths`, so a listing of `paths` can include them at little cost.
    """
    common_prefix = _get_common_directory(paths)
    directories: set[str] = set()
    for directory in {path[: path.rfind("/") + 1] for path in paths}:
        while len(directory) > len(common_prefix) and directory not in directories:
            directories.add(directory)
            directory = get_parent_prefix(directory)
    return {directory + KEEP_FILE_NAME for directory in directories}


def _get_common_directory(paths: Collection[str]) -> str:
    common_prefix = get_common_prefix(min(paths), max(paths))
    return common_prefix[: common_prefix.rfind("/") + 1]


class KeepFileIndex:
    """The keep files in force that one plan or attempt has found. A file is never removed from it.

    Attributes:
        keys: The protected directories, relative to the target. It is replaced when a file is added.
    """

    def __init__(self, target: Target) -> None:
        self.keys = ProtectedKeys()
        self._target = target
        self._verdicts: dict[str, Verdict] = {}  # by directory
        self._expiries: dict[tuple[str, str], float] = {}  # by key and ETag
        self._lookups: dict[str, SingleFlightCache[float | None]] = {}  # by absolute key

    async def add_listed(self, entries: Iterable[ObjectInfo], now: float) -> None:
        """Add the keep files `entries`, from a listing of the target. Each version is read at most once."""
        new_entries = [entry for entry in entries if _get_directory(entry.key) not in self._verdicts]
        expiries = await map_concurrently(self._read_listed, new_entries)
        absolute_keys = (self._target.prefix + entry.key for entry in new_entries)
        self._add_unexpired(zip(absolute_keys, expiries, strict=True), now)

    async def look_up_ancestors(self, paths: Collection[str], now: float, *, is_listed: bool = False) -> None:
        """Add the keep files that cover all of `paths`, which are keys and prefixes, up to the store's root.

        It costs one request for each directory, which concurrent callers share. With `is_listed`, the caller
        lists the common directory of `paths` itself.
        """
        directory = self._target.prefix + _get_common_directory(paths)
        directories = [*iter_ancestor_prefixes(directory), *([] if is_listed else [directory])]
        await self._look_up_absolute(directories, now)

    async def look_up_directories(self, directories: Iterable[str], now: float) -> None:
        """Add the keep files directly in `directories`, and those above the target."""
        prefix = self._target.prefix
        inner_directories = (prefix + directory for directory in sorted(directories))
        await self._look_up_absolute([*iter_ancestor_prefixes(prefix), *inner_directories], now)

    async def _look_up_absolute(self, directories: Iterable[str], now: float) -> None:
        absolute_keys = [directory + KEEP_FILE_NAME for directory in directories]
        expiries = await map_concurrently(self._look_up, absolute_keys)
        self._add_unexpired(zip(absolute_keys, expiries, strict=True), now)

    async def look_up_all(self, paths: Collection[str], now: float) -> None:
        """Add every keep file that covers one of `paths`, for a caller that has no listing to extend."""
        await self.look_up_ancestors(paths, now)
        if keys := get_inner_keep_keys(paths):
            entries = await self._target.store.scan_sorted(keys)
            await self.add_listed((entry for entry in entries if entry.key in keys), now)

    async def look_up_below(self, prefixes: Collection[str], now: float) -> None:
        """Add the keep files at any depth below `prefixes`, which costs a listing of them."""
        if prefixes:
            entries = await self._target.store.scan_sorted(prefixes)
            await self.add_listed(
                (entry for entry in entries if entry.key.endswith(f"/{KEEP_FILE_NAME}")), now
            )

    def _add_unexpired(self, expiries: Iterable[tuple[str, float | None]], now: float) -> None:
        prefix = self._target.prefix
        previous_count = len(self._verdicts)
        for absolute_key, expiry in expiries:
            if expiry is None or expiry <= now:
                continue
            is_inside = absolute_key.startswith(prefix)
            name = absolute_key[len(prefix) :] if is_inside else self._target.bucket.url + absolute_key
            label = name if expiry == math.inf else f"{name}, until {_format_expiry(expiry)}"
            verdict = Verdict(Reason.EVIDENCE_HOLD, DetailCode.KEEP_FILE, label)
            self._verdicts.setdefault(_get_directory(name) if is_inside else "", verdict)
        if len(self._verdicts) > previous_count:
            self.keys = ProtectedKeys(self._verdicts, self._verdicts.__getitem__)

    async def _read_listed(self, entry: ObjectInfo) -> float:
        """A listed file keeps unless its text is known."""
        if entry.link is not None or not 0 < entry.size <= MAX_DATE_BYTES:
            return math.inf
        if (entry.key, entry.etag) not in self._expiries:
            expiry = await self._read_expiry(self._target.prefix + entry.key)
            self._expiries[entry.key, entry.etag] = math.inf if expiry is None else expiry
        return self._expiries[entry.key, entry.etag]

    async def _look_up(self, absolute_key: str) -> float | None:
        if absolute_key not in self._lookups:
            self._lookups[absolute_key] = SingleFlightCache(
                None, lambda _: self._read_expiry(absolute_key), self._target.bucket.now
            )
        return await self._lookups[absolute_key].get(None)

    async def _read_expiry(self, absolute_key: str) -> float | None:
        """Return None if there is no such file."""
        try:
            blob = await self._target.bucket.get(absolute_key, limit=MAX_DATE_BYTES)
        except TooLarge:
            return math.inf
        except StoreError:  # it is a symbolic link, or S3 denies a key that may not even exist
            return math.inf if await self._is_listed(absolute_key) else None
        return None if blob is None else parse_expiry(blob.body)

    async def _is_listed(self, absolute_key: str) -> bool:
        """Credentials that are limited to the target see nothing above it."""
        try:
            entries = await self._target.bucket.list_prefix(absolute_key)
        except AccessDenied:
            if absolute_key.startswith(self._target.prefix):
                raise
            return False
        return any(entry.key == absolute_key for entry in entries)


def _get_directory(key: str) -> str:
    return key.rpartition("/")[0]


def _format_expiry(expiry: float) -> str:
    """The end of 9999-12-31 is in a year that `datetime` cannot represent."""
    return format_time(min(expiry, datetime(9999, 12, 31, tzinfo=UTC).timestamp()))
