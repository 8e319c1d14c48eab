"""Commands on buckets that demand headers, or that reject a part of the protocol."""

import json
import pickle
import time
import tomllib
from dataclasses import replace

import pytest

import asyncret
from asyncret.operations.connect import open_context
from asyncret_backends.s3 import copying
from tests.support import cli
from tests.support.aws_bucket import ACCOUNT_ID, build_error
from tests.support.aws_sim import (
    ACCESS_DENIED,
    COPIES,
    ENCRYPTION_HEADER,
    KMS_KEY_HEADER,
    NOT_IMPLEMENTED,
    WRITES,
)
from tests.support.s3sim import DAY
from tests.support.sharded_runs import collect_in_shards

KMS_KEY = f"arn:aws:kms:us-east-1:{ACCOUNT_ID}:key/1234abcd"
SETTINGS = {
    "server_side_encryption": "aws:kms",
    "sse_kms_key_id": KMS_KEY,
    "requester_pays": True,
    "expected_bucket_owner": ACCOUNT_ID,
}
SETTINGS_TOML = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SETTINGS.items())
FLAGS = ("--sse-kms-key-id", KMS_KEY, "--requester-pays", "--expected-bucket-owner", ACCOUNT_ID)
DEMANDS = {ENCRYPTION_HEADER: "aws:kms", KMS_KEY_HEADER: KMS_KEY}
TARGET = "s3://ckpt/runs"
POLICY = ("--layout", "files", "--max-age", "30d")
OBJECTS = [("runs/old", 40 * DAY, b"old"), ("runs/large", 40 * DAY, b"large"), ("runs/new", 0, b"new")]


@pytest.fixture
def bucket(aws):
    bucket = aws.add_bucket("ckpt")
    bucket.load(OBJECTS)
    return bucket


@pytest.fixture
def strict_bucket(aws, bucket):
    """The target's bucket and three others demand every setting."""
    bucket.is_requester_pays, bucket.demands = True, DEMANDS
    for name in "cold", "journal", "lists":
        aws.add_bucket(name, is_requester_pays=True, demands=DEMANDS)
    return bucket


def list_target(bucket):
    return {key.removeprefix("runs/") for key in bucket.objects if key.startswith("runs/")}


def assert_settings_on_every_request(aws):
    for request in aws.requests:
        assert request.status != 403
        assert request.headers["x-amz-expected-bucket-owner"] == ACCOUNT_ID
        assert ("x-amz-source-expected-bucket-owner" in request.headers) == (request.operation in COPIES)
        assert (KMS_KEY_HEADER in request.headers) == (request.operation in WRITES)
        assert len(request.checksum_headers) == 1 or not request.body


def test_commands_with_configured_settings_send_them_to_every_bucket(
    strict_bucket, aws, aws_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(copying, "MAX_SINGLE_COPY_BYTES", 4)
    strict_bucket.put("runs/listed", age=40 * DAY)
    aws.buckets["lists"].put("keep.txt", b"s3://ckpt/runs/listed\n")
    (tmp_path / "asyncret.toml").write_text(
        f'target = "{TARGET}"\n{SETTINGS_TOML}protect = ["s3://lists/keep.txt"]\n'
        '[[rules]]\nmatch = "**"\nlayout = "files"\nmax_age = "30d"\narchive_to = "s3://cold/runs"\n'
    )
    options = {"server": aws_server, "cwd": tmp_path}
    journal = ("--journal", "s3://journal/runs", "--run-id", "r")
    cli.run("doctor", **options)
    cli.run("hold", "add", TARGET, "new", "--kind", "evidence", **options)
    assert cli.run_json("collect", *journal, **options)["totals"]["archived"] == 2
    assert list_target(strict_bucket) == {"new", "listed"}
    cli.run("undo", *journal, **options)
    assert list_target(strict_bucket) == {"new", "listed", "old", "large"}
    assert {request.bucket for request in aws.requests} == set(aws.buckets)
    assert {request.operation for request in aws.requests} >= {*COPIES, *WRITES, "DeleteObjects"}
    assert_settings_on_every_request(aws)


def test_collect_repeated_copies_keep_their_signed_settings(bucket, aws, aws_server):
    bucket.load((f"runs/old-{index}", 40 * DAY, b"old") for index in range(40))
    aws.add_bucket("cold", is_requester_pays=True, demands={ENCRYPTION_HEADER: "AES256"})
    flags = ("--server-side-encryption", "AES256", *FLAGS[2:], "--archive-to", "s3://cold/runs")
    assert cli.run_json("collect", TARGET, *POLICY, *flags, server=aws_server)["totals"]["archived"] == 42
    for request in aws.get_requests("CopyObject"):
        assert (request.status, request.headers["x-amz-source-expected-bucket-owner"]) == (200, ACCOUNT_ID)


def test_flags_reach_the_written_configuration_and_the_resume_command(
    strict_bucket, aws, aws_server, tmp_path
):
    cli.run("init", TARGET, *FLAGS, "--config", tmp_path / "new.toml", server=aws_server)
    written = tomllib.loads((tmp_path / "new.toml").read_text())
    assert {name: written.get(name) for name in SETTINGS} == SETTINGS | {"server_side_encryption": None}
    cli.run("collect", TARGET, *POLICY, *FLAGS, "--dry-run", "--run-id", "r", server=aws_server)
    command = cli.run_json("runs", "show", TARGET, "r", *FLAGS, server=aws_server)["resume"]
    cli.run(*command.split()[1:], server=aws_server)
    assert list_target(strict_bucket) == {"new"}
    assert_settings_on_every_request(aws)


def block_until_next_write(aws):
    write_count = len(aws.get_requests("PutObject"))
    deadline = time.monotonic() + 10
    while len(aws.get_requests("PutObject")) == write_count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.anyio
async def test_keywords_reach_the_lease_thread(strict_bucket, aws, aws_server):
    connection = {"session": aws_server.session(), "endpoint_url": aws_server.endpoint}
    async with asyncret.open(TARGET, **connection, **SETTINGS) as store, store.hold("old", ttl="3s"):
        block_until_next_write(aws)  # so only the lease thread can renew
    assert_settings_on_every_request(aws)


@pytest.mark.anyio
@pytest.mark.parametrize("options", [SETTINGS, {"config": SETTINGS}], ids=["keywords", "config"])
async def test_settings_reach_dask_workers(strict_bucket, aws, aws_server, options):
    session = aws_server.session()
    connection = {"session": session, "endpoint_url": aws_server.endpoint, "scheduler": "tcp://127.0.0.1:1"}
    async with asyncret.open(TARGET, layout="files", max_age="30d", **connection, **options) as store:
        arguments = pickle.loads(pickle.dumps(store.context.options.scheduler.worker_arguments))
    async with open_context(replace(arguments, session=session)) as worker_context:
        await collect_in_shards(asyncret.Store(worker_context), "r")
    assert list_target(strict_bucket) == {"new"}
    assert_settings_on_every_request(aws)


@pytest.mark.parametrize(
    ("flags", "expected_texts"),
    [
        ((), ("AccessDenied (Access Denied)", "set requester_pays")),
        (("--requester-pays",), ("explicit deny in a resource policy", "set server_side_encryption")),
        ((*FLAGS[:-1], "999999999999"), ("expected_bucket_owner, 999999999999",)),
    ],
)
def test_collect_missing_setting_is_named_in_the_error(strict_bucket, aws_server, flags, expected_texts):
    stderr = cli.run("collect", TARGET, *POLICY, *flags, server=aws_server, expect=1).stderr
    assert all(text in " ".join(stderr.split()) for text in expected_texts), stderr
    assert set(strict_bucket.objects) == {row[0] for row in OBJECTS}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("server_side_encryption", "kms"),
        ("sse_kms_key_id", "key\r\nx-amz-acl: public-read"),
        ("sse_kms_key_id", ""),
        ("expected_bucket_owner", "12345"),
        ("expected_bucket_owner", ""),
    ],
)
def test_plan_invalid_setting_exits_2_without_a_request(aws, aws_server, tmp_path, name, value):
    config = tmp_path / "a.toml"
    config.write_text(f'max_age = "30d"\n{name} = {json.dumps(value)}\n')
    for arguments in ("--config", config), (*POLICY, f"--{name.replace('_', '-')}", value):
        assert name in cli.run("plan", TARGET, *arguments, server=aws_server, expect=2).stderr
    assert not aws.requests


def test_plan_kms_key_with_aes256_exits_2(aws_server):
    flags = ("--server-side-encryption", "AES256", "--sse-kms-key-id", KMS_KEY)
    assert "AES256" in cli.run("plan", TARGET, *POLICY, *flags, server=aws_server, expect=2).stderr


def test_commands_on_a_directory_bucket_succeed(aws, aws_server):
    bucket = aws.add_bucket("ckpt--use1-az4--x-s3", demands=DEMANDS)
    bucket.load(OBJECTS)
    aws.add_bucket("cold")
    arguments = ("s3://ckpt--use1-az4--x-s3/runs", *FLAGS)
    cli.run("doctor", *arguments, server=aws_server)
    cli.run("hold", "add", *arguments, "large", "--kind", "evidence", server=aws_server)
    policy = (*POLICY, "--archive-to", "s3://cold/runs", "--purge-after", "1d")
    assert cli.run_json("collect", *arguments, *policy, "--run-id", "r", server=aws_server)["guard"] == "etag"
    assert list_target(bucket) == {"new", "large"}
    cli.run("undo", *arguments, "--run-id", "r", server=aws_server)
    cli.run("verify", *arguments, server=aws_server)
    assert list_target(bucket) == {"new", "large", "old"}
    assert all(request.headers[KMS_KEY_HEADER] == KMS_KEY for request in aws.get_requests("CreateSession"))


def test_collect_list_permission_limited_to_the_prefix_succeeds(bucket, aws_server):
    bucket.listable_prefix = "runs/"
    cli.run("control", "create", TARGET, server=aws_server)
    cli.run("doctor", TARGET, server=aws_server)
    cli.run("collect", TARGET, *POLICY, server=aws_server)
    assert {"old", "large", "new"} & list_target(bucket) == {"new"}


def test_doctor_reads_denied_reports_a_problem(bucket, aws, aws_server):
    aws.hook = lambda request: ACCESS_DENIED if request.key.startswith("runs/") else None
    checks = cli.run_json("doctor", TARGET, server=aws_server, expect=1)["checks"]
    assert [check["name"] for check in checks if check["status"] == "problem"] == ["read"]


@pytest.mark.parametrize("single_delete", ["enforced", "ignored", "rejected"])
def test_collect_batch_etags_rejected_deletes_only_under_a_guard(bucket, aws, aws_server, single_delete):
    def reject_conditions(request):
        if b"<ETag>" in request.body:
            return build_error(400, "MalformedXML", "The XML you provided was not well-formed")
        is_rejected = single_delete == "rejected" and "if-match" in request.headers
        return build_error(400, "InvalidArgument", "Unknown header") if is_rejected else None

    aws.hook = reject_conditions
    bucket.honours_if_match = single_delete == "enforced"
    if single_delete == "enforced":
        assert cli.run_json("collect", TARGET, *POLICY, server=aws_server)["guard"] == "etag"
    else:
        assert "--guard recheck" in cli.run("collect", TARGET, *POLICY, server=aws_server, expect=3).stderr
        assert len(list_target(bucket)) == len(OBJECTS)
        cli.run("collect", TARGET, *POLICY, "--guard", "recheck", server=aws_server)
    assert list_target(bucket) == {"new"}


@pytest.mark.parametrize("body", [NOT_IMPLEMENTED.body, b""], ids=["document", "empty"])
def test_collect_conditional_put_rejected_names_a_working_option(bucket, aws, aws_server, tmp_path, body):
    rejection = NOT_IMPLEMENTED._replace(body=body)
    aws.hook = lambda request: rejection if "if-none-match" in request.headers else None
    stderr = cli.run("collect", TARGET, *POLICY, server=aws_server, expect=3).stderr
    assert "--journal" in stderr
    assert "501" in stderr
    assert len(list_target(bucket)) == len(OBJECTS)
    cli.run("collect", TARGET, *POLICY, "--journal", tmp_path / "journal.jsonl", server=aws_server)
    assert list_target(bucket) == {"new"}
