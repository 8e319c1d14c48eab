"""The keys of the manifests that the library writes: `<corpus>/manifests/<task id>/<12 digits>.json`."""

from asyncret.core.errors import InvalidInput
from asyncret.layouts.native import MANIFEST_KEY_PATTERN, MANIFESTS_SEGMENT, read_manifest
from asyncret.layouts.scope_keys import SCOPES_SEGMENT
from asyncret_backends.errors import ObjectOffline
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

MAX_COMPONENT_BYTES = 200
SEQUENCE_DIGITS = 12


def validate_key_component(subject: str, name: str) -> str:
    """Return `name` if it is usable as one component of a key. `subject` is "corpus" or "task"."""
    is_text = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= MAX_COMPONENT_BYTES
    if not is_text or name.startswith(".") or "/" in name or "\\" in name or name != name.strip():
        raise InvalidInput(
            f"{name!r} cannot name a {subject}: use one path component of at most {MAX_COMPONENT_BYTES} "
            "bytes that does not start with a dot"
        )
    if name == SCOPES_SEGMENT:
        raise InvalidInput(f"{name!r} is reserved, so it cannot name a {subject}")
    return name


def get_task_prefix(corpus: str, task_id: str) -> str:
    """Return the prefix of a task's manifests. Raises `InvalidInput` if `corpus` or `task_id` is invalid."""
    validate_key_component("corpus", corpus)
    validate_key_component("task", task_id)
    return f"{corpus}/{MANIFESTS_SEGMENT}/{task_id}/"


def get_manifest_key(task_prefix: str, sequence: int) -> str:
    return f"{task_prefix}{sequence:0{SEQUENCE_DIGITS}d}.json"


async def list_sequences(
    store: ObjectStore, task_prefix: str, *, offline_sequence: int | None = None
) -> dict[str, int]:
    """Map the key of each manifest under `task_prefix` to its sequence.

    Only a manifest that is named differently from `get_manifest_key` is read.

    An offline manifest whose name shows no sequence gets `offline_sequence`, or else raises `ObjectOffline`.
    """

    async def read_sequence(key: str) -> int:
        stem = key[len(task_prefix) : -len(".json")]
        if len(stem) == SEQUENCE_DIGITS and stem.isdecimal():
            return int(stem)
        try:
            result = await read_manifest(store, key)
        except ObjectOffline:
            if offline_sequence is None:
                raise
            return offline_sequence
        return result[0].sequence if result else 0

    keys = [
        entry.key
        for entry in await store.list_prefix(task_prefix)
        if MANIFEST_KEY_PATTERN.fullmatch(entry.key)
    ]
    return dict(zip(keys, await map_concurrently(read_sequence, keys), strict=True))
