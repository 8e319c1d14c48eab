"""A Tune trial that fails after its last step, so that `Tuner.restore` resumes it."""

from common import STEPS, get_loss, main
from ray_common import load_step, report_step, run_cluster, update_weight


def run_trial(config):
    from ray import tune

    if checkpoint := tune.get_checkpoint():
        step, weight = load_step(checkpoint)
        report_step(tune, step + 1, update_weight(weight), get_loss(step + 1))
        tune.report({"step": step, "weight": weight})
        return
    weight = 0.0
    for step in STEPS:
        weight = update_weight(weight)
        report_step(tune, step, weight, get_loss(step))
    raise RuntimeError("simulated preemption")


def train(output_directory):
    with run_cluster():
        from ray import tune

        config = tune.RunConfig(name=output_directory.name, storage_path=str(output_directory.parent))
        (result,) = tune.Tuner(run_trial, run_config=config).fit()
        return result.metrics["step"], result.metrics["weight"]


def resume(output_directory):
    with run_cluster():
        from ray import tune

        (result,) = tune.Tuner.restore(str(output_directory), run_trial, resume_errored=True).fit()
        assert result.error is None
        return result.metrics["step"], result.metrics["weight"]


main(train, resume)
