"""The layouts whose checkpoints are numbered files: MMEngine, Detectron2, fairseq, timm, Keras and SB3."""

import json

import pytest
from pydantic import ValidationError

from asyncret.layouts.declaration import LayoutSpec
from tests.layouts.listings import build_bucket, build_each, build_files
from tests.support.fake_bucket import DAY, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
STEPS = 8, 9, 10, 11  # names sort unlike numbers
OLD_STEPS = 8, 9  # what `keep_last=2` deletes
DEEPSPEED_FILES = "mp_rank_00_model_states.pt", "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"
COLOSSALAI_FILES = "model/pytorch_model-00001.bin", "optimizer/pytorch_optim-00001.bin", "meta.pth"
SB3_TEMPLATES = (
    "rl_model_{}_steps.zip",
    "rl_model_replay_buffer_{}_steps.pkl",
    "rl_model_vecnormalize_{}_steps.pkl",
)


def build_run(*names):
    return build_files("run", *names)


def build_saves(templates, steps=STEPS):
    """Each template is formatted with the step, and with a loss that is lowest at step 8."""
    return build_each(lambda step: build_run(*(name.format(step, step / 20) for name in templates)), *steps)


def build_pointer(name):
    return {"run/last_checkpoint": name.encode()}


def prefix_each(prefix, names):
    return [prefix + name for name in names]


async def collect_keys(objects, layout, **policy):
    """Return the deleted keys. A second run must find nothing to delete."""
    fake_bucket = build_bucket(objects)
    options = {"layout": layout, "keep_last": 2, **policy}
    deleted_keys = set((await fake_bucket.collect(**options)).deleted)
    assert (await fake_bucket.plan(**options)).totals.eligible == 0
    return deleted_keys


MMENGINE_POINTER = build_pointer("/scratch/work_dirs/run/epoch_11.pth")
# The layout, the names of one save, and the other files of the task. `auto` collects all of these.
CONFIRMED_RUNS = {
    "mmengine-epochs": (
        "mmengine",
        ["epoch_{}.pth"],
        MMENGINE_POINTER
        | build_run("best_coco_bbox_mAP_epoch_2.pth", "best_acc_epoch_3.pth", "best_acc_epoch_4.pth")
        | build_run("best_acc_epoch_5.pth", "epoch_8-1a2b3c4d.pth", "20260101_120000/vis_data/scalars.json"),
    ),
    "mmengine-both-series": ("mmengine", ["epoch_{}.pth", "iter_{}000.pth"], MMENGINE_POINTER),
    "mmengine-deepspeed": (
        "mmengine",
        prefix_each("epoch_{}.pth/", DEEPSPEED_FILES),
        MMENGINE_POINTER | build_run("zero_to_fp32.py", "best_acc_epoch_2.pth"),
    ),
    "mmengine-colossalai": ("mmengine", prefix_each("epoch_{}.pth/", COLOSSALAI_FILES), MMENGINE_POINTER),
    "detectron2": (
        "detectron2",
        ["model_{:07}.pth"],
        build_pointer("model_final.pth") | build_run("model_final.pth", "model_best.pth", "metrics.json"),
    ),
    "detectron2-pointer-to-best": (
        "detectron2",
        ["model_{:07}.pth"],
        build_pointer("model_best.pth") | build_run("model_best.pth"),
    ),
    "detectron2-pointer-with-path": (
        "detectron2",
        ["model_{:07}.pth"],
        build_pointer("./output/model_final.pth") | build_run("model_final.pth"),
    ),
    "fairseq": (
        "fairseq",
        ["checkpoint{}.pt", "checkpoint_{0}_{0}500.pt"],
        build_run("checkpoint_last.pt", "checkpoint_best.pt", "checkpoint_last.pt.tmp", "checkpoint_avg.pt")
        | build_run(*(f"checkpoint.best_nll_loss_{value}.pt" for value in ("4.1231", "4.2000", "4.3502"))),
    ),
    **{
        f"fairseq{suffix}": (
            "fairseq",
            [f"checkpoint_1_{{}}{suffix}.pt".replace("#", rank) for rank in "01"],
            build_run(*(f"checkpoint_last{suffix}.pt".replace("#", rank) for rank in "01")),
        )
        for suffix in ("-shard#", "-model_part-#", "-model_part-#-shard#", "-rank-#")
    },
    "timm": (
        "timm",
        ["checkpoint-{}.pth.tar", "recovery-{}-499.pth.tar"],
        build_run("last.pth.tar", "model_best.pth.tar", "tmp.pth.tar", "args.yaml", "summary.csv")
        | build_saves(["milestone-{}.pth.tar"]),
    ),
    "sb3": ("stable-baselines3", SB3_TEMPLATES, build_run("best_model.zip", "evaluations.npz")),
    "sb3-two-prefixes": (
        "stable-baselines3",
        ["ppo_1_{}_steps.zip", "ppo_1_vecnormalize_{}_steps.pkl", "ppo_2_{}00_steps.zip"],
        {},
    ),
}
KERAS_TEMPLATES = [
    "{:02}-{:.2f}.keras",
    "weights.{:02}-{:.2f}.hdf5",
    "weights.{0:02}-{1:.2f}-{1:.2f}.weights.h5",
    "weights_{:02}_{:.2f}.h5",
    "weights-improvement-{:02}-{:.2f}.hdf5",
    "Weights-{:03}--{:.5f}.hdf5",
    "best_model.{:04}-{:.2f}.h5",
    "model-{:03}-val_loss{:.3f}.h5",
    "ep{0:03}-loss{1:.3f}-val_loss{1:.3f}.h5",
    "model_epoch_{:02}_val_acc_{:.3f}.h5",
    "epoch={}-val_loss={:.3f}.keras",
    "unet_epoch{:02}_valloss{:.2f}.h5",
    "unetEpoch{}.h5",
    "lr0.01_epoch_{}_fold_1_{:.2f}.keras",
    "cp-{:04}.weights.h5",
    "checkpoint-{}.model.keras",
    "save_at_{}.keras",
]
# The same, for runs that `auto` only suggests.
SUGGESTED_RUNS = {
    "mmcv": ("mmengine", ["epoch_{}.pth"], build_run("latest.pth", "best_bbox_mAP_epoch_3.pth")),
    "detectron2-without-pointer": ("detectron2", ["model_{:07}.pth"], build_run("model_final.pth")),
    "fairseq-without-last": ("fairseq", ["checkpoint{}.pt"], build_run("checkpoint_best.pt")),
    "timm-without-last": ("timm", ["checkpoint-{}.pth.tar"], build_run("model_best.pth.tar")),
    "sb3-models-only": ("stable-baselines3", SB3_TEMPLATES[:1], build_run("best_model.zip")),
    **{name: ("keras", [name], build_run("best.keras", "final.weights.h5")) for name in KERAS_TEMPLATES},
}
RUNS = CONFIRMED_RUNS | SUGGESTED_RUNS


@pytest.mark.parametrize("name", RUNS)
async def test_named_layout_deletes_exactly_the_old_saves(name):
    layout, templates, other_files = RUNS[name]
    deleted_keys = await collect_keys(build_saves(templates) | other_files, layout)
    assert deleted_keys == build_saves(templates, OLD_STEPS).keys()


@pytest.mark.parametrize("name", CONFIRMED_RUNS)
async def test_auto_with_confirming_file_deletes_exactly_the_old_saves(name):
    _, templates, other_files = RUNS[name]
    deleted_keys = await collect_keys(build_saves(templates) | other_files, "auto")
    assert deleted_keys == build_saves(templates, OLD_STEPS).keys()


@pytest.mark.parametrize("name", SUGGESTED_RUNS)
async def test_auto_without_confirming_file_only_suggests_the_layout(name):
    layout, templates, other_files = RUNS[name]
    report = await build_bucket(build_saves(templates) | other_files).collect(layout="auto", keep_last=1)
    assert set(report.decisions.values()) == {"unknown_class"}
    assert any(f"looks like {layout}" in warning for warning in report.warnings)


@pytest.mark.parametrize("name", CONFIRMED_RUNS)
async def test_ended_task_without_floor_keeps_best_and_last_copies(name):
    layout, templates, other_files = RUNS[name]
    objects = build_saves(templates) | other_files
    deleted_keys = await collect_keys(objects, layout, keep_last=None, max_age="1d", idle_after="1d")
    assert build_saves(templates, (8, 9, 10)).keys() <= deleted_keys
    assert deleted_keys.isdisjoint(other_files)


@pytest.mark.parametrize("name", ["mmengine-epochs", "detectron2", "fairseq", "timm"])
async def test_files_rule_keeps_checkpoints_and_their_copies(name):
    _, templates, other_files = RUNS[name]
    copies = {key: body for key, body in other_files.items() if "best" in key or "last" in key}
    objects = build_saves(templates) | copies | build_run("log.txt")
    assert await collect_keys(objects, "files", keep_last=None, max_age="1d") == {"run/log.txt"}


@pytest.mark.parametrize(
    ("layout", "template"),
    [
        ("mmengine", "fold_{}.pth"),
        ("mmengine", "epoch_{}-1a2b3c4d.pth"),
        ("mmengine", "epoch_{}.pth/notes.txt"),
        ("detectron2", "model_{}.pth"),
        ("detectron2", "model_202601{:02}.pth"),
        ("detectron2", "job_48210{:02}.pth"),
        ("fairseq", "checkpoint_{}.pt"),
        ("fairseq", "checkpoint_fold{}.pt"),
        ("fairseq", "model{}.pt"),
        ("timm", "fold-{}.pth.tar"),
        ("timm", "seed-{}/checkpoint-9.pth.tar"),
        ("stable-baselines3", "ppo_seed_{}_1000_steps.zip"),
        ("stable-baselines3", "rollouts_{}_steps.pkl"),
        ("stable-baselines3", "PPO_{}.zip"),
        ("keras", "fold_{}.h5"),
        ("keras", "model_{:02}.keras"),
        ("keras", "model_fold-{:02}-{:.2f}.h5"),
        ("keras", "model_seed_{:02}_{:.2f}.weights.h5"),
        ("keras", "model_epoch_20_fold_{}_{:.2f}.h5"),
        ("keras", "checkpoint_{}_epoch_20.h5"),
        ("keras", "model_epoch_{}_lr_{:.2f}.h5"),
        ("keras", "dropout_{1:.2f}_epoch_{0}.h5"),
        ("keras", "model_epochs_{}.h5"),
        ("keras", "model_v{}.keras"),
        ("keras", "resnet-{:02}-{:.2f}.h5"),
        ("keras", "model_{:02}_{:.2f}.h5"),
        ("keras", "sweep_{}.h5"),
        ("keras", "train-{:05}.hdf5"),
        ("keras", "checkpoint_{:05}.weights.h5"),
        ("keras", "epoch_{}_00000.weights.h5"),
    ],
)
async def test_number_that_is_not_a_step_keeps_every_file(layout, template):
    objects = build_saves([template])
    assert await collect_keys(objects, layout, keep_last=1) == set()
    assert await collect_keys(objects, "auto", keep_last=1) == set()


async def test_pointers_of_one_name_keep_an_older_checkpoint_in_both_layouts():
    objects = build_each(lambda step: build_files("mm", f"iter_{step}.pth"), *STEPS)
    objects |= build_saves(["model_{:07}.pth"]) | build_pointer("model_0000009.pth")
    objects["mm/last_checkpoint"] = b"/old/name/iter_8.pth"
    assert await collect_keys(objects, "auto") == {"mm/iter_9.pth", "run/model_0000008.pth"}


async def test_mmengine_pointer_in_work_dir_keeps_a_checkpoint_in_out_dir():
    objects = build_each(lambda step: build_files("out/run", f"epoch_{step}.pth"), *STEPS)
    objects["work/logs/last_checkpoint"] = b"s3://bucket/out/run/epoch_8.pth"
    assert await collect_keys(objects, "mmengine") == {"out/run/epoch_9.pth"}


@pytest.mark.parametrize(
    ("layout", "template"), [("mmengine", "iter_{}.pth"), ("detectron2", "model_{:07}.pth")]
)
@pytest.mark.parametrize("pointer", ["", "missing.pth"])
async def test_empty_or_dangling_pointer_keeps_the_task(layout, template, pointer):
    assert await collect_keys(build_saves([template]) | build_pointer(pointer), layout) == set()


@pytest.mark.parametrize(
    ("name", "crashed_files"),
    [
        ("mmengine-epochs", {"run/epoch_12.pth": b""}),
        ("mmengine-colossalai", build_run(f"epoch_12.pth/{COLOSSALAI_FILES[0]}")),
        ("detectron2", {"run/model_0000012.pth": b""}),
        ("fairseq", build_run("checkpoint12.pt.tmp")),
        ("fairseq-shard#", build_run("checkpoint_1_12-shard0.pt", "checkpoint_1_12-shard1.pt.tmp")),
        ("timm", {"run/checkpoint-12.pth.tar": b""}),
        ("sb3", {"run/rl_model_12_steps.zip": b""}),
        ("save_at_{}.keras", {"run/save_at_12.keras": b""}),
    ],
)
async def test_crashed_save_does_not_count_toward_keep_last(name, crashed_files):
    layout, templates, other_files = RUNS[name]
    deleted_keys = await collect_keys(build_saves(templates) | other_files | crashed_files, layout)
    assert deleted_keys == build_saves(templates, OLD_STEPS).keys()


@pytest.mark.parametrize(
    ("layout", "templates", "other_names", "pointer"),
    [
        (
            "mmengine",
            ["epoch_{0}.pth"],
            "best_val_loss_epoch_3.pth 20270107_131626.py 20270107_131626/vis_data/scalars.json",
            "/tmp/run/epoch_12.pth",
        ),
        (
            "detectron2",
            ["model_{0:07}.pth"],
            "metrics.json model_best.pth model_final.pth",
            "model_final.pth",
        ),
        (
            "fairseq",
            ["checkpoint_{0}_{1}.pt", "checkpoint{0}.pt"],
            "checkpoint.best_loss_1.2631.pt checkpoint.best_loss_1.3170.pt "
            "checkpoint_best.pt checkpoint_last.pt",
            None,
        ),
        (
            "timm",
            ["checkpoint-{0}.pth.tar"],
            "last.pth.tar model_best.pth.tar recovery-11-0.pth.tar recovery-12-0.pth.tar summary.csv",
            None,
        ),
        (
            "keras",
            ["epoch_{0:02}-val_loss{2:.2f}.keras", "weights.{0:02}-{2:.2f}.weights.h5"],
            "best.keras",
            None,
        ),
        ("stable-baselines3", SB3_TEMPLATES, "", None),
    ],
)
async def test_listing_of_real_run_loses_only_the_old_saves(layout, templates, other_names, pointer):
    """The names are those that the trainers in tests/frameworks write."""

    def build_save(step):
        return build_run(*(name.format(step, 2 * step - 1, abs(step - 3) + 0.5) for name in templates))

    objects = build_each(build_save, *range(1, 13)) | build_run(*other_names.split())
    objects |= build_pointer(pointer) if pointer else {}
    assert await collect_keys(objects, layout) == build_each(build_save, *range(1, 11)).keys()


async def test_fairseq_superseded_temporary_file_is_deleted():
    objects = build_run("checkpoint7.pt.tmp") | build_saves(["checkpoint{}.pt"], (10, 11))
    assert await collect_keys(objects, "fairseq") == {"run/checkpoint7.pt.tmp"}


async def test_sb3_crash_before_replay_buffer_keeps_the_last_whole_save():
    objects = build_saves(SB3_TEMPLATES) | build_run("rl_model_12_steps.zip")
    deleted_keys = await collect_keys(objects, "auto", keep_last=1)
    assert deleted_keys == build_saves(SB3_TEMPLATES, (8, 9, 10)).keys()


async def test_timm_recovery_files_of_one_epoch_rank_by_write_time():
    objects = build_run("recovery-2-1999.pth.tar", "recovery-3-999.pth.tar", "recovery-3-1999.pth.tar")
    deleted_keys = await collect_keys(objects, "timm", keep_last=1, idle_after="1d")
    assert deleted_keys == {"run/recovery-2-1999.pth.tar", "run/recovery-3-999.pth.tar"}


@pytest.mark.parametrize("name", ["mmengine-colossalai", "mmengine-deepspeed", "fairseq-shard#", "sb3"])
@pytest.mark.parametrize("remaining_index", [0, 1])
async def test_killed_run_resumes_with_one_file_left_of_each_save(name, remaining_index):
    _, templates, other_files = RUNS[name]
    objects = build_saves(templates) | other_files
    planned_keys = build_saves(templates, OLD_STEPS).keys()
    fake_bucket = build_bucket(objects)
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", layout="auto", keep_last=2)
    await fake_bucket.discard(planned_keys - build_saves([templates[remaining_index]]).keys())
    fake_bucket.time += DAY / 24
    report = await fake_bucket.collect("run", layout="auto", keep_last=2)
    assert (report.pending, report.skipped) == (0, {})
    assert fake_bucket.get_data_keys() == objects.keys() - planned_keys


TIMM_HEADER = "epoch,train_loss,eval_loss,eval_top1,eval_top5,lr\r\n"
TIMM_SUMMARY = (
    f"{TIMM_HEADER}8,2.0,0.4,70.0,90.0,0.1\r\n9,1.9,0.5,75.0,91.0,0.1\r\n"
    f"{TIMM_HEADER}10,1.8,0.6,71.0,90.0,0.1\r\n11,1.7,nan,72.0,90.0,0.1\r\n"
)
DETECTRON2_METRICS = "".join(
    json.dumps(row) + "\n"
    for step in STEPS
    for row in ({"iteration": step, "total_loss": 1 / step}, {"bbox/AP": -abs(step - 9), "iteration": step})
)


@pytest.mark.parametrize(
    ("layout", "template", "state_files", "keep_best", "best_step"),
    [
        ("timm", "checkpoint-{}.pth.tar", {"summary.csv": TIMM_SUMMARY}, "auto", 8),
        ("timm", "checkpoint-{}.pth.tar", {"summary.csv": TIMM_SUMMARY}, ("eval_top1", "max"), 9),
        ("detectron2", "model_{:07}.pth", {"metrics.json": DETECTRON2_METRICS}, ("bbox/AP", "max"), 9),
        ("keras", "ep{:03}-loss0.100-val_loss{:.3f}.h5", {}, "auto", 8),
        ("keras", "model_epoch_{:02}_val_loss_{:.3f}.keras", {}, "auto", 8),
        ("keras", "epoch{:02}-val-loss-{:.3f}.keras", {}, "auto", 8),
        ("keras", "epoch={}-val_f1=-{:.3f}.keras", {}, "auto", 8),
        ("keras", "weights.{:02}-{:.2f}.h5", {}, ("metric_1", "min"), 8),
        ("keras", "weights.{:02}-0.10-{:.2f}.h5", {}, ("metric_2", "min"), 8),
    ],
)
async def test_keep_best_reads_the_frameworks_metrics(layout, template, state_files, keep_best, best_step):
    objects = build_saves([template]) | {f"run/{name}": text.encode() for name, text in state_files.items()}
    if keep_best != "auto":
        keep_best = {"metric": keep_best[0], "mode": keep_best[1], "count": 1}
    deleted_keys = await collect_keys(objects, layout, keep_last=1, keep_best=keep_best)
    assert deleted_keys == build_saves([template], {8, 9, 10} - {best_step}).keys()


@pytest.mark.parametrize(
    ("layout", "template", "name", "text"),
    [
        ("timm", "checkpoint-{}.pth.tar", "summary.csv", TIMM_SUMMARY[:-4]),
        ("timm", "checkpoint-{}.pth.tar", "summary.csv", TIMM_SUMMARY + "12,1.0\r\n"),
        ("detectron2", "model_{:07}.pth", "metrics.json", DETECTRON2_METRICS[:-4]),
    ],
)
async def test_truncated_metrics_file_keeps_the_task(layout, template, name, text):
    assert await collect_keys(build_saves([template]) | {f"run/{name}": text.encode()}, layout) == set()


async def test_detectron2_ignores_another_programs_metrics_file():
    metrics = {"run/metrics.json": json.dumps({"iteration": 11, "loss": 0.1}, indent=2).encode()}
    deleted_keys = await collect_keys(build_saves(["model_{:07}.pth"]) | metrics, "detectron2")
    assert deleted_keys == build_saves(["model_{:07}.pth"], OLD_STEPS).keys()


@pytest.mark.parametrize(
    "templates",
    [
        ("epoch{:02}-val_loss{:.2f}.h5", "epoch{:02}-val_acc{:.2f}.h5"),
        ("epoch{:02}-fold1-{:.2f}.h5", "epoch{:02}-fold2-{:.2f}.h5"),
        ("seed1_weights.{:02}-{:.2f}.h5", "seed2_weights.{:02}-{:.2f}.h5"),
        ("epoch_{}.keras", "epoch_{}.weights.h5"),
        ("epoch_{}_generator.h5", "epoch_{}_discriminator.h5"),
    ],
)
async def test_keras_different_models_and_callbacks_are_separate_series(templates):
    objects = build_saves(templates[:1], (1, 2, 3)) | build_saves(templates[1:])
    expected = build_saves(templates[:1], [1]) | build_saves(templates[1:], OLD_STEPS)
    assert await collect_keys(objects, "keras") == expected.keys()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"metrics_in_name": "loss([0-9.]+)"}, "needs a group such as"),
        ({"metrics_in_name": "(?P<value>"}, "is not a regular expression"),
        ({"pattern": {"regex": "(?P<step>[0-9]+)", "contains": []}}, "contains"),
    ],
)
def test_invalid_declaration_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        LayoutSpec.model_validate({"name": "mine", "pattern": "snap-{step}", **fields})
