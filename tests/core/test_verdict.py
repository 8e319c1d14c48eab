"""The text of a verdict, which users' queries and stored reports match."""

import pytest

from asyncret.core.details import DetailCode, NoncurrentKind
from asyncret.core.model import Reason, Verdict


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ""),
        ({"code": DetailCode.KEEP_LAST}, "keep_last"),
        ({"code": DetailCode.NAMED_BY_POINTER, "argument": "{0}/latest"}, "named by {0}/latest"),
        ({"noncurrent_kind": NoncurrentKind.UPLOAD}, "unfinished upload"),
        (
            {"code": DetailCode.LEGAL_HOLD, "noncurrent_kind": NoncurrentKind.VERSION},
            "old version: Object Lock legal hold",
        ),
    ],
)
def test_detail_is_rendered_as_a_plain_string(fields, expected):
    detail = Verdict(Reason.KEPT_BY_RULE, **fields).detail
    assert detail == expected
    assert type(detail) is str


def test_detail_codes_have_distinct_texts():
    assert len(DetailCode) == len(DetailCode.__members__)
