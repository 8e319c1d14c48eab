"""Content that is to be uploaded: its checksum, and a function that reads it by byte range."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from anyio.to_thread import run_sync

from asyncret.artifacts.transfer.concurrency import SMALL_FILES
from asyncret.artifacts.transfer.staging import STAGING_NAME_PREFIX
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import FileRef
from asyncret.core.offload import run_hashing
from asyncret_backends.local.files import iter_file_range
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import RangeReader

ContentSource = bytes | bytearray | memoryview | os.PathLike[str]
HASH_CONCURRENCY = 4
HASH_BATCH_FILES = 128
HASH_CHUNK_BYTES = 256 << 10


@dataclass(frozen=True)
class Content:
    """The bytes of one file, which `read(start, stop)` returns from memory or from disk."""

    ref: FileRef
    read: RangeReader


async def prepare_content(source: ContentSource) -> Content:
    """Hash `source`. A file is read again for the upload, and must not change until then."""
    if isinstance(source, os.PathLike):
        return await run_sync(_prepare_file, source)
    if not isinstance(source, bytes | bytearray | memoryview):
        raise InvalidInput(f"cannot store a {type(source).__name__}: give bytes, or a pathlib.Path to read")
    body = bytes(source)
    sha256 = await run_hashing(lambda: hashlib.sha256(body).hexdigest(), len(body))
    return Content(FileRef(sha256, len(body)), _make_memory_reader(body))


async def prepare_contents(sources: Mapping[str, ContentSource]) -> dict[str, Content]:
    """Like `prepare_content` for each value of `sources`. Small files share their calls in a thread."""
    contents: dict[str, Content] = {}
    paths = [(name, source) for name, source in sources.items() if isinstance(source, os.PathLike)]

    def prepare_small_files(start: int) -> None:
        for name, path in paths[start : start + HASH_BATCH_FILES]:
            if _stat_regular_file(path).st_size <= SMALL_FILES.max_bytes:
                contents[name] = _prepare_file(path)

    async def prepare_other_source(name: str) -> None:
        contents[name] = await prepare_content(sources[name])

    batch_starts = range(0, len(paths), HASH_BATCH_FILES)
    await map_concurrently(
        lambda start: run_sync(prepare_small_files, start), batch_starts, limit=HASH_CONCURRENCY
    )
    other_names = [name for name in sources if name not in contents]
    await map_concurrently(prepare_other_source, other_names, limit=HASH_CONCURRENCY)
    return {name: contents[name] for name in sources}


async def load_into_memory(content: Content) -> Content:
    """Return a copy of `content` that no longer depends on its file."""
    return Content(content.ref, _make_memory_reader(await content.read(0, content.ref.size)))


def hash_file(path: os.PathLike[str]) -> tuple[FileRef, os.stat_result]:
    """Return the checksum of a regular file, and the status that the file had while it was hashed."""
    status = _stat_regular_file(path)
    digest = hashlib.sha256()
    size = 0
    with _translate_read_errors(path), _open_descriptor(path) as descriptor:
        while chunk := os.read(descriptor, HASH_CHUNK_BYTES):
            digest.update(chunk)
            size += len(chunk)
        # With a size other than that of the hashed bytes, an upload would overwrite a valid object.
        if size != status.st_size or _has_changed(descriptor, status):
            raise RetentionRefused(
                RefusalReason.CHANGED, f"{path} changed while it was being read; try again"
            )
    return FileRef(digest.hexdigest(), size, executable=bool(status.st_mode & stat.S_IXUSR)), status


def _stat_regular_file(path: os.PathLike[str]) -> os.stat_result:
    with _translate_read_errors(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{path} is not a regular file")
    return status


@contextmanager
def _translate_read_errors(path: os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def _open_descriptor(path: os.PathLike[str]) -> Iterator[int]:
    """A file object would make more system calls, each of which takes the GIL back from the event loop."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def list_files(directory: Path) -> dict[str, Path]:
    """Map the relative path of each file below `directory` to its path.

    A symbolic link is refused, because following it could publish a file from outside `directory`.
    """
    try:
        return dict(_walk_files(directory, ""))
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def _walk_files(directory: Path, name_prefix: str) -> Iterator[tuple[str, Path]]:
    with os.scandir(directory) as iterator:
        entries = sorted(iterator, key=attrgetter("name"))
    for entry in entries:
        path = directory / entry.name
        if entry.is_symlink():
            raise InvalidInput(f"{path} is a symbolic link, which is never followed")
        if not entry.is_dir():
            yield name_prefix + entry.name, path
        elif not entry.name.startswith(STAGING_NAME_PREFIX):
            yield from _walk_files(path, f"{name_prefix}{entry.name}/")


def _make_memory_reader(body: bytes) -> RangeReader:
    async def read_range(start: int, stop: int) -> bytes:
        return body[start:stop]

    return read_range


def _prepare_file(source: os.PathLike[str]) -> Content:
    path = source if isinstance(source, Path) else Path(source)
    ref, hashed_status = hash_file(path)

    def read_range(start: int, stop: int) -> bytes:
        with _open_descriptor(path) as descriptor:
            chunk = b"".join(iter_file_range(descriptor, start, stop, chunk_bytes=stop - start))
            # Different bytes under this checksum would corrupt every later checkpoint that shares it.
            if _has_changed(descriptor, hashed_status):
                raise RetentionRefused(
                    RefusalReason.CHANGED, f"{path} changed while it was being saved; try again"
                )
        return chunk

    return Content(ref, lambda start, stop: run_sync(read_range, start, stop))


def _has_changed(descriptor: int, previous_status: os.stat_result) -> bool:
    return _get_fingerprint(os.fstat(descriptor)) != _get_fingerprint(previous_status)


def _get_fingerprint(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
