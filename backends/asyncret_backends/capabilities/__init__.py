"""The optional features of a store.

Each module defines one interface, and the adapter that applies it to keys relative to a prefix.
"""

from dataclasses import dataclass

from asyncret_backends.capabilities.copying import Copying, CopySource, PrefixedCopying
from asyncret_backends.capabilities.file_system import FileSystem, PrefixedFileSystem
from asyncret_backends.capabilities.lifecycle import Lifecycle
from asyncret_backends.capabilities.multipart_uploads import MultipartUploads, PrefixedMultipartUploads
from asyncret_backends.capabilities.object_locking import ObjectLocking, PrefixedObjectLocking
from asyncret_backends.capabilities.process_locking import PrefixedProcessLocking, ProcessLocking
from asyncret_backends.capabilities.range_listing import PrefixedRangeListing, RangeListing
from asyncret_backends.capabilities.server_probing import PrefixedServerProbing, ServerProbing
from asyncret_backends.capabilities.versioning import PrefixedVersioning, Versioning
from asyncret_backends.key_mapper import KeyMapper

__all__ = [
    "Capabilities",
    "CopySource",
    "Copying",
    "FileSystem",
    "Lifecycle",
    "MultipartUploads",
    "ObjectLocking",
    "ProcessLocking",
    "RangeListing",
    "ServerProbing",
    "Versioning",
]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a store can do beyond the core of `ObjectStore`.

    No field has a default. None tells the collector that there are no versions or locks to respect, so a
    backend or a wrapper has to state it, and cannot imply it by omission.
    """

    versioning: Versioning | None
    multipart_uploads: MultipartUploads | None
    object_locking: ObjectLocking | None
    lifecycle: Lifecycle | None
    range_listing: RangeListing | None
    process_locking: ProcessLocking | None
    file_system: FileSystem | None
    copying: Copying | None
    server_probing: ServerProbing | None

    def with_prefix(self, mapper: KeyMapper) -> "Capabilities":
        """Return the same capabilities, for keys that are relative to the prefix of `mapper`."""
        return Capabilities(
            versioning=PrefixedVersioning.wrap(self.versioning, mapper),
            multipart_uploads=PrefixedMultipartUploads.wrap(self.multipart_uploads, mapper),
            object_locking=PrefixedObjectLocking.wrap(self.object_locking, mapper),
            lifecycle=self.lifecycle,
            range_listing=PrefixedRangeListing.wrap(self.range_listing, mapper),
            process_locking=PrefixedProcessLocking.wrap(self.process_locking, mapper),
            file_system=PrefixedFileSystem.wrap(self.file_system, mapper),
            copying=PrefixedCopying.wrap(self.copying, mapper),
            server_probing=PrefixedServerProbing.wrap(self.server_probing, mapper),
        )
