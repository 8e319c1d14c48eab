"""Writes `released/` with commit 07b8d6a, whose test helpers it imports. See README.md."""

import json
import tomllib
from pathlib import Path
from unittest.mock import patch

import anyio
from asyncret.sharding.coordinator import Coordinator
from asyncret.sharding.jobs import InProcess
from configurations import CONFIGURATIONS, compute_digest

import asyncret
from tests.layouts import listings
from tests.layouts.listings import each, files
from tests.support.world import HOUR, World, manifest

OUTPUT_DIRECTORY = Path(__file__).parent / "released"
DCP = CONFIGURATIONS["torch-dcp"]
STEPS = 10, 20, 30


def build_task(build_checkpoint):
    return each(build_checkpoint, *STEPS)


def build_native_checkpoint(step):
    blob_key = f"swarm/native_resume/{step}"
    return {blob_key: b"x", f"swarm/manifests/t/{step}.json": manifest("t", step, [blob_key])}


DCP_TASK = build_task(lambda step: listings.dcp(f"a/step-{step}", ".metadata"))
SNAP_TASK = build_task(lambda step: files(f"a/snap-{step}", "weights", "DONE"))
OBJECTS_BY_CONFIGURATION = {
    "torch-dcp": DCP_TASK,
    "huggingface": build_task(lambda step: listings.trainer(f"a/checkpoint-{step}")),
    "accelerate": build_task(lambda step: listings.accelerate(f"a/step_{step}")),
    "lightning": build_task(lambda step: files("a", listings.ckpt(step))),
    "orbax": build_task(lambda step: listings.orbax(f"a/{step}")),
    "deepspeed": build_task(lambda step: listings.deepspeed(f"a/global_step{step}"))
    | {"a/latest": b"global_step30"},
    "tensorflow": build_task(lambda step: listings.tensorflow(f"a/ckpt-{step}"))
    | {"a/checkpoint": listings.tensorflow_state("ckpt-30")},
    "ray-train": build_task(lambda step: files(f"a/{listings.ray_name(step)}", "model.pt"))
    | {"a/checkpoint_manager_snapshot.json": listings.ray_snapshot(30)},
    "megatron": build_task(lambda step: listings.megatron(f"a/iter_{step:07}"))
    | {"a/latest_checkpointed_iteration.txt": b"30"},
    "nemo": build_task(lambda step: listings.nemo(listings.gpt(1 / step, step))),
    "auto": DCP_TASK,
    "native": build_task(build_native_checkpoint),
    "files": files("logs", "1.txt", "2.txt"),
    "toml": SNAP_TASK,
    "python": SNAP_TASK,
}


def create_world(objects, **options):
    """Shortens the filler bytes of `objects`, so that the fixtures stay small."""
    return listings.world_of(
        {key: body if body.strip(b"x") else b"xxxx" for key, body in objects.items()}, **options
    )


def save_bucket(world, name):
    """Writes one line for each version, in the format that README.md describes."""
    versions = sorted((stored, key) for key, history in world._histories.items() for stored in history)
    rows = (
        [key, stored.modified, None if stored.body is None else stored.body.decode()]
        for stored, key in versions
    )
    (OUTPUT_DIRECTORY / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def save_before(world, operation, part_of_key, name):
    """Saves what a process would leave if it were killed just before this request."""
    world.before(operation, part_of_key, lambda: save_bucket(world, name))


async def generate_runs():
    for name, objects in OBJECTS_BY_CONFIGURATION.items():
        world = create_world(objects)
        await world.collect("dry", dry_run=True, **CONFIGURATIONS[name])
        save_before(world, "remove", "", f"runs/{name}")
        await world.collect("unfinished", **CONFIGURATIONS[name])
    for is_versioned in False, True:
        world = create_world(DCP_TASK, versioned=is_versioned, honours_conditions=not is_versioned)
        save_before(world, "remove", ".distcp", "partly-deleted" + "-versioned" * is_versioned)
        world.time += HOUR
        await world.collect("r", **DCP)
    save_bucket(world, "finished-versioned")


async def generate_sharded_runs():
    async def collect_sharded(world, run_id, **options):
        async with world.open(**DCP, **options) as store:
            collector, index = await store._writer()
            await Coordinator(collector, InProcess(collector)).collect(index, run_id, details=False)

    objects = DCP_TASK | {"b" + key[1:]: body for key, body in DCP_TASK.items()}
    world = create_world(objects)
    save_before(world, "put", "journals/r/", "sharded-unsealed")
    await collect_sharded(world, "r", dry_run=True)
    save_bucket(world, "sharded-dry")
    save_before(world, "remove", "b/", "sharded-unfinished")
    await collect_sharded(world, "r")


async def generate_holds():
    world = create_world(each(lambda step: listings.dcp(f"a/step-{step}", ".metadata"), 1, 2, 3, 4, 5))
    listings.fill(world, listings.dcp("ended/step-1", ".metadata") | {"swarm/native_resume/pinned": b"x"})
    async with world.open(**DCP) as store:
        await store.finish_task("ended")
        await store.add_hold("a/step-1", kind="evidence")
        await store.add_hold("a/step-2/.metadata", kind="restore", ttl="24h")
        async with store.hold("a/step-3", ttl="10m") as lease:
            world.time += 300
            await lease._renew()
            save_before(world, "put", "manifests/t/", "holds")
            await store.commit("t", ["swarm/native_resume/pinned"])


async def generate_checkpoints():
    async with (world := World()).open() as store:
        for number in 1, 2:
            async with store.checkpoint("t", metrics={"loss": 1 / number}) as checkpoint:
                await checkpoint.put("model/weights.bin", b"weights %d" % number)
                await checkpoint.put("config.json", b"{}")
    save_bucket(world, "checkpoints")


async def generate_history():
    async with (world := World()).open() as store, store.history(keep=2) as history:
        await history.mark_base_unavailable("session", "new.py")
        for turn in range(3):
            await history.commit(
                "session", {"app.py": b"turn %d" % turn, "same.py": b"same"}, id=f"turn-{turn}"
            )
    save_bucket(world, "history")


async def generate_data():
    async with (world := World()).open() as store, store.data() as data:
        for number in 1, 2:
            await data.put(
                "sales",
                b"v%d" % number,
                owner="etl",
                tags=["daily", "a=b"],
                content_type="text/csv",
                history=2,
            )
        await data.rename("sales", "revenue")
        await data.put("scratch", b"temporary", owner="etl", lifetime="job", run_id="1042")
    save_bucket(world, "data")


async def generate_file_journal():
    (path := OUTPUT_DIRECTORY / "file-journal.jsonl").unlink(missing_ok=True)
    world, journal = create_world(DCP_TASK | files("logs", "1.txt")), asyncret.FileJournal(path)
    await world.collect("finished", "logs/", journal=journal, **CONFIGURATIONS["files"])
    await world.collect("dry", journal=journal, dry_run=True, **DCP)
    save_bucket(world, "file-journal-bucket")


async def generate_configuration():
    (path := OUTPUT_DIRECTORY / "asyncret.toml").unlink(missing_ok=True)
    world = World()
    for step in range(1, 13):
        world.dcp(f"a/step-{step}", age=(400 * 24 - step) * HOUR, size=4, ranks=1)
    async with world.open() as store:
        await store.init(path)
    # A run's summary records the absolute path of its configuration.
    await world.collect("dry", config=tomllib.loads(path.read_text()), dry_run=True)
    save_bucket(world, "init-bucket")


async def generate_all():
    digests = {name: await compute_digest(options) for name, options in CONFIGURATIONS.items()}
    (OUTPUT_DIRECTORY / "digests.json").write_text(json.dumps(digests, indent=2) + "\n")
    await generate_runs()
    await generate_sharded_runs()
    await generate_holds()
    await generate_checkpoints()
    await generate_history()
    await generate_data()
    await generate_file_journal()
    await generate_configuration()


if __name__ == "__main__":
    (OUTPUT_DIRECTORY / "runs").mkdir(parents=True, exist_ok=True)
    with patch("getpass.getuser", return_value="user"), patch("socket.gethostname", return_value="example"):
        anyio.run(generate_all)
