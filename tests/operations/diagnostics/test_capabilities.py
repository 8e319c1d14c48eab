"""The capability table of `doctor`, and what a run does on a store that lacks a capability."""

import json
import math

import pytest

import asyncret
from asyncret_backends.s3 import backdating
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys
from tests.support.s3sim import BUCKET, build_error, get_signature_age

TARGET = f"s3://{BUCKET}/runs"
FLAGS = "--layout", "torch-dcp", "--max-age", "7d"
DAY = 86_400


def get_capabilities(server, target=TARGET, expect=0):
    document = cli.run_json("doctor", target, server=server, expect=expect)
    return {row.pop("name"): row for row in document["capabilities"]}


def get_support(capabilities):
    return {name: row["supported"] for name, row in capabilities.items()}


def load_checkpoints(sim):
    sim.load((key, EXPIRED_AGE) for step in (1, 2, 3) for key in get_dcp_keys(f"runs/llama/step-{step}"))


def record_writes(sim, key_substring):
    """Return a list that receives each JSON record as it is written to a matching key."""
    records = []
    put = sim.put

    def put_and_record(key, body=b"", age=0):
        if key_substring in key and body:
            records.append(json.loads(body))
        return put(key, body, age)

    sim.put = put_and_record
    return records


def is_backdated(request):
    return get_signature_age(request) > 600


def test_doctor_on_conforming_store_prints_table_and_leaves_no_probe(sim_server):
    output = cli.run("doctor", TARGET, server=sim_server).stdout
    assert "capability" in output
    assert "at most 15 minutes; a dead run's wave expires after 22 minutes" in output
    assert get_support(get_capabilities(sim_server)) == {
        "create-only writes": True,
        "conditional deletes": True,
        "listing order": True,
        "signature lifetime": True,
        "consistency": None,
    }
    assert sim_server.keys(BUCKET) == {".asyncret/control.json"}


def test_doctor_on_store_without_conditions_names_each_remedy(sim, sim_server):
    sim.honours_if_match = sim.honours_if_none_match = False
    capabilities = get_capabilities(sim_server, expect=1)
    for name, remedy in ("create-only writes", "--journal FILE"), ("conditional deletes", "--guard recheck"):
        assert (capabilities[name]["supported"], capabilities[name]["evidence"]) == (False, "probed")
        assert remedy in capabilities[name]["detail"]


def test_doctor_on_store_that_ignores_start_after_reports_no_order(sim, sim_server):
    list_page = sim.list_page
    sim.list_page = lambda query: list_page(query | {"start-after": ""})
    row = get_capabilities(sim_server)["listing order"]
    assert (row["supported"], row["evidence"]) == (False, "probed")


def test_doctor_with_read_only_credentials_reports_unknown_capabilities(sim, sim_server):
    sim.hook = lambda request: build_error(403, "AccessDenied") if request.operation == "put" else None
    assert set(get_support(get_capabilities(sim_server, expect=1)).values()) == {None}


def test_doctor_on_local_directory_reports_capabilities(tmp_path):
    support = get_support(get_capabilities(None, tmp_path))
    assert [name for name, supported in support.items() if not supported] == ["consistency"]


@pytest.mark.parametrize(
    ("lifetime", "finding", "expected_seconds"),
    [(900, "at most 15 minutes", 900), (DAY, "at most 24 hours", DAY), (math.inf, "over 24 hours", DAY)],
)
def test_collect_wave_lapses_after_the_probed_lifetime(sim, sim_server, lifetime, finding, expected_seconds):
    sim.signature_lifetime = lifetime
    assert get_capabilities(sim_server)["signature lifetime"]["detail"].startswith(finding)
    load_checkpoints(sim)
    waves = record_writes(sim, "~wave-")
    cli.run("collect", TARGET, *FLAGS, server=sim_server)
    assert {round(wave["lapses_at"] - wave["deadline"]) for wave in waves} == {expected_seconds + 305}


@pytest.mark.anyio
@pytest.mark.parametrize("lifetime", [900, DAY])
async def test_save_pin_outlasts_the_probed_lifetime(sim, sim_server, lifetime):
    sim.signature_lifetime = lifetime
    pins = record_writes(sim, "/holds/")
    async with asyncret.open(
        TARGET, endpoint_url=sim_server.endpoint, layout="native", max_age="7d"
    ) as store:
        await store.commit("task", {"swarm/native_resume/a": b"a"})
    assert {round(pin["grace"]) for pin in pins if "grace" in pin} == {lifetime + 305}


def test_collect_with_signer_that_cannot_backdate_assumes_the_longest_lifetime(sim, sim_server, monkeypatch):
    monkeypatch.setattr(backdating, "backdate_request", lambda request, signed_at: None)
    assert get_capabilities(sim_server)["signature lifetime"]["supported"] is None
    load_checkpoints(sim)
    waves = record_writes(sim, "~wave-")
    cli.run("collect", TARGET, *FLAGS, server=sim_server)
    assert {round(wave["lapses_at"] - wave["deadline"]) for wave in waves} == {DAY + 305}


def test_doctor_with_old_signature_rejected_as_bad_request_reports_the_lifetime(sim, sim_server):
    """Garage answers 400, where S3 answers 403 RequestTimeTooSkewed."""
    sim.signature_lifetime = math.inf
    sim.hook = lambda request: (
        build_error(400, "InvalidRequest") if get_signature_age(request) > DAY else None
    )
    assert get_capabilities(sim_server)["signature lifetime"]["detail"].startswith("at most 24 hours")


def test_doctor_with_denied_probe_listing_does_not_report_a_lifetime(sim, sim_server):
    sim.hook = lambda request: (
        build_error(403, "AccessDenied") if request.keys == [".asyncret/probes/"] else None
    )
    assert get_capabilities(sim_server)["signature lifetime"]["supported"] is None


def test_collect_on_known_server_sends_no_backdated_request(sim, sim_server):
    sim.server_name = "AmazonS3"
    load_checkpoints(sim)
    requests = []
    sim.hook = requests.append
    waves = record_writes(sim, "~wave-")
    cli.run("collect", TARGET, *FLAGS, server=sim_server)
    assert not any(map(is_backdated, requests))
    assert {round(wave["lapses_at"] - wave["deadline"]) for wave in waves} == {900 + 305}


def test_collect_on_tigris_is_refused_until_consistency_is_assumed(sim, sim_server):
    sim.server_name = "Tigris OS"
    load_checkpoints(sim)
    refusal = cli.run("collect", TARGET, *FLAGS, server=sim_server, expect=3).stderr
    assert f"asyncret control assume-consistent s3://{BUCKET}" in refusal
    assert len(sim_server.keys(BUCKET, "runs/")) == 9
    assert get_capabilities(sim_server, expect=1)["consistency"]["supported"] is False

    cli.run("control", "assume-consistent", f"s3://{BUCKET}", server=sim_server)
    assert get_capabilities(sim_server)["consistency"]["evidence"] == "assumed"
    cli.run("collect", TARGET, *FLAGS, server=sim_server)
    assert sim_server.keys(BUCKET, "runs/") == set(get_dcp_keys("runs/llama/step-3"))

    cli.run("control", "assume-consistent", TARGET, "--clear", server=sim_server)
    load_checkpoints(sim)
    cli.run("collect", TARGET, *FLAGS, server=sim_server, expect=3)
