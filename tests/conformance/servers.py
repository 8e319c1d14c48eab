"""Runs `asyncret conformance` on loopback servers: python -m tests.conformance.servers [SERVER ...]"""

import argparse
import json
import subprocess
import sys
import time
from typing import NamedTuple

from asyncret.cli.commands.maintenance import SUPPORT_LABELS
from tests.support import cli
from tests.support.launch import CONFORMANCE_SERVERS, run_server

NEIGHBOUR_KEY = "checks/neighbour"

# moto checks If-None-Match and writes in two steps, so two of its threads can both create a key.
INTERMITTENT_PROBLEMS = {("moto", "create-only race")}


class Expected(NamedTuple):
    """The result that docs/reference/stores.md states for one kind of bucket."""

    server: str
    is_versioned: bool
    guard: str
    missing_capabilities: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


EXPECTED_RESULTS = [
    Expected("moto", False, "etag", ("signature lifetime",)),
    Expected("moto", True, "etag", ("signature lifetime",)),
    Expected("minio", False, "recheck", ("conditional deletes",), ("refusal",)),
    Expected("minio", True, "versioned", ("conditional deletes",)),
    Expected("seaweedfs", False, "etag", ("listing order",)),
    Expected("seaweedfs", True, "etag", ("listing order",)),
    Expected(
        "localstack",
        False,
        "recheck",
        ("conditional deletes", "listing order", "signature lifetime"),
        ("refusal",),
    ),
    Expected("localstack", True, "versioned", ("conditional deletes", "listing order", "signature lifetime")),
    Expected(
        "garage",
        False,
        "recheck",
        ("create-only writes", "conditional deletes", "signature lifetime"),
        ("refusal", "refusal"),
    ),
]


def list_remaining_keys(server, bucket, is_versioned):
    if not is_versioned:
        return sorted(server.keys(bucket))
    listing = server.client.list_object_versions(Bucket=bucket)
    return [row["Key"] for name in ("Versions", "DeleteMarkers") for row in listing.get(name, ())]


def run_suite(server, is_versioned, *arguments):
    """Run the command on a new bucket. Returns its JSON, and the keys that it left beside one neighbour."""
    bucket = server.create_bucket(is_versioned)
    server.put(bucket, {NEIGHBOUR_KEY: b"neighbour"})
    command = [*cli.COMMAND, "conformance", f"s3://{bucket}/checks", "--json", *arguments]
    process = subprocess.run(command, env=server.env(), capture_output=True, text=True)
    assert process.stdout, process.stderr
    return json.loads(process.stdout), list_remaining_keys(server, bucket, is_versioned)


def find_differences(expected, document, remaining_keys):
    """Return a line for each way in which a result of `run_suite` differs from `expected`."""
    checks = [
        row for row in document["checks"] if (expected.server, row["name"]) not in INTERMITTENT_PROBLEMS
    ]
    resume_message = next((check["message"] for check in checks if check["name"] == "resume"), "")
    missing = tuple(row["name"] for row in document["capabilities"] if row["supported"] is False)
    comparisons = {
        "problems": ([check for check in checks if check["status"] == "problem"], []),
        "warnings": (
            tuple(check["name"] for check in checks if check["status"] == "warning"),
            expected.warnings,
        ),
        "missing capabilities": (missing, expected.missing_capabilities),
        "guard": (resume_message.partition(" guard")[0].rpartition(" ")[2], expected.guard),
        "remaining keys": (remaining_keys, [NEIGHBOUR_KEY]),
    }
    return [
        f"{name}: expected {expected_value}, got {value}"
        for name, (value, expected_value) in comparisons.items()
        if value != expected_value
    ]


def check_bucket(server, expected):
    """Run the suite and print its result. Returns whether that is the expected one."""
    started_at = time.monotonic()
    document, remaining_keys = run_suite(server, expected.is_versioned)
    kind = "versioned" if expected.is_versioned else "unversioned"
    print(f"{server.name}, {kind}: {time.monotonic() - started_at:.0f} s")
    for row in document["capabilities"]:
        print(f"  {row['name']}: {SUPPORT_LABELS[row['supported']]} ({row['evidence']}): {row['detail']}")
    for check in document["checks"]:
        if check["message"]:
            print(f"  {check['name']}: {check['status']}: {check['message']}")
    differences = find_differences(expected, document, remaining_keys)
    print("".join(f"  UNEXPECTED {line}\n" for line in differences), flush=True)
    return not differences


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance.servers", description=__doc__)
    parser.add_argument("servers", nargs="*", help=f"default: {' '.join(CONFORMANCE_SERVERS)}")
    names = parser.parse_args().servers or CONFORMANCE_SERVERS
    if unknown_names := set(names).difference(CONFORMANCE_SERVERS):
        parser.error(f"unknown servers: {', '.join(sorted(unknown_names))}")
    results = []
    for name in names:
        with run_server(name) as server:
            results += [check_bucket(server, row) for row in EXPECTED_RESULTS if row.server == name]
    print(f"{sum(results)} of {len(results)} buckets gave the expected result")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
