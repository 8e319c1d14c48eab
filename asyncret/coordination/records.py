"""The stored formats of the control directory. Keys in them are relative to its root."""

from typing import Literal, TypeVar

import msgspec

from asyncret.core.compression import compress_gzip, decompress_gzip
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import is_control_key
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo, PutResult

RECORD_FORMAT = 1
HoldKind = Literal["restore", "evidence", "pin"]


class Record(msgspec.Struct, kw_only=True):
    """The base of every stored record. Field names are the wire format."""

    format: int = RECORD_FORMAT


class HoldRecord(Record, kw_only=True):
    """A hold, which collectors read before they plan."""

    kind: HoldKind
    keys: list[str]
    covers: list[str] = []  # the rest of the checkpoints that `keys` name, for a collector of any layout
    created_at: float
    owner: str = ""
    reason: str = ""
    ttl: float | None = None  # None: until released
    grace: float = 0.0  # the seconds after its expiry in which a request of its owner can still take effect


class Notice(Record, kw_only=True):
    """Tells a live attempt about a hold that it may not have read."""

    kind: HoldKind
    keys: list[str]


class Registration(Record, kw_only=True):
    """Tells holders that an attempt is live, and so needs their notices."""

    target: str  # a prefix
    owner: str


class WaveRecord(Record, kw_only=True):
    """Tells holders which objects an attempt may be deleting."""

    target: str  # the prefix to which the keys in `units` are relative
    opened_at: float
    lapses_at: float
    guard: str
    owner: str = ""
    deadline: float = 0.0  # its owner sends no delete after this
    units: list[tuple[ObjectInfo, ...]]
    checkpoint_ids: list[str] | None = None  # of frameworks' checkpoints among `units`; None: not recorded
    # Under the versioned guard, a second record names the units that passed revalidation.
    # Only the delete markers of that record are repaired.
    may_hide: bool = False


RecordT = TypeVar("RecordT", bound=Record)


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record)


def try_decode(body: bytes | msgspec.Raw, record_type: type[RecordT]) -> RecordT | None:
    """Decode a cached record. Return None if it is damaged or has another format."""
    try:
        record = msgspec.json.decode(body, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record if record.format == RECORD_FORMAT else None


def encode_compressed(record: Record) -> bytes:
    return compress_gzip(encode(record))


def try_decode_compressed(
    body: bytes, record_type: type[RecordT], *, max_bytes: int | None = None
) -> RecordT | None:
    """As `try_decode`, for the result of `encode_compressed`. `max_bytes` limits the decompressed size."""
    content = decompress_gzip(body, max_bytes=max_bytes)
    return None if content is None else try_decode(content, record_type)


async def write(store: ObjectStore, key: str, record: Record) -> PutResult:
    return await store.put(key, encode(record))


async def read(store: ObjectStore, key: str, record_type: type[RecordT]) -> RecordT | None:
    """Read the record at `key`, or return None if there is none.

    Raises:
        RetentionRefused: The record cannot be parsed or has another format, so it could protect any key.
    """
    blob = await store.get(key)
    if blob is None:
        return None
    try:
        record = msgspec.json.decode(blob.body, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        is_control_record = is_control_key(store.url + key)
        remedy = "`asyncret control repair` removes it" if is_control_record else "repair or remove it"
        raise _make_unreadable_error(store.url + key, f"{error}; {remedy}") from None
    if record.format != RECORD_FORMAT:
        raise _make_unreadable_error(store.url + key, f"format {record.format} needs a newer asyncret")
    return record


def _make_unreadable_error(url: str, problem: str) -> RetentionRefused:
    return RetentionRefused(RefusalReason.UNREADABLE_CONTROL_RECORD, f"cannot read {url}: {problem}")
