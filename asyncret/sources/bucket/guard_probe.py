"""Tests whether a store enforces ETag conditions on deletes. Some servers accept them and ignore them."""

import secrets
from typing import NamedTuple

from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import PROBES_PREFIX
from asyncret_backends.errors import NotSupported, StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo, Removal

PROBE_TIMEOUT_SECONDS = 120


class ProbeResult(NamedTuple):
    enforces_condition: bool  # a wrong ETag prevents a delete, and the right one does not
    keeps_versions: bool


async def probe_conditional_delete(control_files: ObjectStore, key_suffix: str = "") -> ProbeResult:
    """Write a scratch object whose key ends in `key_suffix`, and delete it by the call that waves use."""
    key_prefix = PROBES_PREFIX + secrets.token_hex(8)
    key = key_prefix + key_suffix
    body = b"{}"
    put_result = await control_files.put(key, body)
    deadline = control_files.now() + PROBE_TIMEOUT_SECONDS

    async def survives_delete(etag: str) -> bool:
        entry = ObjectInfo(key, etag, len(body), 0)
        result = await control_files.remove([entry], conditional=True, deadline=deadline)
        removal = result.outcomes[key]
        # A store without conditions may reject them, which answers the question. Another failure does not.
        if removal is Removal.FAILED and not isinstance(result.errors[key], NotSupported):
            raise result.fatal_error or StoreError(
                f"cannot delete {control_files.url}{key}: {result.errors[key]}"
            )
        if removal is Removal.LATE:
            raise StoreError(f"the probe's delete of {control_files.url}{key} took too long; try again")
        # A delayed first try of the write may have recreated the object, so its presence would prove nothing.
        if put_result.in_flight and removal in (Removal.DELETED, Removal.ABSENT):
            return False
        return bool(await control_files.list_prefix(key_prefix))

    try:
        rejects_wrong_etag = await survives_delete(control_files.non_matching_etag)
        enforces_condition = rejects_wrong_etag and not await survives_delete(put_result.etag)
        return ProbeResult(enforces_condition, keeps_versions=put_result.version_id is not None)
    finally:
        async with shielded_cleanup():
            await control_files.discard([key])
