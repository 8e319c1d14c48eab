"""Golden run digests. A changed value here means that stored runs no longer resume."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import asyncret
from asyncret.layouts.registry import AUTO, FRAMEWORKS
from asyncret.operations.collector_factory import create_planner
from tests.formats.configurations import (
    CONFIGURATIONS,
    DECLARED_LAYOUT,
    PYTHON_FIELDS,
    build_declared_options,
    build_python_options,
    compute_digest,
)

pytestmark = pytest.mark.anyio

RELEASED_DIGESTS = json.loads((Path(__file__).parent / "released/digests.json").read_text())
CURRENT_DIGESTS = json.loads((Path(__file__).parent / "current_digests.json").read_text())


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtendedFramework(asyncret.Framework):
    new_field: bool = False


async def get_matching_names(options, digests):
    async with asyncret.open(asyncret.MemoryStore(), **options) as store:
        planner = await create_planner(store.context)
    return [name for name, digest in digests.items() if planner.digest.matches(digest)]


@pytest.mark.parametrize("name", CONFIGURATIONS)
async def test_digest_of_new_run_equals_golden_value(name):
    assert await compute_digest(CONFIGURATIONS[name]) == CURRENT_DIGESTS[name]


@pytest.mark.parametrize("name", CONFIGURATIONS)
async def test_stored_digest_matches_only_its_own_configuration(name):
    assert await get_matching_names(CONFIGURATIONS[name], RELEASED_DIGESTS) == [name]
    assert await get_matching_names(CONFIGURATIONS[name], CURRENT_DIGESTS) == [name]


@pytest.mark.parametrize("layout", [FRAMEWORKS["torch-dcp"], AUTO], ids=lambda layout: layout.name)
async def test_digest_after_change_to_built_in_declaration_still_matches(layout, monkeypatch):
    monkeypatch.setitem(vars(layout), "markers", "OTHER")
    monkeypatch.setitem(vars(layout), "is_complete", lambda members: None)
    for digests in RELEASED_DIGESTS, CURRENT_DIGESTS:
        assert await get_matching_names(CONFIGURATIONS[layout.name], digests) == [layout.name]


async def test_digest_after_new_version_of_built_in_layout_differs(monkeypatch):
    monkeypatch.setitem(vars(FRAMEWORKS["orbax"]), "version", "next")
    assert await compute_digest(CONFIGURATIONS["orbax"]) != CURRENT_DIGESTS["orbax"]


@pytest.mark.parametrize("digests", [RELEASED_DIGESTS, CURRENT_DIGESTS], ids=["released", "current"])
async def test_new_framework_field_changes_digest_only_when_set(digests):
    layout = ExtendedFramework(**PYTHON_FIELDS)
    assert await get_matching_names({"layout": layout, "keep_last": 1}, digests) == ["python"]
    changed_layout = replace(layout, new_field=True)
    assert await get_matching_names({"layout": changed_layout, "keep_last": 1}, digests) == []


@pytest.mark.parametrize(
    "options",
    [
        CONFIGURATIONS["torch-dcp"] | {"keep_last": 2},
        CONFIGURATIONS["auto"] | {"max_age": "6d"},
        build_python_options(markers="OK"),
        build_python_options(version="2"),
        build_declared_options(DECLARED_LAYOUT | {"pattern": "snap_{step}"}),
        *(
            build_declared_options(DECLARED_LAYOUT | {key: "other"})
            for key in ("marker", "unfinished", "optimizer", "pointer", "metrics")
        ),
    ],
)
async def test_changed_configuration_matches_no_stored_digest(options):
    assert await get_matching_names(options, RELEASED_DIGESTS) == []
    assert await get_matching_names(options, CURRENT_DIGESTS) == []
