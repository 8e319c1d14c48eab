"""A persistent cache of parsed state files, so that a later run reads only the files that are new.

An entry's key is a digest of a listed object (URL, ETag, size, time, class) and of its parser. So an entry
is used only for an object that the caller has just listed in that version, and never goes stale.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files

import anyio
import msgspec

from asyncret.layouts.cache_directory import CacheDirectory, CacheEntries
from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.parsed_state import ParsedState, Selection
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_ENTRY_BYTES = 256 << 10
_KEY_BYTES = 16
_PACKAGE = "asyncret.layouts"
# With the `parsers` package, all the code that determines an entry's value.
_MODULE_FILES = ("adapters.py", "framework.py", "parsed_state.py", "state_cache.py", "state_reader.py")
# An MD5, or the ETag of a multipart or encrypted upload. Some gateways return zeros for every object, and
# a local file's ETag survives a rewrite that restores its modification time.
_CONTENT_ETAG = re.compile(r"(?!0{32})[0-9a-fA-F]{32}(?:-[0-9]+)?")
_DECODER = msgspec.msgpack.Decoder(ParsedState)


@cache
def compute_code_digest() -> str:
    """Return a digest of the built-in parsers' source, so that an upgrade uses no older entry."""
    package = files(_PACKAGE)
    parser_files = [file for file in package.joinpath("parsers").iterdir() if file.name.endswith(".py")]
    digest = hashlib.sha256()
    for file in (*map(package.joinpath, _MODULE_FILES), *sorted(parser_files, key=lambda file: file.name)):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def is_built_in_parser(parse: Callable[[str], State] | None) -> bool:
    """Whether `compute_code_digest` covers `parse`. A user's parser can depend on anything."""
    return (getattr(parse, "__module__", None) or "").startswith(f"{_PACKAGE}.")


def is_cacheable(entry: ObjectInfo, file: StateFile) -> bool:
    return bool(_CONTENT_ETAG.fullmatch(entry.etag)) and is_built_in_parser(file.parse)


def compute_cache_key(store_url: str, entry: ObjectInfo, file: StateFile) -> bytes | None:
    """Return the key of `entry` as parsed by `file`, or None if the result must not be cached."""
    if not (file.parse and is_cacheable(entry, file)):
        return None
    identity = (
        f"{file.parse.__module__} {file.parse.__name__} {file.encoding} "
        f"{entry.etag} {entry.size} {entry.modified} {entry.storage_class} {store_url}{entry.key}"
    )
    return hashlib.blake2s(identity.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).digest()


class StateCache:
    """The entries of some `CacheDirectory`s. New entries are saved to the last, unless `is_read_only`.

    `is_shared` means that the last is the control directory's, which serves every later command.
    """

    def __init__(
        self, directories: Sequence[CacheDirectory], *, is_read_only: bool = False, is_shared: bool = False
    ) -> None:
        self.is_shared = is_shared
        self.is_loaded = False
        self._directories = directories
        self._is_read_only = is_read_only
        self._load_lock = anyio.Lock()
        self._loaded: list[CacheEntries] = []
        self._used: CacheEntries = {}  # including the new ones
        self._new: CacheEntries = {}

    async def load(self) -> None:
        """Read the directories, unless they have been read."""
        async with self._load_lock:
            if not self.is_loaded:
                self._loaded = await map_concurrently(CacheDirectory.load, self._directories)
                self.is_loaded = True

    def get(self, key: bytes, selection: Selection | None) -> ParsedState | None:
        """Return the first valid entry for `key` that covers `selection`."""
        for entries in self._loaded:
            if (encoded := entries.get(key)) is not None:
                try:
                    parsed = _DECODER.decode(encoded)
                except msgspec.DecodeError:
                    continue
                if parsed.covers(selection):
                    self._used[key] = encoded
                    return parsed
        return None

    def put(self, key: bytes, parsed: ParsedState) -> None:
        """Add an entry for `save`, unless it is too large or MessagePack cannot represent it."""
        fields = {name: value for name, value in vars(parsed.state).items() if value}
        with suppress(OverflowError, UnicodeError):
            encoded = msgspec.msgpack.encode((fields, parsed.selection))
            if len(encoded) <= MAX_ENTRY_BYTES:
                self._used[key] = self._new[key] = encoded

    async def save(self, *, is_complete: bool) -> None:
        """Store the new entries, if there are any. A failure only costs the next run some reads.

        `is_complete` means that all the target's state files were looked up, so unused entries are obsolete.
        """
        new_entries, self._new = self._new, {}
        if new_entries and not self._is_read_only:
            directory = self._directories[-1]
            await (
                directory.replace_entries(self._used) if is_complete else directory.add_entries(new_entries)
            )
