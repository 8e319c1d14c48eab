"""The operations of `Store` that cover both a target's objects and its named data."""

from collections.abc import Sequence
from dataclasses import replace

from asyncret.artifacts.named_data import query as data_query
from asyncret.artifacts.named_data.totals import count_named_data
from asyncret.core.errors import InvalidInput
from asyncret.core.quantities import Duration, parse_count_argument
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.summary import Summary, summarize_period
from asyncret.operations.context import TargetContext
from asyncret.operations.query import objects as object_query
from asyncret.operations.query.query import ColumnSink, RowQuery
from asyncret.operations.query.result import QueryResult
from asyncret_backends.errors import StoreError


async def query_target(
    context: TargetContext,
    condition: str,
    *,
    select: str | Sequence[str] | None,
    limit: int | None,
    data: bool,
    history: bool,
    on_batch: ColumnSink | None,
) -> QueryResult:
    """See `Store.query`."""
    if limit is not None:
        parse_count_argument("limit", limit)
    table = data_query if data or history else object_query
    columns = [select] if isinstance(select, str) else select or table.DEFAULT_COLUMNS
    if not all(isinstance(text, str) for text in (condition, *columns)):
        raise InvalidInput(f"condition and select must be CEL text, not {condition!r} and {select!r}")
    query = RowQuery(condition, columns, table.VARIABLES, limit)
    result = QueryResult(query.column_names)
    sink = on_batch or result.add_batch
    if table is data_query:
        warnings = await data_query.query_named_data(context, query, sink, all_versions=history)
    else:
        warnings = await object_query.query_objects(context, query, sink)
    result.typed_warnings = query.warnings + warnings
    return result


async def summarize_target(context: TargetContext, *, since: Duration | None, limit: int | None) -> Summary:
    """See `Store.summary`."""
    summary = await summarize_period(context, since=since, limit=limit)
    try:
        return replace(summary, named_data=await count_named_data(context))
    except StoreError as error:  # an auditor may have access to the control directory alone
        summary.typed_warnings.append(RunWarning(WarningCode.NAMED_DATA_NOT_COUNTED, error=error))
        return summary
