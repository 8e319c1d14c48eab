"""Collects the listings of other software's checkpoints in `cases/`."""

import pytest

from tests.layouts.helpers import CASES, add_case_objects, parse_case_options

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("name", CASES)
async def test_collect_deletes_exactly_expected_keys(fake_bucket, name):
    case = CASES[name]
    add_case_objects(fake_bucket, case)
    options = parse_case_options(case)
    expected = set(case["expected_deleted"])
    deleted = set((await fake_bucket.collect(**options)).deleted)
    assert deleted == expected
    assert (await fake_bucket.plan(**options)).totals.eligible == 0
