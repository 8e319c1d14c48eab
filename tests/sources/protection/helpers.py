"""A training run of four expired checkpoints, of which the policy alone keeps only the last."""

POLICY = {"layout": "torch-dcp", "max_age": "7d"}


def add_training_run(bucket, task="run-a"):
    for step in 1, 2, 3, 4:
        bucket.add_dcp_checkpoint(f"{task}/step-{step}")


def get_steps(bucket, task="run-a"):
    """The steps that have a shard left."""
    keys = bucket.get_data_keys()
    return {step for step in (1, 2, 3, 4) if f"{task}/step-{step}/__0_0.distcp" in keys}
