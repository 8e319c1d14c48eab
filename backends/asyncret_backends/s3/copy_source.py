"""Reading the source of a copy: its attributes, its tags and ranges of its content, under its ETag."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from asyncret_backends.errors import SourceChanged, StoreError
from asyncret_backends.s3 import parsing, xml
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.missing_keys import read_or_none
from asyncret_backends.types import ObjectInfo

# The user metadata that identifies a copy whose ETag differs from that of its source.
SOURCE_ETAG_HEADER = "x-amz-meta-asyncret-source-etag"
CHANGED_CODES = ("PreconditionFailed", "NoSuchKey")
_CONTENT_HEADERS = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
    "x-amz-website-redirect-location",
)


async def head_object(executor: RequestExecutor, key: str) -> Mapping[str, str] | None:
    """Return the headers of the object at `key`, or None if there is none."""
    request = Request("HeadObject", executor.url + key, {"Key": key})
    return await read_or_none(executor, request, _parse_object_headers)


def _parse_object_headers(response: Response) -> Mapping[str, str]:
    return {**response.headers, "etag": parsing.parse_put_result(response.headers).etag}


@dataclass(frozen=True)
class ListedObject:
    """One version of an object. Each read raises `SourceChanged` unless that is still the current one."""

    executor: RequestExecutor
    entry: ObjectInfo

    @property
    def url(self) -> str:
        return self.executor.url + self.entry.key

    @property
    def copy_parameters(self) -> dict[str, object]:
        """The parameters of CopyObject and UploadPartCopy that select it."""
        return {
            "CopySource": {"Bucket": self.executor.bucket, "Key": self.entry.key},
            "CopySourceIfMatch": f'"{self.entry.etag}"',
        }

    async def read_headers(self) -> Mapping[str, str]:
        headers = await head_object(self.executor, self.entry.key)
        if headers is None or headers["etag"] != self.entry.etag:
            raise SourceChanged(self.url)
        return headers

    async def read_metadata(self) -> dict[str, str]:
        """Return the headers that give a new object the same content type and user metadata."""
        return {
            name: value
            for name, value in (await self.read_headers()).items()
            if name in _CONTENT_HEADERS or (name.startswith("x-amz-meta-") and name != SOURCE_ETAG_HEADER)
        }

    async def read_tagging(self) -> dict[str, str]:
        """Return the header that gives a new object the same tags, if there are any."""
        request = Request("GetObjectTagging", self.url, {"Key": self.entry.key})
        with self._translate_changes():
            tags = await self.executor.execute_or_none(request, _parse_tags, ("NotImplemented",))
        return {"x-amz-tagging": urlencode(tags, quote_via=quote)} if tags else {}

    async def read_range(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        parameters = {"Key": self.entry.key, "Range": f"bytes={start}-{stop - 1}"}
        request = Request("GetObject", self.url, parameters, read_limit=stop - start)
        request.headers["If-Match"] = f'"{self.entry.etag}"'
        with self._translate_changes():
            response = await self.executor.execute(request, lambda response: response)
        if _parse_object_headers(response)["etag"] != self.entry.etag:
            raise SourceChanged(self.url)
        return response.body

    @contextmanager
    def _translate_changes(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if error.code in CHANGED_CODES:
                raise SourceChanged(self.url) from None
            raise


def _parse_tags(response: Response) -> list[tuple[str, str]]:
    text = xml.decode_document(response.body, "Tagging", "GetObjectTaggingResponse", "GetObjectTaggingResult")
    return [
        (xml.find_text(tag, "Key"), xml.find_text(tag, "Value")) for tag in xml.find_elements(text, "Tag")
    ]
