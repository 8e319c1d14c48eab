"""One trial: generate a scenario from a format and a seed, collect it, and ask the oracle.

It uses only asyncret's documented API, so it runs against any release.
"""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import asyncret
from tests.simulation.disturbance.disturbances import DISTURBANCES, Stage
from tests.simulation.disturbance.formats import FORMATS
from tests.simulation.disturbance.formats.base import METRIC
from tests.simulation.disturbance.model import DAY, HOUR, INIT_POLICY, MINUTE, Policy
from tests.simulation.disturbance.oracle import Violation, find_violations, get_required_saves, is_present
from tests.simulation.disturbance.scenario import Scenario

# Consecutive seeds cycle through these. A disturbance that does not apply to a format becomes "combined".
MODES = "clean", *DISTURBANCES, *["combined"] * 6, "rounds"
ROUND_COUNT = 20
IDLE_AFTER_SECONDS = 14 * DAY


@dataclass
class Result:
    mode: str
    disturbances: list[str]
    violations: list[Violation] = field(default_factory=list)
    deleted_count: int = 0


def draw_policy(random, output_format):
    floors = {
        "keep_last": random.randint(1, 3),
        "keep_daily": random.randint(1, 3),
        "keep_weekly": 2,
    }
    if output_format.has_step_in_name:
        floors["keep_every"] = random.choice([500, 100_000])
    if output_format.has_metric:
        floors["keep_best"] = {"metric": METRIC, "mode": "min", "count": 1}
    some_floors = dict(random.sample(sorted(floors.items()), random.randint(1, 2)))
    max_age = random.choice([7, 30]) * DAY
    return random.choice(
        [
            Policy(keep_last=floors["keep_last"]),
            Policy(**some_floors),
            Policy(max_age=max_age, keep_last=floors["keep_last"]),
            Policy(max_age=max_age, **some_floors),
            Policy(max_age=max_age),
            Policy(max_checkpoints=random.randint(1, 3)),
            Policy(max_age=max_age, max_checkpoints=4, **some_floors),
        ]
    )


def create_scenario(random, output_format):
    layouts = [output_format.layout, output_format.layout, "auto"]
    # `init` does not know a declared layout.
    layout = random.choice(layouts if output_format.declaration else [*layouts, None])
    policy = draw_policy(random, output_format) if layout else INIT_POLICY
    scenario = Scenario(output_format, random, policy, layout)
    scenario.add_run("" if output_format.has_manifest else "results/")
    return scenario


def draw_disturbances(random, output_format, mode):
    """The mode that applies to `output_format`, and its disturbances in the order of application."""
    names = [name for name, disturbance in DISTURBANCES.items() if disturbance.is_applicable(output_format)]
    if mode == "clean" or mode in names:
        return mode, [name for name in names if name == mode]
    if mode == "rounds":
        names = [name for name in names if DISTURBANCES[name].stage < Stage.RUN]
    chosen = random.sample(names, random.randint(1, 3) if mode == "rounds" else random.randint(2, 4))
    return mode if mode == "rounds" else "combined", [name for name in names if name in chosen]


def append_disturbed_saves(scenario, count, names):
    run = scenario.runs[0]
    saves = scenario.append_saves(run, count)
    disturbances = [DISTURBANCES[name] for name in names]
    for disturbance in disturbances:
        if disturbance.stage < Stage.RUN:
            disturbance.apply(scenario, run, saves)
    scenario.write_state_files(run)
    for disturbance in disturbances:
        if disturbance.stage == Stage.RUN:
            disturbance.apply(scenario, run, saves)


async def write_configuration(scenario, bucket, path):
    """Write what is needed to `path`, and return the keywords for `asyncret.open`."""
    if scenario.layout is None:
        async with asyncret.open(bucket) as store:
            await store.init(path)
        # Enable the rules that `init` only suggests, as its comment tells the user to.
        rule_line = r"(?m)^# (?=\[\[rules]]$|(match|layout|corpus) = )"
        path.write_text(re.sub(rule_line, "", path.read_text()))
        return {"config": path}
    options = {name: value for name, value in vars(scenario.policy).items() if value is not None}
    if scenario.ending == "idle_after":
        options["idle_after"] = IDLE_AFTER_SECONDS
    if not scenario.format.declaration:
        return {"layout": scenario.layout, **options}
    rule = f'[[rules]]\nmatch = "**"\nlayout = "{scenario.layout}"\ncorpus = "swarm"\n'
    path.write_text(scenario.format.declaration + rule)
    return {"config": path, **options}


async def collect_twice(scenario, bucket, options):
    """The keys that are left after each collection, and the report of the first."""
    async with asyncret.open(bucket, destructive=True, **options) as store:
        if scenario.ending == "finish":
            for task in await store.tasks():
                await store.finish_task(task.id)
        report = await store.collect(details=True)
        first_keys = set(bucket.keys())
        await store.collect()
    second_keys = set(bucket.keys())
    keys = scenario.get_objects().keys()
    return first_keys & keys, second_keys & keys, report


def format_listing(scenario, first_keys, report):
    policy = {name: value for name, value in vars(scenario.policy).items() if value is not None}
    lines = [f"layout={scenario.layout or 'from init'} ending={scenario.ending} {policy}"]
    details = {row.id.removesuffix("/"): row.detail for row in report.checkpoints}
    for run in scenario.runs:
        required = get_required_saves(scenario, run)
        for save in run.saves:
            facts = {
                "required": save in required,
                "broken": not save.is_resumable,
                "visibly incomplete": save.is_visibly_incomplete,
                "unverified": not save.is_verified,
                "resume target": save is run.resume_target,
            }
            keys = scenario.get_keys(run, save)
            reasons = sorted({str(report.decisions.get(key)) for key in keys})
            reasons += filter(None, map(details.get, (*keys, run.directory + save.name)))
            lines.append(
                f"{run.directory}{save.name}: {'kept' if first_keys >= keys.keys() else 'DELETED'} "
                f"{reasons} loss={save.loss} {[name for name, is_true in facts.items() if is_true]}"
            )
            lines += (
                f"    {key}  {len(file.body)} B  age {(scenario.now - file.modified) / HOUR:.3f} h"
                for key, file in keys.items()
            )
    lines += (f"    {key}  {file.body[:100]!r}" for key, file in scenario.get_unowned_objects().items())
    return "\n".join(lines) + "\n"


async def run_trial(format_name, seed, on_listing=None):
    """Stop at the first collection with a violation. `on_listing` is given each collection as text."""
    random, output_format = Random(f"{format_name} {seed}"), FORMATS[format_name]
    result = Result(*draw_disturbances(random, output_format, MODES[seed % len(MODES)]))
    scenario = create_scenario(random, output_format)
    bucket = asyncret.MemoryStore(lambda: scenario.now)
    has_rounds = result.mode == "rounds"
    probability = random.choice([0.3, 0.6, 1]) if has_rounds else 1
    written, options = {}, None
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(ROUND_COUNT if has_rounds else 1):
            names = [name for name in result.disturbances if random.random() < probability]
            append_disturbed_saves(
                scenario, random.randint(1, 4) if has_rounds else random.randint(9, 16), names
            )
            idle_times = [10 * MINUTE, 2 * HOUR, 3 * DAY] if has_rounds else [10 * MINUTE, 3 * DAY, 45 * DAY]
            scenario.advance_clock(0.5 + random.choice([45 * DAY] if scenario.ending else idle_times))
            for key, file in scenario.get_objects().items():
                if written.get(key) != file:
                    bucket.add(key, file.body, age=scenario.now - file.modified)
                    written[key] = file
            options = options or await write_configuration(scenario, bucket, Path(directory, "asyncret.toml"))
            first_keys, second_keys, report = await collect_twice(scenario, bucket, options)
            result.deleted_count += len(scenario.get_objects()) - len(first_keys)
            result.violations = list(
                find_violations(scenario, first_keys, second_keys, bool(result.disturbances))
            )
            if on_listing:
                on_listing(format_listing(scenario, first_keys, report))
            if result.violations:
                break
            for run in scenario.runs:
                run.saves = [save for save in run.saves if is_present(scenario, run, save, second_keys)]
    return result
