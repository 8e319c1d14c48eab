"""Validating the arguments of `asyncret.open`, and connecting to the target and the journal."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from asyncret.collector.limits import DeleteLimits
from asyncret.config.archives import resolve_archives
from asyncret.config.loader import Settings, load_settings
from asyncret.config.location import (
    BucketLocation,
    get_directory_prefix,
    is_document,
    parse_location,
    parse_target,
)
from asyncret.config.policy_options import PolicyOptions
from asyncret.config.recipients import redact_recipients
from asyncret.config.request_options import parse_request_settings
from asyncret.config.subtarget import rebase_settings
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import relativize_keys
from asyncret.layouts.framework import Framework
from asyncret.operations.context import OpenArguments, RunOptions, Scheduler, TargetContext
from asyncret.operations.protection_sources import open_protection_sources
from asyncret_backends.errors import BadEndpoint
from asyncret_backends.local import LocalStore
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.registry import ConnectionOptions, open_bucket
from asyncret_backends.store import ObjectStore
from asyncret_journal.file import FileJournal
from asyncret_journal.log import Journal, NotAJournal
from asyncret_journal.objects import ObjectJournal

Location = BucketLocation | Path | ObjectStore


@asynccontextmanager
async def open_context(arguments: OpenArguments) -> AsyncIterator[TargetContext]:
    """Validate `arguments` and connect to the target. The connections are closed when the block ends."""
    settings = load_settings(
        arguments.config,
        arguments.layout,
        arguments.guard,
        arguments.policy,
        arguments.layouts,
        include_checkpoints=arguments.include_checkpoints,
    )
    settings = settings.with_protection(arguments.protect, arguments.protect_mlflow)
    connection = ConnectionOptions(
        session=arguments.session,
        endpoint_url=arguments.endpoint_url,
        concurrency=arguments.concurrency,
        request_settings=parse_request_settings(settings.raw_config, arguments.request_options),
    )
    limits = DeleteLimits.parse(arguments.max_delete, arguments.max_rate)
    settings = settings.with_options(
        max_delete=arguments.max_delete,
        max_rate=arguments.max_rate,
        concurrency=arguments.concurrency,
        **arguments.request_options,
    )
    target_argument = settings.target if arguments.target is None else arguments.target
    if target_argument is None:
        raise InvalidInput("no target: give s3://bucket/prefix, a directory or a .json document")
    location = target_argument if isinstance(target_argument, ObjectStore) else parse_target(target_argument)
    settings = resolve_archives(rebase_settings(settings, target_argument))

    journal_location = None
    if isinstance(arguments.journal, str | os.PathLike):
        journal_location = parse_location(arguments.journal)
    if journal_location == location:
        raise InvalidInput("the journal cannot be the target itself; give it a location of its own")

    scheduler = None
    if arguments.scheduler is not None:
        _check_scheduler_support(location, journal_location or arguments.journal, settings)
        worker_arguments = _build_worker_arguments(replace(arguments, target=target_argument), settings)
        scheduler = Scheduler(arguments.scheduler, worker_arguments)

    async with AsyncExitStack() as stack:
        store = await _connect(stack, location, connection)
        target = Target(store.store, store.prefix, _list_frameworks(settings))
        journal, journal_url = await _open_journal(stack, journal_location, arguments, connection)
        reserved_urls = [str(settings.path.resolve())] if settings.path else []
        if journal_location and journal_url:
            reserved_urls.append(journal_url)
        options = RunOptions(
            journal=journal,
            journal_url=journal_url,
            destructive=arguments.destructive,
            listener=arguments.listener,
            limits=limits,
            scheduler=scheduler,
            connection=connection,
            reserved_keys=[key for key in relativize_keys(target.store.url, reserved_urls) if key],
        )
        document_path = location if isinstance(location, Path) and is_document(location) else None
        context = TargetContext(target, settings, options, document_path)
        yield await stack.enter_async_context(open_protection_sources(context))


async def _connect(stack: AsyncExitStack, location: Location, options: ConnectionOptions) -> PrefixedStore:
    """Return the store at `location`, or for a document, at its directory."""
    if isinstance(location, PrefixedStore):
        return location
    if isinstance(location, ObjectStore):
        return PrefixedStore(location, "")
    if isinstance(location, Path):
        directory = location.parent if is_document(location) else location
        return PrefixedStore(LocalStore(), get_directory_prefix(directory))
    try:
        bucket = await stack.enter_async_context(open_bucket(location.scheme, location.bucket, options))
    except BadEndpoint as error:
        raise InvalidInput(str(error)) from None
    return PrefixedStore(bucket, location.prefix)


def _list_frameworks(settings: Settings) -> tuple[Framework, ...]:
    """List the frameworks that holds must recognize."""
    return tuple(dict.fromkeys([*settings.frameworks.values(), *settings.rules.frameworks]))


async def _open_journal(
    stack: AsyncExitStack,
    location: BucketLocation | Path | None,
    arguments: OpenArguments,
    connection: ConnectionOptions,
) -> tuple[Journal | None, str | None]:
    """Return the journal and the URL that run summaries record for it. Both are None by default."""
    if arguments.journal is None:
        return None, None
    if not isinstance(arguments.journal, str | os.PathLike):
        return arguments.journal, type(arguments.journal).__name__
    assert location
    if isinstance(location, Path) and not location.is_dir():  # noqa: ASYNC240 - one stat, when opening
        if not location.parent.is_dir():
            raise InvalidInput(f"the journal's directory, {location.parent}, does not exist")
        return await _open_file_journal(location), str(location)
    store = await _connect(stack, location, connection)
    return ObjectJournal(store), store.url.removesuffix("/")


async def _open_file_journal(path: Path) -> FileJournal:
    journal = FileJournal(path)
    try:
        await journal.runs()
    except NotAJournal:
        raise InvalidInput(f"{path} contains something other than a journal; name another file") from None
    return journal


def _check_scheduler_support(location: Location, journal: object, settings: Settings) -> None:
    """Refuse a configuration that Dask workers cannot execute."""
    if not isinstance(location, BucketLocation) or not isinstance(journal, BucketLocation | None):
        raise InvalidInput(
            "with --scheduler, the target and the journal must be in S3, where workers can reach them"
        )
    if any(policy.max_bytes for policy in settings.policies or ()):
        raise InvalidInput("max_bytes needs the sizes of all shards, so it cannot be used with --scheduler")
    if find_spec("distributed") is None:
        raise InvalidInput("--scheduler needs Dask: install asyncret[dask]")


def _build_worker_arguments(arguments: OpenArguments, settings: Settings) -> OpenArguments:
    """Select the arguments that a worker needs. It has its own credentials, and no configuration file."""
    return OpenArguments(
        target=arguments.target,
        config={
            name: value for name, value in redact_recipients(settings.raw_config).items() if name != "protect"
        },
        protect=settings.protection.list_locations,  # absolute, unlike those of `raw_config`
        protect_mlflow=arguments.protect_mlflow,
        layout=arguments.layout,
        layouts=arguments.layouts,
        include_checkpoints=arguments.include_checkpoints,
        guard=arguments.guard,
        policy=cast(PolicyOptions, redact_recipients(arguments.policy)),
        journal=arguments.journal,
        request_options=arguments.request_options,
        endpoint_url=arguments.endpoint_url,
        concurrency=arguments.concurrency,
    )
