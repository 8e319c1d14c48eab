"""A file's object in a store, and the checks that find it damaged."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncret.core.errors import Corrupt
from asyncret.core.model import FileRef
from asyncret_backends.store import ObjectStore


class StoredFile(NamedTuple):
    key: str
    ref: FileRef  # its checksum is empty if its writer recorded none


async def fetch_range(store: ObjectStore, file: StoredFile, start: int, stop: int) -> Sequence[bytes]:
    """Return the bytes from `start` to `stop` in chunks. Raises `Corrupt` if any of them is missing."""
    chunks = await store.get_range(file.key, start, stop) if start < stop else []
    if chunks is None:
        raise make_missing_error(store, file)
    verify_range_size(store, file, sum(map(len, chunks)), stop - start)
    return chunks


def verify_range_size(store: ObjectStore, file: StoredFile, actual_size: int, expected_size: int) -> None:
    """Raise `Corrupt` if the sizes differ. For a file without a checksum, this is the only check."""
    if actual_size != expected_size:
        raise Corrupt(f"{store.url}{file.key} does not have its recorded size of {file.ref.size:,} bytes")


def verify_checksum(store: ObjectStore, file: StoredFile, actual_sha256: str) -> None:
    """Raise `Corrupt` if `file` has a checksum other than `actual_sha256`."""
    if file.ref.sha256 not in ("", actual_sha256):
        raise Corrupt(f"{store.url}{file.key} does not match its checksum")


def make_missing_error(store: ObjectStore, file: StoredFile) -> Corrupt:
    return Corrupt(f"{store.url}{file.key} is missing")
