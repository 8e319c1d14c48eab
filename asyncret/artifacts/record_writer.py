"""Appending a record to a scope."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import NamedTuple

import msgspec

from asyncret.coordination.lease import Lease
from asyncret.coordination.pinned_write import PinAcquirer, append_numbered
from asyncret.coordination.target import Target
from asyncret.layouts.scope_keys import build_record_key, parse_record_number
from asyncret.sources.scopes.reader import LoadedRecord, ScopeReader, build_unlisted_record
from asyncret.sources.scopes.records import ScopeRecord
from asyncret_backends.types import ObjectInfo

# Takes the entries of the earlier records, in commit order, and the pin of this write.
RecordBuilder = Callable[[list[ObjectInfo], Lease], Awaitable[ScopeRecord]]


class AppendResult(NamedTuple):
    key: str
    record_count: int  # in the scope, with the new one; records before `first_number` may be omitted
    loaded: LoadedRecord[ScopeRecord]  # the new record, for `ScopeReader.add_records`

    @property
    def etag(self) -> str:
        return self.loaded.entry.etag


async def append_record(
    target: Target,
    reader: ScopeReader,
    scope_prefix: str,
    build_record: RecordBuilder,
    *,
    object_keys: Collection[str] = (),
    first_number: int = 0,
    expected_number: int | None = None,
    acquire_pin: PinAcquirer | None = None,
) -> AppendResult:
    """Write the next record of a scope.

    `build_record` runs while `object_keys` and the newest record are pinned, and runs again whenever another
    writer takes the number. Records before `first_number` need not be listed. `append_numbered` describes
    `expected_number` and `acquire_pin`.
    """
    get_key = partial(build_record_key, scope_prefix)
    earlier_entries: list[ObjectInfo] = []
    record: ScopeRecord | None = None
    body = b""

    async def find_next_number() -> int:
        nonlocal earlier_entries
        earlier_entries = await reader.list_records(scope_prefix, first_number)
        return parse_record_number(earlier_entries[-1].key) + 1 if earlier_entries else 1

    async def build_body(number: int, pin: Lease) -> bytes:
        nonlocal record, body
        record = await build_record(earlier_entries, pin)
        body = msgspec.json.encode(record)
        return body

    number, result = await append_numbered(
        target,
        get_key=get_key,
        find_next_number=find_next_number,
        build_body=build_body,
        get_extra_keys=lambda next_number: [get_key(next_number - 1), *object_keys],
        expected_number=expected_number,
        acquire_pin=acquire_pin,
    )
    assert record
    loaded = build_unlisted_record(scope_prefix, get_key(number), result.etag, len(body), record)
    return AppendResult(loaded.key, record_count=len(earlier_entries) + 1, loaded=loaded)
