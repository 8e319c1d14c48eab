"""Lightning's checkpoints with custom file names, and in MLflow's artifacts."""

import json

import pytest

import asyncret
from tests.layouts.listings import build_bucket, build_dcp, build_each, build_files, get_keep_reasons
from tests.support.fake_bucket import DAY, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}
LOSSES = 0.9, 0.2, 0.5, 0.6  # by epoch
ARTIFACTS = "mlruns/1/0a1b2c/artifacts"


def format_key(template, epoch):
    name = template.format(epoch=epoch, step=(epoch + 1) * 5, loss=LOSSES[epoch])
    return f"run/{name}.ckpt"


def build_series(template, epochs=range(4)):
    return {format_key(template, epoch): b"x" * 100 for epoch in epochs}


def build_logged(epoch, is_best=False, directory=ARTIFACTS):
    name = f"epoch={epoch}-step={(epoch + 1) * 5}"
    metadata = f"Checkpoint:\n  mode: min\n  monitor: val_loss\nscore: {LOSSES[epoch]}\n"
    return {
        f"{directory}/{name}/{name}.ckpt": b"x" * 1000,
        f"{directory}/{name}/metadata.yaml": metadata.encode(),
        f"{directory}/{name}/aliases.txt": str(["latest", "best"] if is_best else ["latest"]).encode(),
    }


def build_autologged(epoch, prefix="epoch_", file_name="checkpoint.pth"):
    directory = f"{ARTIFACTS}/checkpoints/{prefix}{epoch}"
    metrics = json.dumps({"val_loss": LOSSES[epoch], "epoch": epoch}).encode()
    return {f"{directory}/checkpoint_metrics.json": metrics} | build_files(directory, file_name, size=1000)


async def collect_keys(objects, **policy):
    """Return the deleted keys, which must be the same for the named layout and for `auto`."""
    named_report = await build_bucket(objects).collect(layout="lightning", **policy)
    auto_report = await build_bucket(objects).collect(layout="auto", **policy)
    assert set(auto_report.deleted) == set(named_report.deleted)
    return set(named_report.deleted)


@pytest.mark.parametrize(
    "template",
    [
        "epoch={epoch}",
        "step={step}",
        "global_step={step}.0",
        "model-epoch={epoch:02}-v1",
        "model_epoch={epoch}_step={step}",
        "step={step}-epoch={epoch}",
        "epoch=epoch={epoch}-step=step={step}",
        "epochepoch={epoch}",
        "epoch=0-step={step}",
        "epoch={epoch}-elbo={loss}",
        "epoch={epoch}-elbo=-{loss}-step={step}",
        "epoch={epoch}-train_loss_step={loss}",
        "val_loss_epoch={loss}-epoch={epoch}",
        "lr=0.01-seed=3-epoch={epoch}",
        "last_run/epoch={epoch}",
    ],
)
async def test_name_with_epoch_or_step_is_one_series(template):
    expected = build_series(template, (0, 1))
    assert await collect_keys(build_series(template), keep_last=2) == expected.keys()


@pytest.mark.parametrize(
    ("template", "metric"),
    [
        ("epoch={epoch}-val_loss={loss}", "val_loss"),
        ("epoch={epoch}_val_loss={loss}", "val_loss"),
        ("model_val_loss={loss}_epoch={epoch}", "val_loss"),
        ("best-val_loss={loss}-step={step}", "val_loss"),
        ("epoch={epoch}-val/loss={loss}", "val/loss"),
        ("epoch={epoch}-step={step}-train/loss=1.5-val/loss={loss}", "val/loss"),
        ("val/loss={loss}-epoch={epoch}", "val/loss"),
    ],
)
async def test_keep_best_reads_metric_from_name(template, metric):
    for keep_best in "auto", {"metric": metric, "mode": "min"}:
        deleted = await collect_keys(build_series(template), keep_last=1, keep_best=keep_best)
        assert deleted == build_series(template, (0, 2)).keys()


@pytest.mark.parametrize(
    "templates",
    [
        ("epoch={epoch}", "best-epoch={epoch}"),
        ("epoch={epoch}", "step={step}"),
        ("epoch={epoch}-val_loss={loss}", "epoch={epoch}-val_acc={loss}"),
        ("fold1-epoch={epoch}", "fold2-epoch={epoch}"),
        ("model_seed=1_epoch={epoch}", "model_seed=2_epoch={epoch}"),
        ("epoch={epoch}_cv_fold=1", "epoch={epoch}_cv_fold=2"),
        ("beta=0.1-epoch={epoch}-step={step}", "beta=0.2-epoch={epoch}-step={step}"),
        ("max_step=100-epoch={epoch}", "max_step=200-epoch={epoch}"),
        ("epoch={epoch}-lr=0.1", "epoch={epoch}-lr=0.01"),
        ("epoch={epoch}-layers=4", "epoch={epoch}-layers=8"),
        ("step={step}-1", "step={step}-2"),
    ],
)
async def test_callbacks_and_models_in_one_directory_are_separate_series(templates):
    objects = build_series(templates[0], (0, 1)) | build_series(templates[1], (2, 3))
    expected = {format_key(templates[0], 0), format_key(templates[1], 2)}
    assert await collect_keys(objects, keep_last=1) == expected


@pytest.mark.parametrize(
    "template",
    [
        "max_epoch={epoch}.ckpt",
        "timestep={epoch}.ckpt",
        "loss_epoch=0.{epoch}.ckpt",
        "last-epoch={epoch}.ckpt",
        "epoch={epoch}.png",
        "epoch={epoch}-val",
        "epoch_{epoch}",
        "epoch={epoch}/part-0.parquet",
        "epoch={epoch}-val/predictions.csv",
        "epoch={epoch}-resnet/val_loss=0.3.ckpt",
        "epoch={epoch}-val/loss=0.3-seed={epoch}.ckpt",
        "epoch_{epoch}/meta.pt",
        "epoch_{epoch}/checkpoint.pth",
        "gpt--val_loss=0.5-epoch={epoch}.ckpt",
        "mp_rank_00/gpt--val_loss=0.5-step={epoch}.ckpt",
    ],
)
async def test_similar_names_are_kept(template):
    objects = build_files("run", *(template.format(epoch=epoch) for epoch in range(4)))
    assert (await build_bucket(objects).collect(layout="lightning", **EVERYTHING_EXPIRES)).deleted == []


@pytest.mark.parametrize("template", ["epoch=0-step={}", "global_step_{}"])
async def test_dcp_directory_without_extension_is_not_claimed(template):
    objects = build_each(lambda step: build_dcp(template.format(step), ".metadata"), 1, 2)
    report = await build_bucket(objects).collect(layout="torch-dcp", keep_last=1)
    assert set(report.deleted) == build_dcp(template.format(1), ".metadata").keys()


async def test_sharded_directory_with_custom_name_is_deleted_whole():
    objects = build_each(lambda epoch: build_dcp(f"fsdp-epoch={epoch}.ckpt", ".metadata", "meta.pt"), 1, 2)
    assert await collect_keys(objects, keep_last=1) == {key for key in objects if "epoch=1" in key}


async def test_directory_with_several_files_ranks_by_its_best_file():
    template = "epoch={epoch}-val/loss={loss}"
    objects = build_files("run/epoch=2-val", "loss=0.1.ckpt", size=1) | build_series(template)
    deleted = await collect_keys(objects, keep_last=1, keep_best="auto")
    assert deleted == build_series(template, (0, 1)).keys()


@pytest.mark.parametrize("template", ["epoch={epoch}", "step={step}"])
async def test_metrics_csv_is_joined_by_the_unit_in_the_name(template):
    # As a step, epoch 2 would get the lowest loss.
    rows = ["epoch,step,val_loss", ",1,0.01"]
    rows += [f"{epoch},{epoch * 5 + 4},{loss}" for epoch, loss in enumerate(LOSSES)]
    objects = build_series(template) | {"run/metrics.csv": "\n".join([*rows, ""]).encode()}
    deleted = await collect_keys(objects, keep_last=1, keep_best="auto")
    assert deleted == build_series(template, (0, 2)).keys()


async def test_metric_with_several_values_in_an_epoch_does_not_rank_epoch_names():
    metrics = b"epoch,step,val_loss\n0,2,0.1\n0,4,0.9\n1,9,0.5\n"
    objects = build_series("epoch={epoch}") | {"run/metrics.csv": metrics}
    assert await collect_keys(objects, keep_last=1, keep_best={"metric": "val_loss", "mode": "min"}) == set()


@pytest.mark.parametrize("directory", [ARTIFACTS, f"{ARTIFACTS}/model/checkpoints"])
async def test_logged_checkpoints_keep_newest_with_best_alias(directory):
    objects = build_each(lambda epoch: build_logged(epoch, epoch < 2, directory), 0, 1, 2, 3)
    objects |= build_files(directory, "last/last.ckpt", "last/aliases.txt")
    expected = build_each(lambda epoch: build_logged(epoch, directory=directory), 0, 2)
    assert await collect_keys(objects, keep_last=1) == expected.keys()


@pytest.mark.parametrize(
    "build_save",
    [
        build_logged,
        build_autologged,
        lambda epoch: build_autologged(epoch, "global_step_", "checkpoint.weights.pth"),
    ],
)
async def test_keep_best_reads_metrics_from_mlflow_files(build_save):
    objects = build_each(build_save, 0, 1, 2, 3)
    objects |= build_files(f"{ARTIFACTS}/checkpoints", "latest_checkpoint.pth")
    assert await collect_keys(objects, keep_last=1, keep_best="auto") == build_each(build_save, 0, 2).keys()


@pytest.mark.parametrize("build_save", [build_logged, build_autologged])
async def test_interrupted_upload_to_mlflow_does_not_count_toward_keep_last(build_save):
    first_file = dict([next(iter(build_save(2).items()))])
    objects = build_each(build_save, 0, 1) | first_file
    assert await collect_keys(objects, keep_last=1) == build_save(0).keys()


async def test_truncated_aliases_keep_their_task():
    objects = build_each(build_logged, 0, 1) | {f"{ARTIFACTS}/epoch=0-step=5/aliases.txt": b"['latest', 'be"}
    assert await collect_keys(objects, keep_last=1) == set()


async def test_logged_directory_with_another_checkpoint_is_kept():
    objects = build_each(build_logged, 0, 1) | build_files(f"{ARTIFACTS}/epoch=0-step=5", "swa-epoch=0.ckpt")
    assert await collect_keys(objects, keep_last=1) == set()


@pytest.mark.parametrize("build_save", [build_logged, build_autologged])
async def test_killed_run_resumes_with_only_small_files_left(build_save):
    fake_bucket = build_bucket(build_each(build_save, 0, 1))
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", layout="auto", keep_last=1)
    await fake_bucket.discard([key for key in build_save(0) if key.endswith((".ckpt", ".pth", ".txt"))])
    fake_bucket.time += DAY / 24
    await fake_bucket.collect("run", layout="auto", keep_last=1)
    assert fake_bucket.get_data_keys() == build_save(1).keys()


async def test_restore_hold_on_logged_file_keeps_its_directory():
    fake_bucket = build_bucket(build_each(build_logged, 0, 1))
    async with fake_bucket.open() as store:
        await store.add_hold(next(iter(build_logged(0))), kind="restore")
    report = await fake_bucket.collect(layout="auto", keep_last=1)
    assert report.deleted == []
    assert get_keep_reasons(report)[f"{ARTIFACTS}/epoch=0-step=5"].startswith("active_restore: hold ")


async def test_container_without_its_group_is_refused(fake_bucket):
    layout = {"name": "mine", "kind": "any", "pattern": "s{step}", "containers": {"logged": "/DONE"}}
    with pytest.raises(asyncret.InvalidInput, match="containers: 'logged' needs"):
        await fake_bucket.plan(config={"layouts": [layout]})
