"""A few seeds of the disturbance soak, and checks on the generator and the oracle."""

import subprocess
import sys
import zlib
from random import Random

import pytest

from asyncret.layouts.layout import NATIVE
from asyncret.layouts.registry import FRAMEWORKS
from tests.simulation.disturbance.disturbances import DISTURBANCES
from tests.simulation.disturbance.formats import FORMATS
from tests.simulation.disturbance.model import DAY, Policy
from tests.simulation.disturbance.oracle import find_violations
from tests.simulation.disturbance.scenario import Scenario
from tests.simulation.disturbance.trial import MODES, append_disturbed_saves, run_trial

pytestmark = pytest.mark.anyio

SEEDS_PER_FORMAT = 12


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.integration
async def test_collection_of_disturbed_listings_keeps_every_property(format_name):
    deleted_count = 0
    # Each format starts at another mode, so that together they cover every disturbance.
    first_seed = zlib.crc32(format_name.encode()) % len(MODES)
    for seed in range(first_seed, first_seed + SEEDS_PER_FORMAT):
        result = await run_trial(format_name, seed)
        options = f"--format {format_name} --first {seed} --count 1 --listing"
        replay = f"python -m tests.simulation.disturbance.soak {options}"
        assert not result.violations, f"{result.disturbances}; replay with: {replay}"
        deleted_count += result.deleted_count
    assert deleted_count > 0


def test_formats_cover_every_built_in_layout():
    assert {output_format.layout for output_format in FORMATS.values()} >= {*FRAMEWORKS, NATIVE.name}


def create_dcp_scenario():
    """Steps 100 to 1200, under `keep_last=2`."""
    scenario = Scenario(FORMATS["torch-dcp"], Random(0), Policy(keep_last=2), "torch-dcp")
    scenario.add_run("run/")
    append_disturbed_saves(scenario, 12, [])
    scenario.advance_clock(DAY)
    return scenario


@pytest.mark.parametrize(
    ("first_prefixes", "second_prefixes", "expected_properties"),
    [
        (("step-1100/", "step-1200/"), ("",), set()),
        (("step-1200/",), ("",), {"no_loss"}),
        ((), ("",), {"no_loss", "resumable"}),
        (("step-1100/", "step-1200/__0"), ("",), {"no_loss", "no_partial"}),
        (("step-1000/", "step-1100/", "step-1200/"), ("",), {"bounded"}),
        (("step-1100/", "step-1200/"), ("step-1200/",), {"idempotent"}),
    ],
)
def test_oracle_given_wrong_keys_names_the_property(first_prefixes, second_prefixes, expected_properties):
    scenario = create_dcp_scenario()
    first_keys = {
        key for key in scenario.get_objects() if key.removeprefix("run/").startswith(first_prefixes)
    }
    second_keys = {key for key in first_keys if key.removeprefix("run/").startswith(second_prefixes)}
    violations = find_violations(scenario, first_keys, second_keys, is_disturbed=False)
    assert {violation.property for violation in violations} == expected_properties


@pytest.mark.parametrize("name", [name for name in DISTURBANCES if name != "end_tasks"])
def test_disturbance_changes_the_listing(name):
    def build_objects(names):
        scenario = Scenario(FORMATS["declared"], Random(0), Policy(keep_last=2), "declared")
        scenario.add_run("run/")
        append_disturbed_saves(scenario, 12, names)
        return scenario.get_objects()

    assert build_objects([name]) != build_objects([]) == build_objects([])


def test_oracle_and_generator_import_nothing_of_asyncret(request):
    modules = ", ".join(f"{__package__}.{name}" for name in ("oracle", "scenario", "disturbances"))
    program = f"import sys, {modules}; sys.exit(any(name.startswith('asyncret') for name in sys.modules))"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=request.config.rootpath)
