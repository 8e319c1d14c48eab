"""Opens the protection lists and model registries that the settings name."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from asyncret.config.location import BucketLocation, parse_location
from asyncret.config.protection import ProtectionSettings
from asyncret.config.subtarget import find_relative_prefix
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import relativize_keys
from asyncret.operations.context import TargetContext
from asyncret.sources.protection.list_file import ListFile
from asyncret.sources.protection.locations import LocationResolver
from asyncret.sources.protection.source import ProtectionSource
from asyncret_backends.errors import BadEndpoint
from asyncret_backends.local import LocalStore
from asyncret_backends.registry import open_bucket
from asyncret_backends.store import ObjectStore


@asynccontextmanager
async def open_protection_sources(context: TargetContext) -> AsyncIterator[TargetContext]:
    """Yield `context` with the sources of its settings, and with their files reserved. Nothing is read."""
    settings = context.settings
    protection = settings.protection
    if not protection:
        yield replace(context, options=replace(context.options, protection_sources=()))
        return
    if context.document_path:
        raise InvalidInput(
            f"{context.document_path} has its own holds, so leave out protect and protect_mlflow"
        )

    target = context.bucket_target
    subdirectory = find_relative_prefix(settings.target, target.store) if settings.target else None
    resolver = LocationResolver(target, subdirectory or "")
    async with AsyncExitStack() as stack:
        sources: list[ProtectionSource] = []
        for location in protection.list_locations:
            store = await _open_list_store(stack, location, context)
            sources.append(ListFile(store, location.removeprefix(store.url), resolver))
        for url in protection.registry_urls:
            # Imported here because aiohttp is slow to import, and a local target does not need it.
            from asyncret.sources.protection.mlflow_registry import MlflowRegistry

            sources.append(MlflowRegistry(url, resolver, target.prefix))
        list_keys = filter(None, relativize_keys(target.store.url, _iter_list_urls(protection)))
        reserved_keys = [*context.options.reserved_keys, *list_keys]
        options = replace(context.options, protection_sources=sources, reserved_keys=reserved_keys)
        yield replace(context, options=options)


async def _open_list_store(stack: AsyncExitStack, location: str, context: TargetContext) -> ObjectStore:
    """Return the whole store that contains the list at `location`."""
    bucket = context.bucket_target.bucket
    if location.startswith(bucket.url):
        return bucket
    if location.startswith("/"):
        return LocalStore()
    try:
        parsed = parse_location(location)
        assert isinstance(parsed, BucketLocation)
        connection = context.options.connection
        return await stack.enter_async_context(open_bucket(parsed.scheme, parsed.bucket, connection))
    except (InvalidInput, BadEndpoint) as error:
        raise InvalidInput(f"protect: {error}") from None


def _iter_list_urls(protection: ProtectionSettings) -> Iterator[str]:
    """Yield the URL of each list. If it is a symbolic link, both the link and its target are needed."""
    for location in protection.list_locations:
        if location.startswith("/"):
            directory, name = os.path.split(location)
            yield os.path.join(os.path.realpath(directory), name)
            yield os.path.realpath(location)
        else:
            yield location
