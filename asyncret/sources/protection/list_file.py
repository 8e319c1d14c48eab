"""A protection list: a text or CSV file, local or in a bucket, whose lines and cells name what to keep."""

import csv
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from anyio.to_thread import run_sync

from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret.sources.protection.list_text import (
    DELIMITERS,
    decode_list,
    iter_bare_lines,
    iter_leading_names,
    iter_text_batches,
)
from asyncret.sources.protection.locations import LocationResolver, is_absolute_location
from asyncret.sources.protection.source import ProtectionEntries, make_unreadable_error
from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import Blob

MAX_LIST_BYTES = 256 << 20
PARSED_BYTES_PER_WORK_ITEM = 100
# Unlike a header, a person's name, a date or a number: one word with a letter and a digit.
KEY_LIKE_PATTERN = re.compile(r"(?=\D*+\d)[\d_./-]*+[^\W\d][^\s#]*+")


class ListFile:
    """The `ProtectionSource` at `key` in `store`. It is parsed again only when its content changes."""

    def __init__(self, store: ObjectStore, key: str, resolver: LocationResolver) -> None:
        self._store = store
        self._key = key
        self._url = store.url + key
        self._resolver = resolver
        self._cached: tuple[Blob, ProtectionEntries] | None = None

    async def read_entries(self) -> ProtectionEntries:
        cached = self._cached
        try:
            if cached and await self._has_etag(cached[0].etag):
                return cached[1]
            blob = await self._store.get(await self._resolve_key(), limit=MAX_LIST_BYTES)
            if blob is None:
                raise ValueError("there is no such file. For a list in a bucket, give its s3:// URL")
            if cached and cached[0].body == blob.body:
                entries = cached[1]
            else:
                parse = partial(parse_list, blob.body, self._url, self._resolver)
                entries = await run_cpu_bound(parse, len(blob.body) // PARSED_BYTES_PER_WORK_ITEM)
        except (StoreError, ValueError, csv.Error) as error:
            raise make_unreadable_error(f"the protection list {self._url}", error) from None
        self._cached = blob, entries
        return entries

    async def _resolve_key(self) -> str:
        """A local store follows no symbolic link, and a link to the list may be replaced during a run."""
        return (await run_sync(os.path.realpath, self._url))[1:] if self._store.has_links else self._key

    async def _has_etag(self, etag: str) -> bool:
        """A local file is always read: that is cheap, and a listing would not follow a symbolic link."""
        if not self._store.has_links:
            with suppress(AccessDenied):
                entries = await self._store.list_prefix(self._key, limit=1)
                return any((entry.key, entry.etag) == (self._key, etag) for entry in entries)
        return False


def parse_list(body: bytes, url: str, resolver: LocationResolver) -> ProtectionEntries:
    """Return the entries of the list at `url`. Raises `ValueError` or `csv.Error` if it is not text."""
    text = decode_list(body)
    has_columns = any(delimiter in text for delimiter in DELIMITERS)
    keys: set[str] = set()
    expected_keys: set[str] = set()
    other_readings: dict[str, list[str]] = {}

    def select_key_like(texts: Iterable[str]) -> Iterable[str]:
        """In a table, a word without a "/" is more likely a name than a key."""
        texts = [text for text in texts if "/" in text] if has_columns else texts
        return filter(KEY_LIKE_PATTERN.fullmatch, resolver.select_inner_keys(texts))

    for texts in iter_cooperatively(iter_text_batches(text)):
        url_keys, plain_keys, other_texts = resolver.split_plain_texts(texts)
        keys.update(url_keys, plain_keys)
        expected_keys.update(url_keys, select_key_like(plain_keys))
        key_like_texts = set(select_key_like(other_texts))
        for other_text in other_texts:
            if readings := resolver.resolve_keys(other_text):
                keys.update(readings)
                if other_text in key_like_texts or is_absolute_location(other_text):
                    expected_keys.add(readings[0])
                    other_readings[readings[0]] = readings[1:]

    distinct_names = set()
    for name, is_distinct in iter_leading_names(text):
        keys.update(resolver.resolve_keys(name))
        if is_distinct:
            distinct_names.add(name)
    if resolver.has_enclosing_name(chain(iter_bare_lines(text), distinct_names)):
        keys.add("")

    def get_verdict(key: str) -> Verdict:
        return Verdict(
            Reason.EVIDENCE_HOLD, DetailCode.PROTECTION_LIST, f"{url} as {key or 'the whole target'}"
        )

    return ProtectionEntries(
        source_name=url,
        keys=ProtectedKeys(keys, get_verdict),
        expected_keys=expected_keys,
        other_readings=other_readings,
    )
