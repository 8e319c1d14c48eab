"""The names that `asyncret` exports lazily."""

import subprocess
import sys

import pytest

import asyncret


def test_every_exported_name_resolves():
    assert {"open", "Store", "StoreError", "FileJournal"} <= set(asyncret.__all__)
    names = [getattr(asyncret, name).__name__.removeprefix("asyncret.") for name in asyncret.__all__]
    assert names == asyncret.__all__


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="Planner"):
        _ = asyncret.Planner


def test_import_loads_no_submodule():
    script = "import sys, asyncret; print([name for name in sys.modules if name.startswith('asyncret')])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "['asyncret']"
