"""The control directory stays bounded on MinIO, with the documented IAM policies.

`python -m tests.integration.test_control_versions ROUNDS` prints the counts of a longer experiment.
"""

import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import anyio
import pytest

import asyncret
from tests.integration.test_reclaim import create_user
from tests.support.launch import run_server

pytestmark = pytest.mark.anyio
HOLDS_PER_ROUND = 3


class Experiment:
    """A bucket with one holder and one collector. `mode` is "versioned", "suspended" or "locked"."""

    def __init__(self, server, mode, directory):
        self.server = server
        self.client = server.client
        self.bucket = f"test-{uuid.uuid4().hex[:16]}"
        self.client.create_bucket(Bucket=self.bucket, ObjectLockEnabledForBucket=mode == "locked")
        self.set_versioning("Enabled")
        for body in (b"first", b"second"):
            server.put(self.bucket, {"runs/held": body})
        if mode == "locked":
            self._configure_lock(Rule={"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}})
        elif mode == "suspended":
            self.set_versioning("Suspended")
        self._users = {
            role: create_user(server, role, self.bucket, directory) for role in ("holder", "collector")
        }

    def set_versioning(self, status):
        self.client.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration={"Status": status})

    def open_store(self, role):
        return asyncret.open(
            f"s3://{self.bucket}/runs",
            session=self._users[role].session(),
            endpoint_url=self.server.endpoint,
            layout="files",
            max_age="1d",
            guard="recheck",
        )

    async def run_rounds(self, round_count):
        async with self.open_store("holder") as holder, self.open_store("collector") as collector:
            for _ in range(round_count):
                for _ in range(HOLDS_PER_ROUND):
                    async with holder.hold("held"):
                        pass
                assert not (await collector.collect()).needs_resume
                assert await collector.holds() == []

    def list_versions(self, prefix):
        """Return the current objects, the noncurrent versions and the delete markers."""
        pages = list(
            self.client.get_paginator("list_object_versions").paginate(Bucket=self.bucket, Prefix=prefix)
        )
        versions = [row for page in pages for row in page.get("Versions", ())]
        markers = [row for page in pages for row in page.get("DeleteMarkers", ())]
        return (
            [row for row in versions if row["IsLatest"]],
            [row for row in versions if not row["IsLatest"]],
            markers,
        )

    def count_versions(self, prefix=".asyncret/"):
        return tuple(map(len, self.list_versions(prefix)))

    def end_retention(self):
        """Stand in for the passing of a day, which is the shortest default retention."""
        self._configure_lock()
        for row in self.list_versions(".asyncret/")[1]:
            self.client.put_object_retention(
                Bucket=self.bucket,
                Key=row["Key"],
                VersionId=row["VersionId"],
                Retention={"Mode": "GOVERNANCE", "RetainUntilDate": datetime.now(UTC) + timedelta(seconds=2)},
                BypassGovernanceRetention=True,
            )
        time.sleep(2.5)

    def _configure_lock(self, **rule):
        configuration = {"ObjectLockEnabled": "Enabled", **rule}
        self.client.put_object_lock_configuration(Bucket=self.bucket, ObjectLockConfiguration=configuration)


@pytest.mark.parametrize("mode", ["versioned", "suspended", "locked"])
async def test_control_directory_after_runs_and_holds_has_only_current_records(minio_server, tmp_path, mode):
    experiment = Experiment(minio_server, mode, tmp_path)
    await experiment.run_rounds(2)
    if mode == "locked":
        assert experiment.count_versions(".asyncret/holds/") == (0, 2 * HOLDS_PER_ROUND, 2 * HOLDS_PER_ROUND)
        experiment.end_retention()
        await experiment.run_rounds(1)
    assert experiment.count_versions()[1:] == (0, 0)
    assert experiment.count_versions("runs/") == (1, 1, 0)


def print_counts(round_count):
    with run_server("minio") as server, tempfile.TemporaryDirectory() as directory:
        print("bucket, (current records, noncurrent versions, delete markers)")
        for mode in ("versioned", "suspended", "locked"):
            experiment = Experiment(server, mode, Path(directory))
            anyio.run(partial(experiment.run_rounds, round_count))
            print(mode, experiment.count_versions(), flush=True)
        experiment.end_retention()
        anyio.run(partial(experiment.run_rounds, 1))
        print("locked, one round after the retention", experiment.count_versions())


if __name__ == "__main__":
    print_counts(int(sys.argv[1]))
