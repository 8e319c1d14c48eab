"""Validation of policies."""

import math

import pytest

from asyncret import InvalidInput, Policies
from tests.support.fake_bucket import DAY, build_policy

NOT_POSITIVE_NUMBERS = [0, -1, True, False, "100", math.nan, math.inf, [], ""]


@pytest.mark.parametrize("value", [*NOT_POSITIVE_NUMBERS, "0d", "1.5d", "6months", "7D", "-1d", "٣d"])
def test_invalid_max_age_is_refused_with_field_name_and_keep_hint(value):
    with pytest.raises(InvalidInput, match=r'max_age_seconds\.preview.*"keep"'):
        Policies.parse([build_policy(ages={"preview": value})])


@pytest.mark.parametrize("value", [*NOT_POSITIVE_NUMBERS, 2.5])
@pytest.mark.parametrize("field", ["keep_last", "keep_daily", "keep_every", "max_checkpoints"])
def test_invalid_count_is_refused_with_field_name(field, value):
    with pytest.raises(InvalidInput, match=field):
        Policies.parse([build_policy(**{field: value})])


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([build_policy(keep_lats=3)], "'keep_lats'; did you mean 'keep_last'"),
        ([build_policy(ages={"previews": "1d"})], "did you mean 'preview'"),
        ([{**build_policy(), "max_age_seconds": {"preview": "1d"}}], "raw_evidence: is required"),
        ([{**build_policy(), "version": " "}], "version"),
        ([build_policy("swram")], "no rule declares the corpus 'swram'"),
        ([build_policy(), build_policy()], "already has a policy"),
        ({"swarm": build_policy()}, "valid list"),
    ],
)
def test_malformed_policy_list_is_refused(policies, message):
    with pytest.raises(InvalidInput, match=message):
        Policies.parse(policies)


def test_max_age_as_number_duration_or_keep_is_parsed():
    ages = {"preview": 1.5, "vector": "2mo", "raw_evidence": None, "operational_log": "keep"}
    parsed = Policies.parse([build_policy("lab", ages=ages)], corpora=["lab"])
    assert parsed.max_ages["lab"] == {
        "preview": 1.5,
        "vector": 60 * DAY,
        "raw_evidence": None,
        "operational_log": None,
        "native_resume": 7 * DAY,
    }
