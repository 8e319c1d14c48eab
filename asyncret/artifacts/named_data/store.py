"""`NamedData`, the public interface of named data. It validates arguments, and delegates."""

import builtins
import copy
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, Self

from asyncret.artifacts.limit_validation import reject_unknown_options
from asyncret.artifacts.named_data.committed import CommittedItems
from asyncret.artifacts.named_data.items import (
    Item,
    PutRequest,
    Removed,
    filter_items,
    select_unique,
    select_version,
)
from asyncret.artifacts.named_data.policies import EPHEMERAL, PolicyOptions
from asyncret.artifacts.named_data.repository import ItemRepository
from asyncret.artifacts.named_data.retention import ItemRetention
from asyncret.artifacts.named_data.schema import apply_schema
from asyncret.artifacts.named_data.tags import TagsArgument, parse_tags
from asyncret.artifacts.named_data.transaction import Transaction, find_transaction
from asyncret.artifacts.named_data.validation import (
    parse_host_registry,
    validate_if_sha256,
    validate_if_version,
    validate_lookup,
    validate_text,
    validate_texts,
)
from asyncret.artifacts.transfer.content import ContentSource, prepare_content
from asyncret.artifacts.trimmer import Trimmer
from asyncret.coordination.manifest_keys import validate_key_component
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.offload import run_cpu_bound
from asyncret.layouts.scope_keys import build_scopes_root, quote_name
from asyncret.operations.context import TargetContext
from asyncret.sources.scopes.job_registry import RunLookup, RunRegistry

logger = logging.getLogger("asyncret.data")


class NamedData:
    """Versioned, named items. Create one with `Store.data`, and open it with `async with`.

    A `name` argument may be any name that the item has had. If several owners use it, a method that is given
    no `owner` raises `AmbiguousName`. Every method raises `InvalidInput` for an invalid name, and
    `StoreError` if a request fails.

    Attributes:
        runs: The stored registry of jobs and workflows, on which the lifetimes "job" and "workflow" depend.
    """

    def __init__(
        self,
        context: TargetContext,
        *,
        lifetime: str | float | None = None,
        history: str | int | None = None,
        run_exists: RunLookup | None = None,
        registry: str | None = None,
        corpus: str = "swarm",
        **unknown: object,
    ) -> None:
        self._label = f"the data store at {context.target}"
        reject_unknown_options(
            self._label, unknown, ["lifetime", "history", "run_exists", "registry", "corpus"]
        )
        self._defaults = PolicyOptions.parse(self._label, lifetime, history)
        scopes_root = build_scopes_root(validate_key_component("corpus", corpus))
        self._trimmer = Trimmer(context, parse_host_registry(registry, run_exists))
        target = self._trimmer.target
        self.runs = RunRegistry(target.store, scopes_root)
        repository = ItemRepository(target, self._trimmer.reader, scopes_root)
        retention = ItemRetention(
            repository, self._trimmer, self.runs, defaults=self._defaults, registry_name=registry
        )
        self._committed = CommittedItems(repository, retention, self._defaults, target.bucket.now)
        self._bound_transaction: Transaction | None = None  # set in the copy that `transaction` yields

    async def __aenter__(self) -> Self:
        """Check that trims will be possible.

        Raises:
            RetentionRefused: The default `lifetime` or `history` deletes stored data, and there is no guard.
        """
        if self._defaults.limits_stored_history or self._defaults.lifetime not in (
            None,
            "infinite",
            EPHEMERAL,
        ):
            await self._trimmer.require_guard()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Discard the ephemeral items."""
        self._committed.discard_ephemeral_items()

    async def put(
        self,
        name: str,
        data: ContentSource,
        *,
        owner: str,
        tags: TagsArgument = (),
        content_type: str | None = None,
        lifetime: str | float | None = None,
        history: str | int | None = None,
        run_id: str | None = None,
        if_version: int | None = None,
        if_sha256: str | None = None,
        schema: Any = None,
        strict: bool = False,
    ) -> Item:
        """Add a version, then trim the item's history. A failed trim is logged, not raised.

        An omitted `lifetime` or `history` is unchanged for an existing item, and the default for a new one.

        Args:
            name: The item's name. The item is created if `owner` has none with this name.
            data: Bytes, or a `pathlib.Path` to read.
            owner: The item's owner. It is a label, not access control.
            tags: A list of names, or a mapping from names to values.
            content_type: By default "application/octet-stream", or "application/json" with a `schema`.
            lifetime: A duration after the latest version, or "infinite", "ephemeral", "job" or "workflow".
            history: How many versions to keep, how long to keep them (such as "7d"), or "unbounded".
            run_id: The job or workflow whose end expires the item.
            if_version: Add the version only if the item's latest has this number. 0 requires a new item.
            if_sha256: With `if_version`, the checksum that that version must have. The number alone also
                matches an item that was deleted and created again.
            schema: A pydantic model, or another type that pydantic validates, for the JSON in `data`.
            strict: Whether a mismatch with `schema` raises `SchemaViolation`, or only a `SchemaWarning`.

        Raises:
            InvalidInput: An argument is invalid, or `data` cannot be read.
            VersionConflict: The item is not at `if_version`, or does not have `if_sha256`.
            SchemaViolation: `strict` is set, and `data` does not match `schema`.
            SecretInContent: `data` has a value for a field that `schema` marks as secret.
            RetentionRefused: An ephemeral item would take a stored item's name, the content could not be
                pinned, or `history` is limited and the store has no guard.
        """
        view = self._get_view()
        quote_name(name)  # validates it
        if content_type is None:
            content_type = "application/octet-stream" if schema is None else "application/json"
        request = PutRequest(
            name=name,
            owner=validate_text("owner", owner),
            tags=parse_tags(tags),
            content_type=validate_text("content_type", content_type),
            options=PolicyOptions.parse(self._label, lifetime, history),
            run_id=run_id,
            if_version=validate_if_version(if_version),
            if_sha256=validate_if_sha256(if_sha256, if_version),
            content=await apply_schema(name, await prepare_content(data), schema, strict=strict),
        )
        return await view.put(request)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Self]:
        """Defer the puts of the block until it ends, and store none of them if it raises.

        It covers the block's own task, the tasks that the block starts, and any user of the object that it
        yields. Their reads see the deferred puts. A nested block passes its puts to the outer one.

        Raises:
            VersionConflict: When the block ends, an item is no longer at `if_version`. Nothing is stored.
            IncompleteTransaction: A write failed after another had succeeded.
        """
        transaction = Transaction(self._get_view(), self._committed)
        bound = copy.copy(self)
        bound._bound_transaction = transaction
        try:
            with transaction.activate():
                yield bound
            await transaction.commit()
        except BaseException:
            transaction.abort()
            raise

    async def get(self, name: str, version: int | None = None, *, owner: str | None = None) -> bytes:
        """Download a version under a hold, and verify it.

        Args:
            name: The item's name.
            version: The version number. By default, the latest.
            owner: The item's owner. It is required only if several owners use `name`.

        Raises:
            NotFound: There is no such item or version.
            RetentionRefused: The hold was not granted or was lost, or the content is `Corrupt`.
        """
        validate_lookup(name, owner)
        async with self._get_view().open_version(name, owner, version) as source:
            return source if isinstance(source, bytes) else await source.get(name)

    @asynccontextmanager
    async def stream(
        self, name: str, version: int | None = None, *, owner: str | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Hold a version for the block, and yield an iterator over its content, in parts.

        Args:
            name: The item's name.
            version: The version number. By default, the latest.
            owner: The item's owner. It is required only if several owners use `name`.

        Raises:
            NotFound: There is no such item or version.
            RetentionRefused: The hold was not granted or was lost, or the content is `Corrupt`.
        """
        validate_lookup(name, owner)
        async with self._get_view().open_version(name, owner, version) as source:
            yield _yield_once(source) if isinstance(source, bytes) else source.stream(name)

    async def info(self, name: str, version: int | None = None, *, owner: str | None = None) -> Item:
        """Describe a version without reading its content.

        Args:
            name: The item's name.
            version: The version number. By default, the latest.
            owner: The item's owner. It is required only if several owners use `name`.

        Raises:
            NotFound: There is no such item or version.
        """
        validate_lookup(name, owner)
        if version is None:
            return select_unique(name, owner, await self._get_view().find_items(name, owner))
        return select_version(await self.versions(name, owner=owner), version)

    async def versions(self, name: str, *, owner: str | None = None) -> builtins.list[Item]:
        """List the versions of an item, oldest first.

        Args:
            name: The item's name.
            owner: The item's owner. It is required only if several owners use `name`.

        Raises:
            NotFound: There is no such item.
        """
        validate_lookup(name, owner)
        return await self._get_view().list_versions(name, owner)

    async def list(self, *, owner: str | None = None) -> builtins.list[Item]:
        """List the latest version of each item, sorted by name and then by owner.

        Args:
            owner: If given, only this owner's items are listed.
        """
        return await self.search(owner=owner)

    async def search(
        self, name: str = "", *, tags: TagsArgument = (), owner: str | None = None
    ) -> builtins.list[Item]:
        """List the latest version of each matching item, sorted by name and then by owner.

        Args:
            name: A case-insensitive substring of the item's name, or a glob for the whole name.
            tags: Tags that the latest version must all have. A name alone matches any value.
            owner: If given, only this owner's items match.

        Raises:
            InvalidInput: `tags` is invalid.
        """
        required_tags = parse_tags(tags)
        items = await self._get_view().list_items()
        return await run_cpu_bound(lambda: filter_items(items, name, required_tags, owner), len(items))

    async def rename(self, old: str, new: str, *, owner: str | None = None) -> Item:
        """Rename an item without copying it, and return its latest version.

        Args:
            old: The item's name. It forwards to `new` for as long as the item exists.
            new: The new name.
            owner: The item's owner. It is required only if several owners use `old`.

        Raises:
            NotFound: There is no item `old`.
            RetentionRefused: `new` is, or forwards to, another item of the same owner.
        """
        self._reject_in_transaction("rename")
        quote_name(new)  # validates it
        owner = (await self.info(old, owner=owner)).owner
        await self._committed.rename_item(old, new, owner)
        return await self.info(new, owner=owner)

    async def delete(
        self, name: str, version: int | None = None, *, owner: str | None = None, dry_run: bool = False
    ) -> Removed:
        """Delete an item with all its names, or one of its versions.

        Args:
            name: The item's name.
            version: The number of a version other than the latest. By default, the whole item is deleted.
            owner: The item's owner. It is required only if several owners use `name`.
            dry_run: Whether only to count what would be deleted.

        Raises:
            NotFound: There is no such item or version.
            RetentionRefused: `version` is the latest, the item is held, being written or protected by a rule,
                deleting is switched off, or the store has no guard.
        """
        self._reject_in_transaction("delete")
        item = await self.info(name, version, owner=owner)
        if version is not None and item.is_latest:
            message = f"version {version} is the latest of {name!r}; add another first, or delete the item"
            raise RetentionRefused(RefusalReason.LATEST_VERSION, message)
        return await self._committed.delete_item(name, item.owner, version, dry_run=dry_run)

    async def collect(self, *, dry_run: bool = False) -> Removed:
        """Apply the lifetime and history of every stored item.

        Args:
            dry_run: Whether only to count what would be deleted.

        Raises:
            RetentionRefused: The store has no guard.
        """
        return await self._committed.trim_items(None, dry_run=dry_run)

    async def prune(self, owners: Iterable[str], *, dry_run: bool = False) -> Removed:
        """Delete the items of all other owners, whatever their lifetime.

        Args:
            owners: The owners whose items are kept.
            dry_run: Whether only to count what would be deleted.

        Raises:
            InvalidInput: `owners` is empty or a single string, or contains an invalid owner.
            RetentionRefused: The store has no guard.
        """
        self._reject_in_transaction("prune")
        kept_owners = validate_texts("owners", owners)
        if not kept_owners:
            raise InvalidInput("owners is empty, which would delete every item; name at least one owner")
        return await self._committed.trim_items(kept_owners, dry_run=dry_run)

    @asynccontextmanager
    async def collecting_afterwards(self) -> AsyncIterator[None]:
        """Call `collect` after the block, unless the block raises. An error of `collect` is only logged."""
        yield
        try:
            await self.collect()
        except Exception as error:
            logger.warning("collecting %s after a run failed: %s", self._label, error, exc_info=error)

    def _get_view(self) -> CommittedItems | Transaction:
        """Return the calling task's transaction, or the committed items if it has none."""
        return find_transaction(self._committed, self._bound_transaction) or self._committed

    def _reject_in_transaction(self, method_name: str) -> None:
        if self._get_view() is not self._committed:
            raise InvalidInput(f"{method_name} cannot be deferred; call it outside the transaction")


def join_transaction(bound: NamedData) -> AbstractContextManager[None]:
    """Make the calling thread a member of the transaction that yielded `bound`, for the block."""
    assert bound._bound_transaction
    return bound._bound_transaction.activate()


async def _yield_once(body: bytes) -> AsyncIterator[bytes]:
    yield body
