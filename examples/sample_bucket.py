"""Creates a bucket with the output of four training runs on the MinIO server at AWS_ENDPOINT_URL.

Usage: python examples/sample_bucket.py BUCKET

The files have the names that each framework writes, and placeholder content. Their timestamps are in the
past, set with a header that MinIO accepts for replication. Other servers ignore it, so that every object
is new and nothing expires.
"""

import json
import os
import sys
from datetime import UTC, datetime, timedelta

import boto3
from botocore.exceptions import ClientError

WEIGHTS = bytes(300_000)
OPTIMIZER_STATE = bytes(600_000)
BEST_STEP = 1500


def build_huggingface_files(step):
    eval_loss = 1 + abs(step - BEST_STEP) / 10_000
    state = {"global_step": step, "log_history": [{"step": step, "eval_loss": eval_loss}]}
    return {
        f"checkpoint-{step}/model.safetensors": WEIGHTS,
        f"checkpoint-{step}/optimizer.pt": OPTIMIZER_STATE,
        f"checkpoint-{step}/trainer_state.json": json.dumps(state).encode(),
    }


def build_dcp_files(step):
    shards = {f"step-{step}/__{rank}_0.distcp": WEIGHTS + OPTIMIZER_STATE for rank in range(2)}
    return shards | {f"step-{step}/.metadata": b"metadata"}


def build_lightning_files(step):
    return {f"checkpoints/epoch={step // 500}-step={step}.ckpt": WEIGHTS + OPTIMIZER_STATE}


def build_deepspeed_files(step):
    return {
        f"global_step{step}/mp_rank_00_model_states.pt": WEIGHTS,
        f"global_step{step}/zero_pp_rank_0_mp_rank_00_optim_states.pt": OPTIMIZER_STATE,
        "latest": f"global_step{step}".encode(),
    }


# The directory, its files at a step, the number of checkpoints, and the age of the last in days.
TRAINING_RUNS = [
    ("llama-sft", build_huggingface_files, 12, 40),
    ("pretrain", build_dcp_files, 16, 75),
    ("reward-model", build_deepspeed_files, 8, 100),
    ("vision", build_lightning_files, 6, 1),
]


def iter_objects():
    """Yield the key, the body and the age of each object. A training run saves once an hour."""
    for directory, build_files, checkpoint_count, age_days in TRAINING_RUNS:
        for number in range(1, checkpoint_count + 1):
            age = timedelta(days=age_days, hours=checkpoint_count - number)
            for name, body in build_files(number * 500).items():
                yield f"runs/{directory}/{name}", body, age
        yield f"runs/{directory}/train.log", b"training finished\n", timedelta(days=age_days)


def main():
    if len(sys.argv) != 2 or not os.environ.get("AWS_ENDPOINT_URL"):
        sys.exit(__doc__)
    bucket = sys.argv[1]
    s3 = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    try:
        s3.create_bucket(Bucket=bucket)
    except ClientError as error:
        sys.exit(f"cannot create the bucket {bucket}: {error}")

    headers = {}
    s3.meta.events.register("before-call.s3.PutObject", lambda params, **_: params["headers"].update(headers))
    # A fixed hour keeps the saves of a training run in one UTC day, so that the plan is the same at any time.
    reference_time = datetime.now(UTC).replace(hour=20, minute=0, second=0, microsecond=0)
    for key, body, age in iter_objects():
        headers["X-Minio-Source-Mtime"] = (reference_time - age).isoformat()
        s3.put_object(Bucket=bucket, Key=key, Body=body)
    print(f"created s3://{bucket}/runs with {len(TRAINING_RUNS)} training runs")


if __name__ == "__main__":
    main()
