"""Whether a server lists in byte order and honours StartAfter, which a range scan requires."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from asyncret_backends.errors import StoreError
from asyncret_backends.pages import ListRequest
from asyncret_backends.s3.errors import S3ClientError
from asyncret_backends.scan import ListingQuirks, PagedStore
from asyncret_backends.tasks import map_concurrently

# "." sorts before "/" and "0" after it, which exposes servers that walk real directories. The last two names
# expose servers that compare encoded keys.
PROBE_NAMES = ("s-1.json", "s-1/a/m", "s-1/m", "s-10", "z z", "\u00e9")
PROBE_STARTS = ("s-1", "s-1.~", "s-1/b", "z~")  # as in a scan, no such keys exist
SHADOWING_NAMES = tuple(
    f"t-{index}" for index in range(10)
)  # enough for MinIO to omit "t/y" from a page of 2


class ServerProfile(NamedTuple):
    """The listing features that a server is trusted with. The defaults trust it with none."""

    uses_ranges: bool = False
    uses_version_ranges: bool = False
    quirks: ListingQuirks = ListingQuirks.SUSPECTED


def get_known_server_profile(headers: Mapping[str, str]) -> ServerProfile | None:
    """Return the profile of the server that sent `headers`, or None if it has to be probed."""
    server = headers.get("server", "").lower()
    if "seaweedfs" in server or "localstack" in server or "x-localstack" in headers:
        return ServerProfile()
    if server.startswith(("amazons3", "minio")):
        quirks = ListingQuirks.MINIO if server.startswith("minio") else ListingQuirks.NONE
        return ServerProfile(uses_ranges=True, uses_version_ranges=True, quirks=quirks)
    return None


def truncates_at_delete_markers(headers: Mapping[str, str]) -> bool:
    """Return whether delete markers can end this server's object listing early.

    SeaweedFS counts hidden keys towards a page, then marks it as the last. Its version listing is complete.
    """
    return "seaweedfs" in headers.get("server", "").lower()


async def probe_server_profile(store: PagedStore, scratch_prefix: str) -> ServerProfile:
    """Write keys under `scratch_prefix`, check how they are listed, and delete them."""
    prefix = f"{scratch_prefix}order-{secrets.token_hex(8)}/"  # other processes may be probing too
    keys = sorted(prefix + name for name in (*PROBE_NAMES, *SHADOWING_NAMES, "t/y"))

    async def lists_correctly(first_request: ListRequest) -> bool:
        listed: list[str] = []
        request = first_request
        for _ in range(len(keys) + 1):
            page = await store.fetch_object_page(request)
            listed += page.keys
            next_request = page.get_next_request(request)
            if next_request is None:
                return listed == [key for key in keys if key > first_request.after]
            request = next_request
        return False

    requests = [
        ListRequest(prefix, prefix + "t/x", limit=2),
        ListRequest(prefix, limit=len(keys) - 2),  # these two pages end at the keys that need encoding
        ListRequest(prefix, limit=len(keys) - 1),
        *(ListRequest(prefix, prefix + start, limit=len(keys) // 2) for start in PROBE_STARTS),
    ]
    try:
        await map_concurrently(lambda key: store.put(key, b"order"), keys)
        lists_shadowed_key, *order_results = await map_concurrently(lists_correctly, requests)
        quirks = ListingQuirks.NONE if lists_shadowed_key else ListingQuirks.MINIO
        return ServerProfile(uses_ranges=all(order_results), quirks=quirks)
    except S3ClientError:  # it does not support StartAfter, or such keys
        return ServerProfile()
    finally:
        with suppress(StoreError):
            await store.discard(keys)
