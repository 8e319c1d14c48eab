"""The fast parser agrees with botocore's, and rejects an incomplete response."""

from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote_plus
from xml.sax.saxutils import escape

import botocore.session
import pytest
from botocore.handlers import decode_list_object_v2
from botocore.parsers import create_parser
from hypothesis import given
from hypothesis import strategies as st

from asyncret_backends.s3 import parsing
from asyncret_backends.s3.xml import MalformedResponse
from asyncret_backends.types import ObjectInfo, VersioningStatus

NAME_FRAGMENTS = [
    "a",
    "/",
    " ",
    "+",
    "%",
    "%20",
    "%2B",
    "&",
    "&amp;",
    "<Key>",
    "</Contents>",
    '"',
    "'",
    "é",
    "😀",
    "\r",
    "\n",
]
NAMES = st.lists(st.sampled_from(NAME_FRAGMENTS), min_size=1, max_size=5).map("".join)
ROWS = st.tuples(
    NAMES,
    st.from_regex(r"[0-9a-f]{4}(-\d)?", fullmatch=True),
    st.integers(0, 1 << 45),
    st.integers(0, 1 << 41),
)
FIELDS = "<Key>a</Key><LastModified>2024-01-02T03:04:05Z</LastModified><ETag>e</ETag><Size>1</Size>"
PAGE = f"<ListBucketResult><IsTruncated>false</IsTruncated><Contents>{FIELDS}</Contents></ListBucketResult>"


@cache
def load_list_shape():
    model = botocore.session.get_session().get_service_model("s3")
    return model.operation_model("ListObjectsV2").output_shape


@given(
    st.lists(ROWS, max_size=5),
    st.lists(NAMES, max_size=2),
    st.none() | NAMES,
    st.booleans(),
    st.sampled_from(['"', "&quot;", "&#34;", "&#x22;", ""]),
    st.permutations(range(5)),
    st.sampled_from(["", "\n  "]),
)
def test_parse_object_page_agrees_with_botocore(
    rows, prefixes, token, is_url_encoded, quote, field_order, whitespace
):
    def escape_text(value):
        return escape(value, {"\r": "&#xD;", "'": "&apos;"})

    def encode_key(value):
        return quote_plus(value, safe="/") if is_url_encoded else escape_text(value)

    parts = [f"<Prefix>p</Prefix><IsTruncated>{str(bool(token)).lower()}</IsTruncated>"]
    for key, etag, size, milliseconds in rows:
        modified = datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")
        fields = [
            f"<Key>{encode_key(key)}</Key>",
            f"<ETag>{quote}{etag}{quote}</ETag>",
            f"<Size>{size}</Size>",
            f"<LastModified>{modified.replace('+00:00', 'Z')}</LastModified>",
            "<Owner><ID>1</ID></Owner><StorageClass>STANDARD</StorageClass>",
        ]
        parts += ["<Contents>", *(fields[index] for index in field_order), "</Contents>"]
    for prefix in prefixes:
        parts += ["<CommonPrefixes>", f"<Prefix>{encode_key(prefix)}</Prefix>", "</CommonPrefixes>"]
    parts += [f"<NextContinuationToken>{escape_text(token)}</NextContinuationToken>"] if token else []
    parts += ["<EncodingType>url</EncodingType>"] if is_url_encoded else []
    content = whitespace.join(parts)
    body = f'<?xml version="1.0"?>\n<ListBucketResult xmlns="x">{content}</ListBucketResult>\n'.encode()

    expected = create_parser("rest-xml").parse(
        {"body": body, "headers": {}, "status_code": 200}, load_list_shape()
    )
    decode_list_object_v2(expected, {"encoding_type_auto_set": True})
    page = parsing.parse_object_page(body)
    assert page.get_rows() == [
        ObjectInfo(row["Key"], row["ETag"].strip('"'), row["Size"], row["LastModified"].timestamp())
        for row in expected.get("Contents", [])
    ]
    assert page.prefixes == [row["Prefix"] for row in expected.get("CommonPrefixes", [])]
    assert page.token == ((expected["NextContinuationToken"],) if token else None)


def test_parse_object_page_truncated_at_any_byte_is_rejected():
    assert parsing.parse_object_page(PAGE.encode()).keys == ["a"]
    for length in range(len(PAGE)):
        with pytest.raises(MalformedResponse):
            parsing.parse_object_page(PAGE[:length].encode())


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        ("ListBucketResult", "html"),
        ("<IsTruncated>false</IsTruncated>", ""),
        ("false", "true"),
        ("false", "maybe"),
        ("<Key>a</Key>", ""),
        ("<Key>a</Key>", "<Key><![CDATA[a]]></Key>"),
        ("<Key>a</Key>", "<Key>a&b</Key>"),
        ("<Key>a</Key>", "<Key/>"),
        ("<ETag>e</ETag>", ""),
        ("<Size>1", "<Size>one"),
        ("05Z", "05"),
    ],
)
def test_parse_object_page_with_defect_is_rejected(valid, invalid):
    with pytest.raises(MalformedResponse):
        parsing.parse_object_page(PAGE.replace(valid, invalid).encode()).get_rows()


def test_parse_versioning_suspended_is_not_enabled():
    body = b"<VersioningConfiguration><Status>Suspended</Status></VersioningConfiguration>"
    assert parsing.parse_versioning(body) == VersioningStatus(enabled=False, suspended=True)


@given(st.lists(st.tuples(NAMES, st.booleans()), max_size=6), st.booleans(), st.data())
def test_parse_version_page_keeps_keys_and_order_and_rejects_truncation(rows, is_url_encoded, data):
    rows = sorted(rows, key=lambda row: row[0])
    expected = []
    parts = ["<IsTruncated>false</IsTruncated>", "<EncodingType>url</EncodingType>" * is_url_encoded]
    for index, (key, is_marker) in enumerate(rows):
        is_current = index == 0 or rows[index - 1][0] != key
        tag = "DeleteMarker" if is_marker else "Version"
        name = quote_plus(key) if is_url_encoded else escape(key)
        parts.append(
            f"<{tag}><Key>{name}</Key><VersionId>v{index}</VersionId><IsLatest>{is_current}</IsLatest>"
            f"<LastModified>2024-01-02T03:04:{50 - index}Z</LastModified>"
            f"<ETag>e</ETag><Size>1</Size></{tag}>"
        )
        expected.append((key, f"v{index}", is_marker, is_current))
    body = f"<ListVersionsResult>{''.join(parts)}</ListVersionsResult>".encode()
    assert [
        (version.key, version.version_id, version.is_marker, version.is_current)
        for version in parsing.parse_version_page(body).get_rows()
    ] == expected
    with pytest.raises(MalformedResponse):
        parsing.parse_version_page(body[: data.draw(st.integers(0, len(body) - 1))])


@pytest.mark.parametrize("irregular_index", [0, 1, 2])
@pytest.mark.parametrize(
    "irregular_fields",
    [
        FIELDS + "<ChecksumAlgorithm>CRC32</ChecksumAlgorithm>",
        FIELDS + "<Owner><ID>1</ID><DisplayName/></Owner>",
        FIELDS.replace(">e<", ">&quot;e&quot;<"),
    ],
)
def test_parse_object_page_with_rows_of_different_shapes_reads_every_row(irregular_fields, irregular_index):
    rows = [f"<Contents>{FIELDS}</Contents>"] * 3
    rows[irregular_index] = f"<Contents>{irregular_fields}<StorageClass>GLACIER</StorageClass></Contents>"
    body = PAGE.replace(f"<Contents>{FIELDS}</Contents>", "".join(rows))

    entries = parsing.parse_object_page(body.encode()).get_rows()

    assert entries == [ObjectInfo("a", "e", 1, 1704164645.0)] * 3
    assert [entry.storage_class == "GLACIER" for entry in entries] == [i == irregular_index for i in range(3)]
