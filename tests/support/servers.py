"""S3 servers on loopback, and a synchronous way to fill and inspect them."""

import os
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from typing import Any, Self

import aioboto3
import boto3
from botocore.config import Config
from botocore.handlers import add_expect_header

from asyncret_backends.s3.client import share_parsed_models
from tests.support import s3sim

# The credentials that localstack/start gives its servers.
ACCESS_KEY = "asyncret"
SECRET_KEY = "asyncret-secret"
GARAGE_ACCESS_KEY = f"GK{1:024}"
GARAGE_SECRET_KEY = f"{1:064}"
REGION = "us-east-1"
UPLOAD_CONCURRENCY = 8


def is_user_setting(name: str) -> bool:
    """Whether this variable could point a client at someone's own store, or change what a run does."""
    return (
        name.startswith(("AWS_", "S3_", "MC_", "MINIO_", "RCLONE_"))
        or name.upper().endswith("_PROXY")
        or name in ("SWARM_RETENTION_DESTRUCTIVE", "ASYNCRET_STATE_CACHE")
    )


def build_aws_environment(endpoint: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }


class Server:
    """A running server. Exiting its context closes the client and leaves the server running."""

    access_key = ACCESS_KEY
    secret_key = SECRET_KEY

    def __init__(self, name: str, endpoint: str) -> None:
        self.name = name
        self.endpoint = endpoint
        if name == "garage":
            self.access_key, self.secret_key = GARAGE_ACCESS_KEY, GARAGE_SECRET_KEY

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if "client" in vars(self):
            self.client.close()

    def session(self) -> aioboto3.Session:
        """A session with the credentials. Its clients still need `endpoint_url=server.endpoint`."""
        return share_parsed_models(aioboto3.Session(self.access_key, self.secret_key, region_name=REGION))

    def env(self) -> dict[str, str]:
        """The environment for a subprocess that must reach only this server."""
        inherited = {name: value for name, value in os.environ.items() if not is_user_setting(name)}
        credentials = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}
        return inherited | build_aws_environment(self.endpoint) | credentials

    @cached_property
    def client(self) -> Any:
        """A boto3 client, for operations that have no helper method."""
        config = Config(
            max_pool_connections=UPLOAD_CONCURRENCY,
            request_checksum_calculation="when_required",
            retries={"mode": "standard"},
        )
        session = share_parsed_models(boto3.Session(self.access_key, self.secret_key, region_name=REGION))
        client = session.client("s3", endpoint_url=self.endpoint, config=config)
        # After an empty PUT with `Expect: 100-continue`, the connection's next PUT stalls on MinIO.
        client.meta.events.unregister("before-call.s3", add_expect_header)
        return client

    def create_bucket(self, versioned: bool = False) -> str:
        bucket = f"test-{uuid.uuid4().hex[:16]}"
        self.client.create_bucket(Bucket=bucket)
        if versioned:
            self.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
        return bucket

    def put(self, bucket: str, objects: Mapping[str, bytes]) -> None:
        """Write the objects, in no particular order."""
        put_object = self.client.put_object
        with ThreadPoolExecutor(UPLOAD_CONCURRENCY) as pool:
            list(pool.map(lambda key: put_object(Bucket=bucket, Key=key, Body=objects[key]), objects))

    def keys(self, bucket: str, prefix: str = "") -> set[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {row["Key"] for page in pages for row in page.get("Contents", ())}

    def get(self, bucket: str, key: str) -> bytes:
        with closing(self.client.get_object(Bucket=bucket, Key=key)["Body"]) as body:
            return body.read()


class SimServer(Server):
    """The simulator. Its helpers send no requests, so hooks and counts see only the code under test."""

    def __init__(self, sim: s3sim.Sim, endpoint: str) -> None:
        super().__init__("sim", endpoint)
        self.sim = sim

    def create_bucket(self, versioned: bool = False) -> str:
        if versioned:
            raise ValueError("the simulator has one bucket, and it is not versioned")
        return s3sim.BUCKET

    def put(self, bucket: str, objects: Mapping[str, bytes]) -> None:
        self.sim.load((key, 0, body) for key, body in objects.items())

    def keys(self, bucket: str, prefix: str = "") -> set[str]:
        return {key for key in list(self.sim.objects) if key.startswith(prefix)}

    def get(self, bucket: str, key: str) -> bytes:
        if key not in self.sim.objects:
            raise KeyError(key)
        return self.sim.read(key, None, None).body
