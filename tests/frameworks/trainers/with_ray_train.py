"""Ray Train V2, whose rotated checkpoints remain, as in a bucket that is synced without deletes."""

import shutil

from common import STEPS, get_loss, main
from ray_common import load_step, report_step, run_cluster, update_weight


def run_worker(config):
    import ray.train

    if checkpoint := ray.train.get_checkpoint():
        step, weight = load_step(checkpoint)
        report_step(ray.train, step + 1, update_weight(weight), get_loss(step + 1))
        config["resumed_path"].write_text(f"{step} {weight!r}")
        return
    weight = 0.0
    for step in STEPS:
        weight = update_weight(weight)
        report_step(ray.train, step, weight, get_loss(step))
        newest = max(config["output_directory"].glob("checkpoint_2*"))
        shutil.copytree(newest, config["mirror_directory"] / newest.name)


def fit_trainer(output_directory, **config):
    with run_cluster():
        from ray.train import CheckpointConfig, RunConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        run_config = RunConfig(
            name=output_directory.name,
            storage_path=str(output_directory.parent),
            checkpoint_config=CheckpointConfig(num_to_keep=3),
        )
        config["output_directory"] = output_directory
        return DataParallelTrainer(run_worker, train_loop_config=config, run_config=run_config).fit()


def train(output_directory):
    mirror_directory = output_directory.parent / "mirror"
    result = fit_trainer(output_directory, mirror_directory=mirror_directory)
    shutil.copytree(mirror_directory, output_directory, dirs_exist_ok=True)
    return result.metrics["step"], result.metrics["weight"]


def resume(output_directory):
    resumed_path = output_directory.parent / "resumed.txt"
    resumed_path.unlink(missing_ok=True)
    fit_trainer(output_directory, resumed_path=resumed_path)
    return resumed_path.read_text().split()


main(train, resume)
