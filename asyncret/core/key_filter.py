"""A small filter of the keys in a plan, so that a search for one key skips the journals of other runs.

It has false positives and no false negatives. A path is a key or a directory, without a trailing slash.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from zlib import crc32

MAX_FILTER_PATHS = 1024
ROOT_PATHS = frozenset({""})  # covers every key


def find_covering_paths(object_ids: Iterable[str]) -> frozenset[str]:
    """Return at most `MAX_FILTER_PATHS` paths, such that each of `object_ids` is at or below one.

    While there are too many, the directories with the most paths replace their contents.
    """
    paths = list(set(map(_strip_parameters, object_ids)))
    while len(paths) > MAX_FILTER_PATHS and "" not in paths:
        parents = [path.rpartition("/")[0] for path in paths]
        counts = Counter(filter(None, parents))  # the root is the last resort
        if not counts:
            return ROOT_PATHS
        threshold = max(counts.values()) // 2
        pairs = zip(paths, parents, strict=True)
        paths = list({parent if counts[parent] > threshold else path for path, parent in pairs})
    return ROOT_PATHS if "" in paths else frozenset(paths)


def encode_key_filter(paths: Collection[str]) -> bytes:
    """Return the checksums of `paths`, and of the directories above them with a trailing slash."""
    directories = {f"{ancestor}/" for path in paths for ancestor in _iter_ancestors(path)}
    return b"".join(sorted(map(_hash_path, {*paths, *directories})))


def may_contain_key(key_filter: bytes, key: str) -> bool:
    """Whether an object at or below the path `key` may be among those of `key_filter`."""
    path = _strip_parameters(key)
    return any(_hash_path(name) in key_filter for name in (f"{path}/", path, *_iter_ancestors(path)))


def _strip_parameters(object_id: str) -> str:
    """Remove the `?versionId=` or `?uploadId=`. A key with its own "?" only gets more false positives."""
    return object_id.partition("?")[0]


def _iter_ancestors(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path


def _hash_path(path: str) -> bytes:
    return crc32(f"/{path}".encode(errors="surrogatepass")).to_bytes(4)
