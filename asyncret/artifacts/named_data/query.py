"""Queries the versions of named data."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec

from asyncret.artifacts.named_data.catalog import ListedItem, list_all_items
from asyncret.artifacts.transfer.download import FileReader, StoredFile
from asyncret.core.errors import RetentionRefused
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.scope_keys import RECORDS_PREFIX, get_scope_prefix
from asyncret.operations.context import TargetContext
from asyncret.operations.query.query import ColumnSink, LimitReached, RowQuery
from asyncret.policy.expression_types import Variable
from asyncret.sources.scopes.reader import LoadedRecord, ScopeReader, get_write_time
from asyncret.sources.scopes.records import VersionRecord
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.time_slices import yield_if_slice_expired

VARIABLES = {
    "name": Variable("1"),
    "version": Variable(1),
    "latest": Variable(True),
    "owner": Variable("1"),
    "tags": Variable(["1"]),
    "tag_values": Variable({"1": "1"}),
    "content_type": Variable("1"),
    "size": Variable(1),
    "age": Variable(timedelta(1)),
    "corpus": Variable("1"),
    "content": Variable(None),
}
DEFAULT_COLUMNS = ("name", "version", "owner", "tags", "size", "age", "content_type")
MAX_CONTENT_MIB = 16
ITEM_CONCURRENCY = 16


async def query_named_data(
    context: TargetContext, query: RowQuery, sink: ColumnSink, *, all_versions: bool
) -> list[RunWarning]:
    """Stream the matching rows to `sink`, in no fixed order. Returns warnings."""
    store = context.bucket_target.store
    matcher = _VersionMatcher(store, query, sink, all_versions=all_versions)
    items = await list_all_items(context.bucket_target, ScopeReader(store), omits_unreadable=False)
    if not items:
        return [RunWarning(WarningCode.NO_NAMED_DATA, url=context.target)]
    with suppress(LimitReached):
        await map_concurrently(matcher.match_item, items, limit=ITEM_CONCURRENCY)
    return matcher.warnings


class _VersionMatcher:
    """Emits a row for each version of an item that matches the query."""

    def __init__(self, store: ObjectStore, query: RowQuery, sink: ColumnSink, *, all_versions: bool) -> None:
        self._store = store
        self._query = query
        self._sink = sink
        self._all_versions = all_versions
        self._reader = ScopeReader(store)
        self._now = store.now()
        self.warnings: list[RunWarning] = []

    async def match_item(self, item: ListedItem) -> None:
        await yield_if_slice_expired()  # an indexed item needs no request
        query = self._query
        versions = [item.latest]
        if self._all_versions and len(item.record_entries) > 1:
            scope_prefix = get_scope_prefix(item.latest.key)
            scope = await self._reader.read_scope(scope_prefix, RECORDS_PREFIX, item.record_entries)
            versions = scope.get_versions()
        for version in versions:
            values = self._get_variables(version, latest=versions[-1].record)
            if "content" in query.required_variables:
                if query.evaluate_partially(values) is False:  # avoids the download
                    continue
                values["content"] = await self._load_content(version)
            if query.matches_row({name: values[name] for name in query.predicate.variable_names}):
                query.emit_rows({name: [value] for name, value in values.items()}, self._sink)

    def _get_variables(self, version: LoadedRecord[VersionRecord], latest: VersionRecord) -> dict[str, Any]:
        record = version.record
        return {
            "name": latest.name,
            "version": record.version,
            "latest": record.version == latest.version,
            "owner": record.owner,
            "tags": record.tags,
            "tag_values": record.tag_values,
            "content_type": record.content_type,
            "size": record.file.size,
            "age": timedelta(seconds=self._now - get_write_time(version)),
            "corpus": version.key.partition("/")[0],
        }

    async def _load_content(self, version: LoadedRecord[VersionRecord]) -> Any:
        """Return the parsed JSON. Other content is None, with a warning if it was declared as JSON."""
        record = version.record
        media_type = record.content_type.partition(";")[0].strip().lower()
        if not media_type.endswith(("/json", "+json")):
            return None
        fields = {"name": record.name, "version": record.version}
        if record.file.size > MAX_CONTENT_MIB << 20:
            self.warnings.append(
                RunWarning(WarningCode.CONTENT_TOO_LARGE, limit_mib=MAX_CONTENT_MIB, **fields)
            )
            return None
        reader = FileReader(self._store, {record.name: StoredFile(version.object_keys[0], record.file)})
        try:
            return msgspec.json.decode(await reader.get(record.name))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, RetentionRefused) as error:
            self.warnings.append(RunWarning(WarningCode.UNREADABLE_CONTENT, error=error, **fields))
            return None
