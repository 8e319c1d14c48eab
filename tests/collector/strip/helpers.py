import json

from tests.support.fake_bucket import DAY

OPTIONS = {"layout": "auto", "drop_optimizer_after": "14d"}
WEIGHTS_SIZE = 100
OPTIMIZER_SIZE = 200
DCP_FILES = {
    "model/__0_0.distcp": WEIGHTS_SIZE,
    "model/.metadata": 1,
    "optimizer/__0_0.distcp": OPTIMIZER_SIZE,
    "optimizer/__1_0.distcp": OPTIMIZER_SIZE,
    "optimizer/.metadata": 1,
}


def add_files(bucket, prefix, sizes, age):
    for name, size in sizes.items():
        bucket.add(f"{prefix}/{name}", b'{"global_step": 0}'.ljust(size)[:size], age=age)


def add_trainer_checkpoint(bucket, step, age, *, loss=None, best=None, files=None):
    """Add a checkpoint of the Hugging Face Trainer to the task `run`."""
    prefix = f"run/checkpoint-{step}"
    sizes = {"model.safetensors": WEIGHTS_SIZE, "optimizer.pt": OPTIMIZER_SIZE} if files is None else files
    add_files(bucket, prefix, sizes, age)
    state = {"global_step": step, "log_history": [{"step": step, "eval_loss": loss or 1 / step}]}
    if best:
        state["best_model_checkpoint"] = f"run/checkpoint-{best}"
    bucket.add(f"{prefix}/trainer_state.json", json.dumps(state).encode(), age=age)


def add_trainer_run(bucket, **options):
    """Add steps 1 to 4, which are 24 to 21 days old."""
    for step in range(1, 5):
        add_trainer_checkpoint(bucket, step, (25 - step) * DAY, **options)


def add_dcp_run(bucket):
    for step in range(1, 5):
        add_files(bucket, f"run/step-{step}", DCP_FILES, (25 - step) * DAY)


def get_steps(bucket, substring=""):
    """Return the steps of the checkpoints in `run` that have a key with `substring`."""
    keys = (key for key in bucket.get_data_keys() if key.startswith("run/") and substring in key)
    return {int(key.split("/")[1].rpartition("-")[2]) for key in keys if key.count("/") > 1}


def list_records(bucket):
    return [key for key in bucket.keys() if ".asyncret/stripped/" in key]


async def finish_task(bucket):
    async with bucket.open(layout="auto") as store:
        await store.finish_task("run")
