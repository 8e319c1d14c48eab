"""An inventory that is one JSON file."""

import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import anyio
import msgspec
from anyio.to_thread import run_sync

from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.policy.model import Policies
from asyncret.sources.inventory.document_format import ParsedDocument, parse_document, remove_objects
from asyncret.sources.inventory.protocols import HoldSet
from asyncret_backends.local.locks import try_lock
from asyncret_backends.types import Removal

LOCK_POLL_INTERVAL_SECONDS = 0.02


class DocumentInventory:
    """The `Inventory` and `Holds` of an inventory document.

    Each method reads the file again, and raises `InvalidInput` if it is unreadable or invalid. A program
    that edits the document during a collection should hold `flock` on `<path>.lock`.

    Args:
        path: The JSON file.
    """

    removes_atomically = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self.name = str(self.path)
        self._cached_document: ParsedDocument | None = None
        self._locked_document: ParsedDocument | None = None  # set while `exclusive` holds the lock
        self._policies_in_use: object = None

    async def policies(self) -> Policies:
        """Return the document's own policies. If they change afterwards, `exclusive` refuses.

        Raises:
            InvalidInput: A policy is invalid.
        """
        self._policies_in_use = (await self._read()).raw_policies
        return Policies.parse(self._policies_in_use)

    async def objects(self) -> AsyncIterator[Sequence[StoredObject]]:
        """Yield every object, in one page."""
        yield list((await self._read()).objects.values())

    async def checkpoints(self) -> Sequence[Checkpoint]:
        """Return every checkpoint."""
        return (await self._read()).checkpoints

    async def lookup(self, object_ids: Collection[str]) -> Iterable[StoredObject]:
        """Return the objects that exist.

        Args:
            object_ids: The ids to look up.
        """
        objects = (await self._read()).objects
        return [objects[object_id] for object_id in object_ids if object_id in objects]

    async def current(self) -> HoldSet:
        """Return the document's holds."""
        return (await self._read()).hold_set

    async def token(self) -> object:
        """Return a value that changes whenever the document does."""
        return (await self._read()).content

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Hold `flock` on `<path>.lock`. Meanwhile, the other methods do not read the file again.

        Raises:
            RetentionRefused: The policies have changed since `policies` returned them.
        """
        with await run_sync(Path(f"{self.path}.lock").open, "ab") as lock_file:
            while not try_lock(lock_file.fileno()):  # noqa: ASYNC110 - a blocking flock cannot be cancelled
                await anyio.sleep(LOCK_POLL_INTERVAL_SECONDS)
            document = await self._read()
            if self._policies_in_use not in (None, document.raw_policies):
                message = f"the policies in {self.path} changed during the run; start a new one"
                raise RetentionRefused(RefusalReason.CONFIGURATION_CHANGED, message)
            self._locked_document = document
            try:
                yield
            finally:
                self._locked_document = None

    async def remove(self, objects: Sequence[StoredObject]) -> Mapping[str, Removal]:
        """Remove objects in one atomic rewrite, and return the outcome for each id.

        Args:
            objects: The objects to remove. One that differs from the document's entry is kept.

        Raises:
            RetentionRefused: The policies have changed since `policies` returned them.
        """
        document = self._locked_document
        if document is None:
            async with self.exclusive():
                return await self.remove(objects)
        outcomes = {stored.object_id: _get_outcome(stored, document) for stored in objects}
        removed_ids = {object_id for object_id, outcome in outcomes.items() if outcome is Removal.DELETED}
        rewritten = await run_sync(remove_objects, document, removed_ids)
        if not await run_sync(self._replace_if_unchanged, document.content, rewritten.content):
            return dict.fromkeys(outcomes, Removal.LATE)
        self._locked_document = self._cached_document = rewritten
        return outcomes

    async def _read(self) -> ParsedDocument:
        return self._locked_document or await run_sync(self._load)

    def _load(self) -> ParsedDocument:
        try:
            content = self.path.read_bytes()
            if self._cached_document is None or content != self._cached_document.content:
                self._cached_document = parse_document(content)
        except OSError as error:
            raise InvalidInput(f"cannot read {self.path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InvalidInput(f"{self.path} is not UTF-8 text; save it as UTF-8") from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            # msgspec reports the path of an invalid field only in its message.
            hint = "; write it as a number of epoch seconds" if ".created_at`" in str(error) else ""
            raise InvalidInput(f"{self.path} is not an inventory document: {error}{hint}") from None
        return self._cached_document

    def _replace_if_unchanged(self, expected_content: bytes, content: bytes) -> bool:
        """Replace the file atomically. False if a writer that took no lock has changed it."""
        with NamedTemporaryFile(dir=self.path.parent, prefix=".asyncret-", delete=False) as temporary_file:
            try:
                temporary_file.write(content)
                temporary_file.flush()
                shutil.copymode(self.path, temporary_file.name)
                os.fsync(temporary_file.fileno())
                if self.path.read_bytes() != expected_content:
                    return False
                os.replace(temporary_file.name, self.path)
            finally:
                Path(temporary_file.name).unlink(missing_ok=True)
        return True


def _get_outcome(planned: StoredObject, document: ParsedDocument) -> Removal:
    current = document.objects.get(planned.object_id)
    if current is None:
        return Removal.ABSENT
    return Removal.DELETED if current == planned else Removal.CHANGED
