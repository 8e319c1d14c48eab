"""Fills a bucket on an embedded moto server with training runs, and collects it."""

import logging
import os
import shlex
import subprocess
import sys
import time

import boto3
from moto.server import ThreadedMotoServer

TARGET = "s3://demo/runs"
POLICY = ["--layout", "torch-dcp", "--keep-last", "2", "--settle", "2s"]


def run_asyncret(*arguments):
    print(f"\n$ {shlex.join(['asyncret', *arguments])}", flush=True)
    subprocess.run([sys.executable, "-m", "asyncret", *arguments], check=True)


def save_checkpoint(s3, run, step, is_complete=True):
    for name in ["__0_0.distcp", "__1_0.distcp", *[".metadata"] * is_complete]:
        s3.put_object(Bucket="demo", Key=f"runs/{run}/step-{step}/{name}", Body=bytes(50_000))


def fill_bucket(s3):
    s3.create_bucket(Bucket="demo")
    for run, steps in ("llama-small", 6), ("reward-model", 4), ("vision", 2):
        for step in range(1, steps + 1):
            save_checkpoint(s3, run, step * 500)
        s3.put_object(Bucket="demo", Key=f"runs/{run}/train.log", Body=b"loss 0.3\n")
    save_checkpoint(s3, "reward-model", 2500, is_complete=False)


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "SWARM_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1",
    )
    try:
        s3 = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        fill_bucket(s3)
        print("Three training runs. One is being restored from, and one died in the middle of a save.")
        run_asyncret("hold", "add", TARGET, "llama-small/step-1000", "--kind", "restore")
        time.sleep(3)  # until the checkpoints have settled
        run_asyncret("plan", TARGET, *POLICY)
        run_asyncret("explain", TARGET, "reward-model/step-2500", *POLICY)
        run_asyncret("collect", TARGET, *POLICY)
        keys = [row["Key"] for row in s3.list_objects_v2(Bucket="demo", Prefix="runs/")["Contents"]]
        print("\nWhat is left:", *sorted({"/".join(key.split("/")[:3]) for key in keys}), sep="\n  ")
    finally:
        server.stop()


if __name__ == "__main__":
    main()
