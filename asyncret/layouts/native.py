"""The native layout: `<corpus>/<class>/...` objects, named by `<corpus>/manifests/<task>/*.json`."""

import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import iter_path_suffixes
from asyncret.core.model import DATA_CLASSES, JsonInteger
from asyncret_backends.errors import TooLarge
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import Blob

MANIFEST_FORMAT = 1
MAX_MANIFEST_BYTES = 256 << 20
MANIFESTS_SEGMENT = "manifests"
MANIFEST_KEY_PATTERN = re.compile(rf"[^/]+/{MANIFESTS_SEGMENT}/.+\.json", re.DOTALL | re.IGNORECASE)
SECOND_LEVEL_SEGMENTS = (*DATA_CLASSES, MANIFESTS_SEGMENT)
_CANONICAL_START = re.compile(rf"[^/.\s][^/]*/(?:{'|'.join(SECOND_LEVEL_SEGMENTS)})/")
_NON_CANONICAL_SUBSTRINGS = ("//", "/./", "/../", "\\")
_NON_CANONICAL_END = re.compile(r"\n(?<=[\s/]\n)")  # starts with a literal, which `re` finds 10 times faster


class Manifest(msgspec.Struct, omit_defaults=True):
    """A native checkpoint: its position in a task, and the keys of its objects relative to the root."""

    task_id: str
    written_sequence: JsonInteger = msgspec.field(name="sequence")
    complete: bool
    objects: list[str]
    metrics: Any = None

    @property
    def sequence(self) -> int:
        return int(self.written_sequence)


class _FormatHeader(msgspec.Struct):
    format: Any


def parse_corpus_and_class(key: str) -> tuple[str, str]:
    """Return the corpus and data class of a key relative to the root. The class is empty if it has none."""
    corpus, *segments = key.split("/", 2)
    if len(segments) < 2:
        return corpus, ""
    if segments[0] == MANIFESTS_SEGMENT:
        return corpus, "native_resume" if MANIFEST_KEY_PATTERN.fullmatch(key) else ""
    return corpus, segments[0]


def iter_manifest_roots(key: str) -> Iterator[str]:
    """Yield each prefix relative to which `key` is the key of a manifest, outermost first."""
    segments = key.split("/")
    for index in range(len(segments)):
        if MANIFEST_KEY_PATTERN.fullmatch("/".join(segments[index:])):
            yield "".join(segment + "/" for segment in segments[:index])


def iter_corpus_manifests(
    keys: Iterable[str], corpora: Collection[str], native_roots: Collection[str] = ()
) -> Iterator[tuple[str, str]]:
    """Yield each key that is a manifest of one of `corpora` or `native_roots`, with its root."""
    segment = f"/{MANIFESTS_SEGMENT}/"
    for key in keys:
        if segment in key:
            for root in iter_manifest_roots(key):
                if root in native_roots or key[len(root) :].partition("/")[0] in corpora:
                    yield key, root


async def read_manifest(store: ObjectStore, key: str) -> tuple[Manifest, Blob] | None:
    """Read and parse the manifest at `key`, as `parse_manifest` does. Return None if it does not exist."""
    try:
        blob = await store.get(key, limit=MAX_MANIFEST_BYTES)
    except TooLarge:
        raise _build_refusal(store.url + key, f"it is larger than {MAX_MANIFEST_BYTES >> 20} MiB") from None
    if blob is None:
        return None
    return parse_manifest(blob.body, store.url + key), blob


def parse_manifest(body: bytes, url: str) -> Manifest:
    """Parse the manifest at `url`. An invalid one could name any key, so it raises `RetentionRefused`."""
    try:
        text = body.decode("utf-8-sig")
        format_version = msgspec.json.decode(text, type=_FormatHeader).format
        if format_version == MANIFEST_FORMAT and format_version is not True:
            return msgspec.json.decode(text, type=Manifest)
        problem = f"its format, {format_version!r}, is unknown to this version of asyncret"
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text"
    except (msgspec.DecodeError, RecursionError) as error:
        problem = str(error)
    raise _build_refusal(url, problem)


def _build_refusal(url: str, problem: str) -> RetentionRefused:
    return RetentionRefused(
        RefusalReason.UNREADABLE_MANIFEST,
        f"cannot tell what the manifest {url} names: {problem}. Repair or remove it",
    )


def resolve_inexact_names(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the keys that each name may refer to, for the names that are not keys relative to the root."""
    if all(map(_CANONICAL_START.match, names)) and not _has_non_canonical_path("\n".join(names)):
        return {}
    candidate_keys = {
        name: list(iter_path_suffixes(posixpath.normpath(name.strip().replace("\\", "/"))))
        for name in names
        if not _CANONICAL_START.match(name) or _has_non_canonical_path(name)
    }
    return {name: keys for name, keys in candidate_keys.items() if keys}


def _has_non_canonical_path(lines: str) -> bool:
    if any(substring in lines for substring in _NON_CANONICAL_SUBSTRINGS):
        return True
    return _NON_CANONICAL_END.search(lines + "\n") is not None


def get_unicode_variants(names: Sequence[str]) -> list[str]:
    """Return the other normalization forms of `names`. macOS may have written the keys in one of them."""
    if "".join(names).isascii():
        return []
    variants = (unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD"))
    return sorted(set(variants).difference(names))
