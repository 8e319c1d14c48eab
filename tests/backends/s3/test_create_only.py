"""A store that ignores or rejects `If-None-Match` is refused wherever safety depends on it."""

import pytest

import asyncret
from asyncret_backends.errors import CreateOnlyUnsupported
from asyncret_backends.tasks import map_concurrently
from tests.backends.stores import open_server_bucket
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys
from tests.support.s3sim import BUCKET, build_error

pytestmark = pytest.mark.anyio

TARGET = f"s3://{BUCKET}/runs"
NATIVE = {"layout": "native", "max_age": "7d", "destructive": True}
DCP = {"layout": "torch-dcp", "max_age": "7d", "keep_last": 1, "destructive": True}


def is_create_only(request):
    return request.operation == "put" and "if-none-match" in request.headers


@pytest.fixture(params=["ignores", "rejects"])
def unsupported_server(request, sim):
    if request.param == "ignores":
        sim.honours_if_none_match = False
    else:
        sim.hook = lambda request: build_error(501, "NotImplemented") if is_create_only(request) else None


def open_target(server, **options):
    return asyncret.open(TARGET, endpoint_url=server.endpoint, **options)


async def save_checkpoint(store, weights):
    async with store.checkpoint("task") as writer:
        await writer.put("weights", weights)


def load_checkpoints(sim):
    sim.load((key, EXPIRED_AGE) for step in (1, 2, 3) for key in get_dcp_keys(f"runs/llama/step-{step}"))


async def test_save_eight_writers_are_all_refused(unsupported_server, sim_server):
    async def save(index):
        async with open_target(sim_server, **NATIVE) as store:
            with pytest.raises(asyncret.RetentionRefused, match="If-None-Match") as refusal:
                await save_checkpoint(store, bytes([index]))
        return refusal.value.reason

    assert await map_concurrently(save, range(8)) == ["no_create_only"] * 8
    assert not sim_server.keys(BUCKET, "runs/")


async def commit_objects(store):
    await store.commit("task", {"swarm/native_resume/a": b"a"})


async def put_data(store):
    async with store.data() as data:
        await data.put("report", b"a", owner="agent")


async def commit_history(store):
    async with store.history() as history:
        await history.commit("session", {"a.txt": b"a"})


@pytest.mark.parametrize("write", [commit_objects, put_data, commit_history])
async def test_numbered_record_is_refused_before_any_write(unsupported_server, sim_server, write):
    async with open_target(sim_server, **NATIVE) as store:
        with pytest.raises(asyncret.RetentionRefused, match="If-None-Match"):
            await write(store)
    assert not sim_server.keys(BUCKET, "runs/")


async def test_collect_with_default_journal_is_refused(unsupported_server, sim, sim_server):
    load_checkpoints(sim)
    async with open_target(sim_server, **DCP) as store:
        with pytest.raises(asyncret.RetentionRefused, match="--journal FILE"):
            await store.collect()
    assert sim_server.keys(BUCKET, ".asyncret/") == {".asyncret/control.json"}
    assert len(sim_server.keys(BUCKET, "runs/")) == 9


def test_cli_collect_with_object_journal_elsewhere_is_refused(unsupported_server, sim, sim_server):
    load_checkpoints(sim)
    flags = "--layout", "torch-dcp", "--max-age", "7d", "--journal", f"s3://{BUCKET}/journals"
    assert "If-None-Match" in cli.run("collect", TARGET, *flags, server=sim_server, expect=3).stderr
    assert len(sim_server.keys(BUCKET, "runs/")) == 9


async def test_collect_with_file_journal_deletes(unsupported_server, sim, sim_server, tmp_path):
    load_checkpoints(sim)
    async with open_target(sim_server, journal=tmp_path / "journal.jsonl", **DCP) as store:
        await store.collect()
    assert sim_server.keys(BUCKET, "runs/") == set(get_dcp_keys("runs/llama/step-3"))


async def test_doctor_reports_a_problem(unsupported_server, sim_server):
    async with open_target(sim_server) as store:
        checks = await store.doctor()
    assert [check.name for check in checks.checks if check.status == "problem"] == ["create-only writes"]


async def test_save_without_access_to_the_marker_is_not_acknowledged(sim, sim_server):
    sim.honours_if_none_match = False
    sim.put(".asyncret/control.json", b'{"format":1}')
    sim.hook = lambda request: (
        build_error(403, "AccessDenied")
        if is_create_only(request) and "control.json" in request.target
        else None
    )
    async with open_target(sim_server, **NATIVE) as store:
        with pytest.raises(CreateOnlyUnsupported):
            await save_checkpoint(store, b"a")


async def test_probe_on_a_conforming_store_costs_one_write(sim, sim_server):
    keys = []
    sim.hook = lambda request: keys.extend(request.keys) if is_create_only(request) else None
    async with open_target(sim_server, **NATIVE) as store:
        for index in range(3):
            await save_checkpoint(store, bytes([index]))
    assert [key for key in keys if "/manifests/" not in key] == [".asyncret/control.json"]
    assert len(keys) == 4


async def test_put_with_lost_response_to_the_verification_is_still_refused(sim, sim_server, fast_retries):
    sim.honours_if_none_match = False
    sim.hook = lambda request: setattr(request, "drop_response", sim.requests["put"] == 2)
    async with open_server_bucket(sim_server, BUCKET) as store:
        with pytest.raises(CreateOnlyUnsupported):
            await store.put("key", b"body", create_only=True)
