"""What crashes, sync tools and users do to a listing. Each function also updates the ground truth.

A disturbance is called with the scenario, a run, and the saves that were just appended to it.
"""

import copy
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from tests.simulation.disturbance.formats.base import Format
from tests.simulation.disturbance.model import DAY, HOUR, MINUTE, SETTLE_SECONDS, File, Role, Run, Save


class Stage(IntEnum):
    """The order in which disturbances apply. State files are written between UPLOAD and RUN."""

    TRAINING = 1
    DAMAGE = 2
    UPLOAD = 3
    RUN = 4


class Disturbance(NamedTuple):
    apply: Callable
    stage: Stage
    is_applicable: Callable[[Format], bool]


DISTURBANCES: dict[str, Disturbance] = {}  # in the order of application


def register_disturbance(stage, is_applicable=lambda _: True):
    def register_function(function):
        DISTURBANCES[function.__name__] = Disturbance(function, stage, is_applicable)
        return function

    return register_function


def build_sample(output_format):
    return output_format.build_files(Save(step=1, rank_count=2, loss=1.0), "").values()


def has_marker(output_format):
    return any(file.role is Role.MARKER for file in build_sample(output_format))


def has_shards(output_format):
    return any(file.rank is not None for file in build_sample(output_format))


def has_optimizer_files(output_format):
    return any(file.role is Role.OPTIMIZER for file in build_sample(output_format))


def has_no_manifest(output_format):
    return not output_format.has_manifest


def select_saves(scenario, saves):
    """All of `saves`, the last few, or a random subset."""
    count = scenario.random.randint(1, len(saves))
    return scenario.random.choice([saves, saves[-count:], scenario.random.sample(saves, count)])


def break_last_saves(scenario, run, saves, is_visible):
    """Mark the last resumable `saves` as broken and return them. The run's first stays resumable."""
    first = next((save for save in run.saves if save.is_resumable), None)
    broken = [save for save in saves if save.is_resumable and save is not first]
    broken = broken[-scenario.random.randint(1, 5) :]
    for save in broken:
        save.is_resumable, save.is_visibly_incomplete = False, is_visible
    return broken


def remove_markers(scenario, save):
    save.remove_files(save.get_files(Role.MARKER))
    save.is_verified = False
    if scenario.format.layout in ("huggingface", "native", "nemo-rl"):  # the marker also holds the metrics
        save.loss = save.best = None


def set_upload_times(files, start_time, interval):
    for index, file in enumerate(files):
        file.modified = start_time + index * interval


def mark_late_payload(save):
    """A save whose files arrived more than `settle` after its marker is not verified."""
    marker_times = [file.modified for file in save.get_files(Role.MARKER).values()]
    if marker_times and save.get_last_write() - min(marker_times) > SETTLE_SECONDS:
        save.is_verified = False


@register_disturbance(Stage.TRAINING, has_shards)
def reshard_saves(scenario, run, saves):
    run.rank_count = 2 if run.rank_count == 4 else 4
    for save in saves[scenario.random.randrange(len(saves)) :]:
        save.rank_count = run.rank_count
        scenario.write_files(run, save, min(file.modified for file in save.files.values()))


@register_disturbance(Stage.DAMAGE)
def kill_last_saves(scenario, run, saves):
    """The trainer dies before the last byte of the payload. Only a marker's absence shows that."""
    for save in break_last_saves(scenario, run, saves, is_visible=has_marker(scenario.format)):
        suffixes = list(save.files)
        last_index = max(index for index, file in enumerate(save.files.values()) if file.is_payload)
        if last_index:
            save.remove_files(suffixes[scenario.random.randint(1, last_index) :])
        else:
            save.files[suffixes[0]].body = b"x" * 100
        remove_markers(scenario, save)
        save.is_acknowledged = False
        scenario.format.interrupt_save(save)


@register_disturbance(Stage.DAMAGE)
def empty_last_saves(scenario, run, saves):
    for save in break_last_saves(scenario, run, saves, is_visible=True):
        for file in save.get_files(Role.WEIGHTS, Role.OPTIMIZER, Role.AUXILIARY).values():
            file.body = b""


@register_disturbance(Stage.DAMAGE)
def truncate_last_saves(scenario, run, saves):
    fraction = scenario.random.choice([0.01, 0.3, 0.6, 0.7])
    for save in break_last_saves(scenario, run, saves, is_visible=False):
        for file in save.get_files(Role.WEIGHTS, Role.OPTIMIZER).values():
            file.body = file.body[: int(len(file.body) * fraction)]


@register_disturbance(Stage.DAMAGE, has_shards)
def drop_last_shards(scenario, run, saves):
    """The last saves lack the upper half of their ranks, or rank 1 of 4, which leaves a gap."""
    has_gap = scenario.random.random() < 0.5 and all(save.rank_count == 4 for save in saves)
    for save in break_last_saves(scenario, run, saves, has_gap or scenario.format.records_shard_count):
        ranks = [1] if has_gap else range(save.rank_count // 2, save.rank_count)
        save.remove_files(suffix for suffix, file in save.files.items() if file.rank in ranks)


@register_disturbance(Stage.DAMAGE, has_optimizer_files)
def drop_last_optimizers(scenario, run, saves):
    for save in break_last_saves(scenario, run, saves, is_visible=scenario.format.has_manifest):
        save.remove_files(save.get_files(Role.OPTIMIZER))


@register_disturbance(
    Stage.UPLOAD, lambda output_format: has_marker(output_format) and has_no_manifest(output_format)
)
def drop_markers(scenario, run, saves):
    for save in select_saves(scenario, saves):
        remove_markers(scenario, save)
    if scenario.format.is_identified_by_marker and not any(save.is_verified for save in run.saves):
        run.is_recognised = False


@register_disturbance(Stage.UPLOAD, lambda output_format: output_format.unfinished_suffix is not None)
def leave_unfinished_files(scenario, run, saves):
    """A sync tool copied the file that exists during a save, and did not propagate its deletion."""
    for save in select_saves(scenario, saves):
        if save.is_verified:
            start_time = min(file.modified for file in save.files.values())
            save.files[scenario.format.unfinished_suffix] = File(Role.STATE, b"", modified=start_time)
            save.is_verified = False


@register_disturbance(Stage.UPLOAD, has_marker)
def delay_markers(scenario, run, saves):
    for save in select_saves(scenario, saves):
        for file in save.get_files(Role.MARKER).values():
            file.modified += scenario.random.choice([10 * MINUTE, 80 * MINUTE, 2 * DAY])


@register_disturbance(Stage.UPLOAD)
def stretch_uploads(scenario, run, saves):
    """Each save's files arrive in key order or in random order, over as much as several hours."""
    interval = scenario.random.choice([1, 20 * MINUTE, 80 * MINUTE])
    is_shuffled = scenario.random.random() < 0.5
    for save in select_saves(scenario, saves):
        files = [save.files[suffix] for suffix in sorted(save.files)]
        if is_shuffled:
            scenario.random.shuffle(files)
        set_upload_times(files, min(file.modified for file in files), interval)
        mark_late_payload(save)


@register_disturbance(Stage.RUN, lambda output_format: output_format.has_pointer)
def delay_pointer(scenario, run, saves):
    scenario.write_state_files(run, lag=scenario.random.randint(1, 5))


@register_disturbance(
    Stage.RUN, lambda output_format: output_format.is_directory and has_shards(output_format)
)
def nest_shards(scenario, run, saves):
    """Each rank's shards are in a numbered directory, or each save has numbered parts with markers."""
    # `700/iter_0` is indistinguishable from step 0 of job 700.
    last_template = "/part{}" if scenario.format.has_bare_steps else "/iter_{}"
    template = scenario.random.choice(["/{}", "/rank_{}", "/{:010}", "/stage-{}", last_template])
    has_parts = scenario.random.random() < 0.5
    for save in saves:
        files = {}
        for suffix, file in save.files.items():
            if has_parts and suffix.startswith("/"):
                files |= {template.format(part) + suffix: copy.copy(file) for part in range(3)}
            else:
                files[suffix if file.rank is None else template.format(file.rank) + suffix] = file
        save.files = files
        if has_parts:  # no layout looks for state files there
            save.loss = save.best = None
    run.is_recognised = False


@register_disturbance(Stage.RUN)
def reupload_run(scenario, run, saves):
    """The whole run arrives at once, in key order or in random order."""
    objects = scenario.get_objects()
    files = [objects[key] for key in sorted(objects) if key.startswith(run.directory)]
    if scenario.random.random() < 0.5:
        scenario.random.shuffle(files)
    scenario.advance_clock(HOUR)
    set_upload_times(files, scenario.now, scenario.random.choice([1, 3 * MINUTE]))
    for save in run.saves:
        mark_late_payload(save)
        for file in save.get_files(
            Role.ADDITION
        ).values():  # only its time distinguished it from the save's own
            file.role = Role.AUXILIARY


@register_disturbance(Stage.RUN, lambda output_format: output_format.is_directory)
def add_user_files(scenario, run, saves):
    """A user exports a model into a checkpoint's directory, a week after the save."""
    save = scenario.random.choice([save for save in saves if save.is_resumable])
    suffix = scenario.random.choice(["/merged/model.safetensors", "/model-q4.gguf", "/eval/results.json"])
    body = b"x" * (50 if suffix.endswith(".json") else 4000)
    save.files[suffix] = File(Role.ADDITION, body, modified=save.get_last_write() + 7 * DAY)


@register_disturbance(Stage.RUN, has_no_manifest)
def rename_run(scenario, run, saves):
    """The run's state files keep its old path, which a new run with the same steps then uses."""
    old_directory = run.directory
    run.directory = scenario.random.choice(["results_v1/", "archive/2026/", "old/results/"])
    if scenario.random.random() < 0.8:
        new_run = scenario.add_run(old_directory)
        scenario.append_saves(new_run, len(run.saves))
        scenario.write_state_files(new_run)


@register_disturbance(Stage.RUN)
def copy_run(scenario, run, saves):
    """`cp -r`, which writes in key order, or a copy that preserves modification times."""
    duplicate = copy.deepcopy(run)
    duplicate.directory = scenario.random.choice(["backup/", "results-2/", "backup/results/"])
    if scenario.format.has_manifest:  # a native root below the target needs a rule of its own
        duplicate.is_recognised = False
    scenario.runs.append(duplicate)
    if scenario.random.random() < 0.7:
        reupload_run(scenario, duplicate, duplicate.saves)


@register_disturbance(Stage.RUN, has_no_manifest)
def nest_runs(scenario, run, saves):
    """The runs, and a new one, move into sibling directories whose numbers are not steps."""
    template = scenario.random.choice(["sweep/seed-{}/", "jobs/4821{}/", "fold_{}/out/", "logs/version_{}/"])
    new_run = scenario.add_run("new/")
    scenario.append_saves(new_run, scenario.random.randint(1, 6))
    scenario.write_state_files(new_run)
    for index, numbered_run in enumerate(scenario.runs):
        numbered_run.directory = template.format(index + 1)


@register_disturbance(Stage.RUN, has_no_manifest)
def add_numbered_models(scenario, run, saves):
    """Separate models, each one save, under names whose numbers are not steps."""
    templates = [
        "releases/v{}",
        "models/seed-{}",
        "models/fold_{}",
        "models/base-7b-v0.{}",
        "models/job_4821{}",
    ]
    if not scenario.format.has_bare_steps:
        templates.append("models/4821{}")
    template = scenario.random.choice(templates)
    for number in range(1, 9):
        model = scenario.build_save(Run("models/", rank_count=2), step=100)
        scenario.other_files |= {
            template.format(number) + suffix: file for suffix, file in model.files.items()
        }
        scenario.now += HOUR


@register_disturbance(Stage.RUN)
def end_tasks(scenario, run, saves):
    # The configuration that `init` writes has no `idle_after`.
    scenario.ending = scenario.random.choice(["finish", "idle_after"]) if scenario.layout else "finish"
