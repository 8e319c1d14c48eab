"""The `layouts` command."""

import tomllib

import pytest

from asyncret.layouts.compiler import compile_layout
from asyncret.layouts.declaration import LayoutSpec
from asyncret.layouts.registry import FRAMEWORKS
from tests.support import cli


def test_layouts_lists_each_layout_with_its_evidence():
    rows = {line.split()[0]: line for line in cli.run("layouts").stdout.splitlines()[2:]}
    summaries = cli.run_json("layouts")["layouts"]
    assert list(rows) == [summary["name"] for summary in summaries] == list(FRAMEWORKS)
    for summary in summaries:
        assert ("run with" if summary["evidence"] == "run" else "read from source") in rows[summary["name"]]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_layouts_with_a_name_prints_a_declaration_that_a_user_can_copy(name):
    (table,) = tomllib.loads(cli.run("layouts", name).stdout)["layouts"]
    copy = compile_layout(LayoutSpec.model_validate(table | {"name": "mine"}))
    assert copy.name_rules == FRAMEWORKS[name].name_rules


def test_layouts_with_an_unknown_name_suggests_the_nearest():
    assert "did you mean 'orbax'" in cli.run("layouts", "orbx", expect=2).stderr
