"""The gzip encoding of caches. Its checksum detects damage."""

import gzip
import zlib

COMPRESSION_LEVEL = 1
_GZIP_WINDOW_BITS = zlib.MAX_WBITS | 16


def compress_gzip(content: bytes) -> bytes:
    return gzip.compress(content, COMPRESSION_LEVEL, mtime=0)


def decompress_gzip(body: bytes, *, max_bytes: int | None = None) -> bytes | None:
    """Return the content of `body`, or None if it is damaged or has more than `max_bytes`."""
    decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
    try:
        content = decompressor.decompress(body, max_bytes or 0)
    except zlib.error:
        return None
    return content if decompressor.eof and not decompressor.unused_data else None
