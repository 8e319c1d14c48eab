"""Collections for the millions of keys that manifests reference, without a Python object for each key.

As strings, the keys take twice the memory, and growing or freeing a set of them stalls the event loop.
"""

from collections.abc import Iterable, Iterator, Sequence
from struct import Struct
from typing import Self

import msgspec

from asyncret_backends.types import ObjectInfo

KEYS_PER_HASH_BUCKET = 32
_pack_hash = Struct("n").pack
_HASH_AND_SIZE = Struct("nq")


class PackedKeys(msgspec.Struct, frozen=True, gc=False):
    """A list of keys in one MessagePack buffer. It suits iteration only, since every use decodes it all."""

    packed: bytes
    count: int

    @classmethod
    def pack(cls, keys: Sequence[str]) -> Self:
        return cls(msgspec.msgpack.encode(keys), len(keys))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        return iter(msgspec.msgpack.decode(self.packed, type=list[str]))

    def __contains__(self, key: object) -> bool:
        return key in list(self)


class KeyHashSet:
    """A set that stores only the hash of each key.

    It has no false negatives. With a million keys, one lookup in 10^13 is a false positive, so membership
    may only ever be a reason to keep an object.
    """

    def __init__(self, capacity: int) -> None:
        self._buckets = _create_buckets(capacity)

    def update(self, keys: Iterable[str]) -> None:
        buckets = self._buckets
        bucket_count = len(buckets)
        for key_hash in map(hash, keys):
            index = key_hash % bucket_count
            packed_hash = _pack_hash(key_hash)
            if buckets[index].find(packed_hash) < 0:  # `in` is slower
                buckets[index] += packed_hash

    def __contains__(self, key: object) -> bool:
        key_hash = hash(key)
        return self._buckets[key_hash % len(self._buckets)].find(_pack_hash(key_hash)) >= 0


class KeySizeMap:
    """The sizes of listed objects by the hash of their key, with the error rate of `KeyHashSet`."""

    def __init__(self, capacity: int) -> None:
        self._buckets = _create_buckets(capacity)

    def update(self, entries: Iterable[ObjectInfo]) -> None:
        buckets = self._buckets
        bucket_count = len(buckets)
        pack = _HASH_AND_SIZE.pack
        for entry in entries:
            key_hash = hash(entry.key)
            buckets[key_hash % bucket_count] += pack(key_hash, entry.size)

    def get(self, key: str) -> int | None:
        key_hash = hash(key)
        bucket = self._buckets[key_hash % len(self._buckets)]
        offset = bucket.find(_pack_hash(key_hash))
        if offset < 0 or offset % _HASH_AND_SIZE.size:
            return None
        size: int = _HASH_AND_SIZE.unpack_from(bucket, offset)[1]
        return size


def _create_buckets(capacity: int) -> list[bytes]:
    return [b""] * (capacity // KEYS_PER_HASH_BUCKET + 1)
