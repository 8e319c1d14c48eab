"""Counting the named data of a target."""

from contextlib import suppress

from asyncret.artifacts.named_data.catalog import ListedItem, list_all_items
from asyncret.artifacts.named_data.index import INDEX_PREFIX
from asyncret.core.errors import RetentionRefused
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.layouts.scope_keys import (
    ITEM_SCOPE_PREFIX,
    RECORDS_PREFIX,
    build_scopes_root,
    get_scope_prefix,
    parse_record_number,
)
from asyncret.operations.audit.summary import NamedDataTotals
from asyncret.operations.context import TargetContext
from asyncret.sources.scopes.reader import ScopeReader
from asyncret_backends.pages import ListRequest
from asyncret_backends.tasks import map_concurrently

MAX_PROBED_DIRECTORIES = 100  # any top-level directory can be a corpus, and each can cost a request


async def count_named_data(context: TargetContext) -> NamedDataTotals:
    """Count from a listing and the index. It reads only renamed items' records, and writes nothing."""
    if not await _may_have_named_data(context):
        return NamedDataTotals(items=0, versions=0, bytes=0)
    reader = ScopeReader(context.bucket_target.store)
    items = await list_all_items(context.bucket_target, reader, omits_unreadable=True)

    async def count_repeated_records(item: ListedItem) -> int:
        with suppress(RetentionRefused):
            scope = await reader.read_scope(get_scope_prefix(item.latest.key), RECORDS_PREFIX)
            return len(scope.records) - len(scope.get_versions())
        return 0

    # A rename repeats the record of a version, after which record numbers exceed version numbers.
    renamed_items = [
        item
        for item in items
        if len(item.record_entries) > 1 and parse_record_number(item.latest.key) != item.latest.record.version
    ]
    repeated_count = sum(await map_concurrently(count_repeated_records, renamed_items))
    return NamedDataTotals(
        items=len(items),
        versions=sum(len(item.record_entries) for item in items) - repeated_count,
        bytes=sum(item.content_bytes for item in items),
    )


async def _may_have_named_data(context: TargetContext) -> bool:
    """False for a target with a large top level, unless it has an index or items in a known corpus."""
    if context.document_path:
        return False
    target = context.bucket_target
    range_listing = target.store.capabilities.range_listing
    if range_listing is None:  # a local directory, whose listings cost no request
        return True
    page = await range_listing.fetch_object_page(ListRequest("", is_delimited=True))
    if page.token is None and len(page.prefixes) <= MAX_PROBED_DIRECTORIES:
        return True
    control = (await target.find_control_directory()).control
    if control and await control.files.list_prefix(INDEX_PREFIX, limit=1):
        return True
    corpora = {*BUILT_IN_CORPORA, *(policy.corpus for policy in context.settings.policies or ())}
    prefixes = [build_scopes_root(corpus) + ITEM_SCOPE_PREFIX for corpus in sorted(corpora)]
    return any(await map_concurrently(lambda prefix: target.store.list_prefix(prefix, limit=1), prefixes))
