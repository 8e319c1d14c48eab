import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncret.core.quantities import DAY, MAX_DURATION_SECONDS, SECONDS_PER_UNIT, parse_duration, parse_size


@pytest.mark.parametrize(("text", "expected"), [("90s", 90), ("2m", 120), ("1w", 7 * DAY), ("1y", 365 * DAY)])
def test_duration_with_unit_is_parsed_to_seconds(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(("text", "expected"), [("2TB", 2 * 10**12), ("1.5 GiB", 3 << 29), ("10b", 10)])
def test_size_with_unit_is_parsed_to_bytes(text, expected):
    assert parse_size(text) == expected


def test_size_with_three_decimals_is_refused():
    with pytest.raises(ValueError, match="not a size"):
        parse_size("1.500GB")


@given(
    st.integers(1, 999), st.sampled_from(sorted(SECONDS_PER_UNIT)), st.sampled_from(["", " ", "\t", "\r\n"])
)
def test_parse_duration_returns_number_times_unit(number, unit, whitespace):
    assert parse_duration(f"{whitespace}{number}{unit}{whitespace}") == number * SECONDS_PER_UNIT[unit]


@given(st.text("0159 .,-+e_smhdwoyM٣", max_size=8) | st.floats() | st.integers() | st.booleans() | st.none())
def test_parse_duration_of_any_value_is_positive_or_raises_value_error(value):
    try:
        assert 0 < parse_duration(value) <= MAX_DURATION_SECONDS
    except ValueError as error:
        assert "not a duration" in str(error)
