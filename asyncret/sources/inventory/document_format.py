"""The JSON format of an inventory document: parsing it, and removing objects from it."""

import json
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, astuple

from asyncret.core.model import Checkpoint, JsonInteger, Retention, StoredObject
from asyncret.sources.inventory.near_matches import check_hold_ids, check_reference_ids
from asyncret.sources.inventory.protocols import HoldSet

MIN_MISSPELLING_SIMILARITY = 0.8
Id = Annotated[str, msgspec.Meta(min_length=1)]
# The upper bound rejects milliseconds, with which an object would never expire.
EpochSeconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _Object(msgspec.Struct):
    """The leading fields of `StoredObject`, in its order."""

    object_id: Id
    corpus: str
    data_class: str
    created_at: EpochSeconds
    retention: Retention = "retain-until-expiry"
    size: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0


class _Checkpoint(msgspec.Struct):
    """The leading fields of `Checkpoint`, in its order."""

    checkpoint_id: Id
    task_id: Id
    sequence: JsonInteger
    complete: bool
    objects: list[str]
    metrics: dict[str, float] = {}

    def __post_init__(self) -> None:
        self.sequence = int(self.sequence)


class _Holds(msgspec.Struct, forbid_unknown_fields=True):
    restoring: frozenset[str] = frozenset()
    evidence: frozenset[str] = frozenset()
    active_tasks: frozenset[str] = frozenset()


class _Document(msgspec.Struct):
    objects: list[_Object]
    policies: list[Any] = []
    checkpoints: list[_Checkpoint] = []
    holds: _Holds = msgspec.field(default_factory=_Holds)


@dataclass(frozen=True, kw_only=True)
class ParsedDocument:
    """One version of an inventory document: its bytes, and their validated contents."""

    content: bytes
    raw_policies: list[Any]
    objects: dict[str, StoredObject]  # by id, in the order of the document
    checkpoints: list[Checkpoint]
    hold_set: HoldSet


def parse_document(content: bytes) -> ParsedDocument:
    """Validate a document. Raises `ValueError`, `RecursionError` or `msgspec.DecodeError`."""
    # Unlike msgspec, the standard parser exposes duplicate fields and reports the line of a syntax error.
    raw_document = json.loads(
        content.decode("utf-8-sig"), object_pairs_hook=_build_unique_dict, parse_constant=_reject_constant
    )
    document = msgspec.json.decode(content.removeprefix(BOM_UTF8), type=_Document)
    _check_field_names([raw_document], _Document)
    _check_field_names(raw_document["objects"], _Object)
    _check_unique([entry.object_id for entry in document.objects], "object_id")
    _check_unique([entry.checkpoint_id for entry in document.checkpoints], "checkpoint_id")
    objects = {entry.object_id: StoredObject(*astuple(entry)) for entry in document.objects}
    checkpoints = [Checkpoint(*astuple(entry)) for entry in document.checkpoints]
    hold_set = HoldSet(**asdict(document.holds))
    check_hold_ids(objects, checkpoints, hold_set)
    check_reference_ids(objects, checkpoints, hold_set)
    return ParsedDocument(
        content=content,
        raw_policies=document.policies,
        objects=objects,
        checkpoints=checkpoints,
        hold_set=hold_set,
    )


def remove_objects(document: ParsedDocument, object_ids: Collection[str]) -> ParsedDocument:
    """A copy of `document` without these objects. All other values are copied raw, and not encoded again."""
    fields = msgspec.json.decode(document.content.removeprefix(BOM_UTF8), type=dict[str, msgspec.Raw])
    raw_objects = msgspec.json.decode(fields["objects"], type=list[msgspec.Raw])
    kept_raw_objects = [
        raw_object
        for object_id, raw_object in zip(document.objects, raw_objects, strict=True)
        if object_id not in object_ids
    ]
    content = msgspec.json.format(msgspec.json.encode({**fields, "objects": kept_raw_objects}), indent=2)
    objects = {
        object_id: stored for object_id, stored in document.objects.items() if object_id not in object_ids
    }
    return replace(document, content=content + b"\n", objects=objects)


def _check_field_names(entries: Iterable[Mapping[str, Any]], schema: type[msgspec.Struct]) -> None:
    """Users may add fields of their own, but a misspelt field of `schema` would drop a protection."""
    known_names = set(schema.__struct_fields__)
    for names in {frozenset(entry) for entry in entries}:
        for name in sorted(names - known_names):
            matches = get_close_matches(
                name.strip().lower(), known_names - names, n=1, cutoff=MIN_MISSPELLING_SIMILARITY
            )
            if matches:
                raise ValueError(f"unknown field {name!r}; did you mean {matches[0]!r}?")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        _check_unique([name for name, _ in pairs], "field")
    return fields


def _check_unique(values: Sequence[str], description: str) -> None:
    counts = Counter(values)
    if len(counts) < len(values):
        [(value, count)] = counts.most_common(1)
        raise ValueError(f"the {description} {value!r} is given {count} times")


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
