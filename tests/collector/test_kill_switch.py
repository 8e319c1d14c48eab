"""The environment variable that disables deletion."""

import pytest

from asyncret import InvalidInput, destructive_enabled


@pytest.mark.parametrize(
    ("value", "enabled"),
    [
        *((word, False) for word in ("off", "OFF", "0", "False", "no")),
        *((word, True) for word in ("on", "1", "Yes")),
    ],
)
def test_kill_switch_value_applies_unless_overridden(monkeypatch, value, enabled):
    monkeypatch.setenv("SWARM_RETENTION_DESTRUCTIVE", value)
    assert destructive_enabled() is enabled
    assert destructive_enabled(not enabled) is not enabled


@pytest.mark.parametrize("value", ["", "of", "disabled"])
def test_kill_switch_with_unknown_value_is_refused(monkeypatch, value):
    monkeypatch.setenv("SWARM_RETENTION_DESTRUCTIVE", value)
    with pytest.raises(InvalidInput, match="SWARM_RETENTION_DESTRUCTIVE"):
        destructive_enabled()
