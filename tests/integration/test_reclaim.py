"""Undo, purging, uploads, Object Lock, verify, doctor and the IAM policies, on real servers."""

import json
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import asyncret
from tests.support import cli
from tests.support.fake_bucket import build_manifest, get_dcp_keys
from tests.support.launch import find_program
from tests.support.servers import Server

pytestmark = pytest.mark.anyio
IAM_DIRECTORY = Path(__file__).parents[2] / "docs/guides/iam"
FILES = {"layout": "files", "max_age": "1s"}
EXPIRY_SECONDS = 2.1  # longer than an age of 1s, on a store whose timestamps are whole seconds


@pytest.fixture(params=["minio_server", "moto_server"])
def server(request):
    return request.getfixturevalue(request.param)


def open_store(server, bucket, **options):
    return asyncret.open(
        f"s3://{bucket}/runs", session=server.session(), endpoint_url=server.endpoint, **options
    )


async def collect_bucket(server, bucket, **options):
    async with open_store(server, bucket, **options) as store:
        return await store.collect(details=True)


def list_version_keys(server, bucket):
    response = server.client.list_object_versions(Bucket=bucket, Prefix="runs/")
    return sorted(row["Key"] for row in (*response.get("Versions", ()), *response.get("DeleteMarkers", ())))


def start_upload(server, bucket, key):
    upload_arguments = {"Bucket": bucket, "Key": key}
    upload_arguments["UploadId"] = server.client.create_multipart_upload(**upload_arguments)["UploadId"]
    server.client.upload_part(**upload_arguments, PartNumber=1, Body=b"part")
    return upload_arguments


def get_statuses(checks):
    return {check["name"]: check["status"] for check in checks["checks"]}


async def test_versioned_bucket_delete_then_undo_then_purge_frees_bytes(server):
    bucket = server.create_bucket(versioned=True)
    blob = "runs/swarm/native_resume/é +%20"
    old_manifest = "runs/swarm/manifests/t/1.json"
    latest_manifest = "runs/swarm/manifests/t/2.json"
    server.put(bucket, {blob: b"123", old_manifest: build_manifest("t", 1, [blob[5:]])})
    server.put(bucket, {blob: b"12345"})
    server.put(bucket, {latest_manifest: build_manifest("t", 2, [])})
    time.sleep(EXPIRY_SECONDS)
    native = {"layout": "native", "max_age": "1s"}
    first_report = await collect_bucket(server, bucket, **native)
    assert (first_report.totals.deleted, first_report.totals.freed_bytes, first_report.warnings) == (2, 0, [])

    async with open_store(server, bucket) as store:
        undo_report = await store.undo(first_report.run_id)
        assert undo_report.restored == 2
        assert (await store.verify()).ok
        assert (await collect_bucket(server, bucket, **native)).totals.deleted == 0
        await store.release_hold(undo_report.hold_id)
    assert server.get(bucket, blob) == b"12345"

    await collect_bucket(server, bucket, **native)
    time.sleep(EXPIRY_SECONDS)
    purged = await collect_bucket(server, bucket, **native, purge_after="1s")
    assert (purged.totals.freed_bytes, purged.purged_versions) == (first_report.hidden_bytes + 3, 5)
    assert list_version_keys(server, bucket) == [latest_manifest]


def test_undo_killed_run_restores_without_waiting(minio_server):
    server, bucket = minio_server, minio_server.create_bucket(versioned=True)
    keys = {key for step in range(12) for key in get_dcp_keys(f"runs/t/step-{step}", ranks=19)}
    server.put(bucket, dict.fromkeys(keys, b"weights"))
    time.sleep(EXPIRY_SECONDS)
    run = (f"s3://{bucket}/runs", "--run-id", "r")
    options = ("--layout", "torch-dcp", "--keep-last", "1", "--settle", "1s", "--max-rate", "40")
    with cli.start("collect", *run, *options, server=server) as process:
        while len(server.keys(bucket, "runs/")) > len(keys) - 41:
            assert process.poll() is None, process.communicate()
        process.kill()
    report = cli.run_json("undo", *run, "--hold-for", "2d", server=server)
    assert report["restored"] + report["not_restored"].get("deferred", 0) > 40
    assert report["hold_ends_at"] == pytest.approx(time.time() + 2 * 86_400, abs=60)
    assert cli.run_json("collect", *run, *options, server=server)["abandoned"]
    # Only a wave that was open at the kill is deferred, and none of its checkpoints has a marker.
    hidden_keys = keys - server.keys(bucket, "runs/")
    assert len(hidden_keys) == report["not_restored"].get("deferred", 0) <= 40
    assert {key.rpartition("/")[0] + "/.metadata" for key in hidden_keys} <= hidden_keys


async def test_purge_null_version_requires_versioning_enabled(minio_server):
    server, bucket = minio_server, minio_server.create_bucket()

    def set_versioning(status):
        server.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})

    server.put(bucket, {"runs/a": b"first"})
    set_versioning("Enabled")
    server.put(bucket, {"runs/a": b"second"})
    time.sleep(EXPIRY_SECONDS)
    for status, purged in ("Suspended", 0), ("Enabled", 1):
        set_versioning(status)
        report = await collect_bucket(server, bucket, layout="files", purge_after="1s", guard="recheck")
        assert report.purged_versions == purged
    assert server.get(bucket, "runs/a") == b"second"


async def test_abort_upload_uses_age_of_newest_part(server):
    bucket = server.create_bucket()
    _, slow_upload, _ = (start_upload(server, bucket, key) for key in ("runs/a b+é", "runs/slow", "runs-2/a"))
    time.sleep(EXPIRY_SECONDS)
    options = {"layout": "files", "abort_uploads_after": "1s", "guard": "recheck"}
    async with open_store(server, bucket, **options, dry_run=True) as store:
        assert (await store.collect("r")).totals.eligible == 2
    server.client.upload_part(**slow_upload, PartNumber=2, Body=b"more")
    async with open_store(server, bucket, **options) as store:
        report = await store.collect("r")
    assert (report.aborted_uploads, report.totals.skipped, report.totals.freed_bytes) == (1, 1, 4)
    remaining_uploads = server.client.list_multipart_uploads(Bucket=bucket)["Uploads"]
    assert sorted(upload["Key"] for upload in remaining_uploads) == ["runs-2/a", "runs/slow"]


async def test_object_lock_protected_objects_are_reported_as_kept_and_never_hidden(server):
    bucket, client = f"test-{uuid.uuid4().hex}", server.client
    client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    retention = {
        "ObjectLockMode": "GOVERNANCE",
        "ObjectLockRetainUntilDate": datetime.now(UTC) + timedelta(days=1),
    }
    locks = {
        "held": {"ObjectLockLegalHoldStatus": "ON"},
        "retained": retention,
        "hidden": retention,
        "free": {},
    }
    for name, lock in locks.items():
        client.put_object(Bucket=bucket, Key=f"runs/{name}", Body=b"x", ChecksumAlgorithm="CRC32", **lock)
    client.delete_object(Bucket=bucket, Key="runs/hidden")
    time.sleep(EXPIRY_SECONDS)

    async with open_store(server, bucket, **FILES) as store:
        explanation = await store.explain("retained")
    assert (explanation.reason, explanation.outlook) == (
        "not_expired",
        "It is kept until the store's lock ends.",
    )
    dry_run = await collect_bucket(server, bucket, **FILES, dry_run=True)
    report = await collect_bucket(server, bucket, **FILES, purge_after="1s")

    assert dry_run.decisions == {"free": "eligible", "held": "evidence_hold", "retained": "not_expired"}
    assert (report.deleted, report.totals.failed) == (["free"], 0)
    assert (report.decisions["held"], report.decisions["retained"]) == ("evidence_hold", "not_expired")
    assert report.warnings == ["Object Lock keeps 3 objects or versions that had expired"]
    assert server.keys(bucket, "runs/") == {"runs/held", "runs/retained"}
    assert list_version_keys(server, bucket).count("runs/hidden") == 2


def test_doctor_missing_guard_and_overlapping_lifecycle_rule_are_reported(minio_server):
    bucket = minio_server.create_bucket()
    rules = [
        {"ID": name, "Status": status, "Filter": {"Prefix": prefix}, "Expiration": {"Days": 30}}
        for name, status, prefix in [
            ("expire", "Enabled", "ru"),
            ("off", "Disabled", ""),
            ("elsewhere", "Enabled", "runs-2"),
        ]
    ]
    minio_server.client.put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": rules}
    )
    checks = cli.run_json("doctor", f"s3://{bucket}/runs", server=minio_server, expect=1)["checks"]
    guard, lifecycle = (check["message"] for check in checks if check["status"] != "ok")
    assert "--guard recheck" in guard
    assert "'expire' deletes objects in the target after 30 days" in lifecycle


def create_user(server, role, bucket, directory):
    """Create a user who has only the documented policy of `role`. Returns `server` as that user."""
    name, secret = f"{role}-{bucket}", uuid.uuid4().hex
    (policy := directory / f"{role}.json").write_text(
        (IAM_DIRECTORY / policy.name).read_text().replace(":::ckpt", f":::{bucket}")
    )
    root = server.endpoint.replace("://", f"://{server.access_key}:{server.secret_key}@")
    for arguments in (
        ("user", "add", "here", name, secret),
        ("policy", "create", "here", name, policy),
        ("policy", "attach", "here", name, "--user", name),
    ):
        command = [find_program("mc"), "--config-dir", directory / "mc", "admin", *arguments]
        subprocess.run(command, env=server.env() | {"MC_HOST_here": root}, check=True, capture_output=True)
    user = Server(server.name, server.endpoint)
    user.access_key, user.secret_key = name, secret
    return user


def test_iam_policy_of_each_role_allows_only_that_role(minio_server, tmp_path):
    server, bucket = minio_server, minio_server.create_bucket(versioned=True)
    for body in b"first", b"second":
        server.put(bucket, dict.fromkeys(["runs/a", "runs/held", "other/a"], body))
    start_upload(server, bucket, "runs/big")
    users = {role: create_user(server, role, bucket, tmp_path) for role in ("planner", "holder", "collector")}
    planner, holder, collector = ({"server": user} for user in users.values())
    target = f"s3://{bucket}/runs"
    options = ("--layout", "files", "--max-age", "1s", "--purge-after", "1s", "--abort-uploads-after", "1s")

    hold_id = cli.run("hold", "add", target, "held", "--kind", "evidence", **holder).stdout.strip()
    cli.run("hold", "add", target, "a", "--kind", "evidence", **planner, expect=1)
    for role in planner, holder:
        assert "denied" in cli.run("collect", target, *options, **role, expect=1).stderr
    assert get_statuses(cli.run_json("doctor", target, **planner, expect=1))["delete"] == "problem"
    plan = cli.run_json("plan", target, *options, **planner)
    assert (plan["totals"]["eligible"], plan["warnings"]) == (3, [])

    assert set(get_statuses(cli.run_json("doctor", target, *options, **collector)).values()) == {"ok"}
    report = cli.run_json("collect", target, *options, "--run-id", "r", **collector)
    assert (report["totals"]["deleted"], report["warnings"]) == (3, [])
    assert cli.run_json("undo", target, "--run-id", "r", **collector)["restored"] == 1
    cli.run("collect", f"s3://{bucket}/other", *options, **collector, expect=1)
    assert cli.run_json("verify", target, **planner)["ok"]
    cli.run("hold", "release", target, hold_id, **holder)

    assert list_version_keys(server, bucket) == ["runs/a", "runs/held", "runs/held"]
    assert server.keys(bucket, "other/") == {"other/a"}
    records = b"".join(server.get(bucket, key) for key in server.keys(bucket, ".asyncret/")).decode()
    assert not any(
        secret in records + json.dumps(report)
        for user in users.values()
        for secret in (user.access_key, user.secret_key)
    )
