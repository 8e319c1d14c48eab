import pytest

from asyncret.core.compression import compress_gzip, decompress_gzip

CONTENT = b"record\n" * 1000
BODY = compress_gzip(CONTENT)


def test_decompress_gzip_intact_body_returns_content():
    assert decompress_gzip(BODY) == CONTENT


@pytest.mark.parametrize(
    "body",
    [b"", CONTENT, BODY[:-1], BODY + b"x", BODY[:-8] + bytes(4) + BODY[-4:]],
    ids=["empty", "uncompressed", "truncated", "extended", "wrong-checksum"],
)
def test_decompress_gzip_damaged_body_returns_none(body):
    assert decompress_gzip(body) is None


def test_decompress_gzip_content_over_max_bytes_returns_none():
    assert decompress_gzip(BODY, max_bytes=len(CONTENT)) == CONTENT
    assert decompress_gzip(BODY, max_bytes=len(CONTENT) - 1) is None
