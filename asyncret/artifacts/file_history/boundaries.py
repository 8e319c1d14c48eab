"""The public views of a boundary, which is one snapshot of all the tracked files in a scope."""

from collections.abc import Mapping
from dataclasses import dataclass

from asyncret.artifacts.transfer.download import FileReader, StoredFile
from asyncret.core.model import FileRef
from asyncret.layouts.scope_keys import build_object_key, parse_record_number
from asyncret.sources.scopes.reader import LoadedRecord
from asyncret.sources.scopes.records import BoundaryRecord
from asyncret_backends.store import ObjectStore


@dataclass(frozen=True)
class Commit:
    """The description of one boundary.

    Attributes:
        id: The id that was given to `History.commit`, or a generated one.
        sequence: Its position in the scope's commit order, from 1.
        files: The checksum and size of each file, by path.
    """

    id: str
    sequence: int
    files: Mapping[str, FileRef]


class RestoredBoundary(FileReader):
    """A boundary under a restore hold. `History.restore` yields it; read it inside that block.

    Attributes:
        id: The id of the boundary.
        sequence: Its position in the scope's commit order, from 1.
        key: The key of its record, relative to the target.
        names: The relative paths of its files, sorted.
        size: The total size of its files, in bytes.
    """

    def __init__(self, store: ObjectStore, scope_prefix: str, boundary: LoadedRecord[BoundaryRecord]) -> None:
        super().__init__(store, locate_files(scope_prefix, boundary.record.files))
        self.id = boundary.record.id
        self.sequence = parse_record_number(boundary.key)
        self.key = boundary.key


def locate_files(scope_prefix: str, refs: Mapping[str, FileRef]) -> dict[str, StoredFile]:
    """Add to each of `refs` the key of its object in the scope."""
    return {name: StoredFile(build_object_key(scope_prefix, ref.sha256), ref) for name, ref in refs.items()}
