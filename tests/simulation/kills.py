"""Kills `asyncret collect` on a real server: python -m tests.simulation.kills minio --count 200"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random

import anyio
from anyio.to_thread import run_sync

import asyncret
from asyncret.cli import main as run_cli
from asyncret.coordination.attempts import is_wave_key
from asyncret.core.model import DATA_CLASSES
from asyncret_backends.tasks import open_task_group
from tests.simulation.soak import parse_positive_int
from tests.simulation.stripping import get_optimizer_keys, get_saved_keys, get_weight_keys
from tests.support.fake_bucket import build_manifest, get_dcp_keys
from tests.support.launch import run_server

CONFIG = f"""
rules = [
    {{match = "runs/**", layout = "torch-dcp", corpus = "swarm"}},
    {{match = "kept/**", layout = "torch-dcp", settle = "1s", drop_optimizer_after = "1s"}},
    {{match = "**", layout = "native"}},
]
[[policies]]
corpus = "swarm"
version = "1"
settle = "1s"
max_age_seconds = {{{", ".join(f'{name} = "1s"' for name in DATA_CLASSES)}}}
"""
EXPIRY_SECONDS = 2.1  # the max age, plus the store's one-second time resolution
RUN_ID = "trial"
KILLS_PER_RUN = 3
RUNS_PER_TIMING = 12
COMMITS_PER_RUN = 4
BLOB_KEYS = [f"swarm/native_resume/{number:02}" for number in range(16)]
# Each even manifest references its predecessor, so that the manifests have two levels.
MANIFEST_REFERENCES = {
    f"swarm/manifests/t/{n}.json": BLOB_KEYS[n : n + 2] + [f"swarm/manifests/t/{n - 1}.json"] * (n % 2 == 0)
    for n in range(1, 8)
}
DCP_CHECKPOINTS = [f"runs/a/step-{step}" for step in range(1, 6)]
REQUIRED_KEYS = {checkpoint: get_dcp_keys(checkpoint) for checkpoint in DCP_CHECKPOINTS} | {
    key: [key, *references] for key, references in MANIFEST_REFERENCES.items()
}
KEPT_CHECKPOINTS = [f"kept/a/step-{step}" for step in range(1, 5)]  # all but the last are stripped
REQUIRED_KEYS |= {checkpoint: get_saved_keys(checkpoint) for checkpoint in KEPT_CHECKPOINTS}
WEIGHT_KEYS = {key for checkpoint in KEPT_CHECKPOINTS for key in get_weight_keys(checkpoint)}
INITIAL_KEYS = {*BLOB_KEYS, *(key for keys in REQUIRED_KEYS.values() for key in keys)}
LATEST_KEYS = {
    *REQUIRED_KEYS[DCP_CHECKPOINTS[-1]],
    *REQUIRED_KEYS[max(MANIFEST_REFERENCES)],
    *REQUIRED_KEYS[KEPT_CHECKPOINTS[-1]],
}

# Forked with the library loaded, since importing it takes longer than the run.
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    ["tests.simulation.soak", "tests.support.launch", "asyncret.cli.output.report", "asyncret_backends.s3"]
)


def _run_cli_process(arguments, environment, stderr):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(stderr.fileno(), 2)
    sys.argv = ["asyncret", *arguments]
    run_cli()


def _assert_no_partial_checkpoint(keys):
    for name, required_keys in REQUIRED_KEYS.items():
        if name in keys or f"{name}/.metadata" in keys:
            lost_keys = set(required_keys) - keys
            assert not lost_keys, f"{name} looks complete without {lost_keys}"


class KilledRun:
    """One run in a bucket of its own, since a killed wave blocks holds on its keys for 22 minutes."""

    def __init__(self, server, config_path, random, counts, *, has_archive):
        self._server = server
        self._config_path = config_path
        self._random = random
        self._counts = counts
        self._bucket = server.create_bucket(versioned=server.name == "minio")
        self._archive_bucket = server.create_bucket() if has_archive else None
        if has_archive:
            self._config_path = config_path.with_name(f"{self._archive_bucket}.toml")
            self._config_path.write_text(f'archive_to = "s3://{self._archive_bucket}"\n{CONFIG}')
        self._committed = {}
        self._dead_waves = set()
        self._is_finished = False
        server.put(self._bucket, {blob: blob.encode() for blob in BLOB_KEYS})
        for sequence, (key, references) in enumerate(MANIFEST_REFERENCES.items(), 1):
            server.put(self._bucket, {key: build_manifest("t", sequence, references)})
        for checkpoint in (*DCP_CHECKPOINTS, *KEPT_CHECKPOINTS):
            server.put(self._bucket, dict.fromkeys(REQUIRED_KEYS[checkpoint], b"weights"))
        self._bodies = {key: server.get(self._bucket, key) for key in INITIAL_KEYS if has_archive}
        self._expires_at = anyio.current_time() + EXPIRY_SECONDS

    async def execute(self, delays):
        """Kill an attempt after each delay, then let one finish. Returns the duration of the last."""
        await anyio.sleep_until(self._expires_at)
        async with self._open_store() as store:
            async with open_task_group() as group:
                group.start_soon(self._run_committer, store)
                group.start_soon(self._run_restorer, store)
                for delay in (*delays, None):
                    duration = await self._run_attempt(delay)
                    if duration is not None:
                        break
                    await self._check_after_kill(store)
                self._is_finished = True
            keys = await self._check_checkpoints(store)
            self._check_journal(await self._read_journal(store), keys)
        self._counts["runs"] += 1
        return duration

    async def _run_attempt(self, delay):
        """Return the seconds since the attempt printed its run id, or None if `delay` passed first."""
        arguments = [
            "collect",
            f"s3://{self._bucket}",
            "--config",
            str(self._config_path),
            "--run-id",
            RUN_ID,
        ]
        reader, writer = FORK_SERVER.Pipe(duplex=False)
        process = FORK_SERVER.Process(target=_run_cli_process, args=(arguments, self._server.env(), writer))
        with reader, open(reader.fileno(), closefd=False) as stderr:
            with writer:
                await run_sync(process.start)
            try:
                first_line = await run_sync(stderr.readline)
                started_at = anyio.current_time()
                await run_sync(process.join, delay)
            finally:
                process.kill()
                process.join()
            assert process.exitcode in (0, -signal.SIGKILL), first_line + stderr.read()
        return None if process.exitcode else anyio.current_time() - started_at

    async def _run_committer(self, store):
        while not self._is_finished and len(self._committed) < COMMITS_PER_RUN:
            await anyio.sleep(self._random.uniform(0, 0.6))
            blobs = self._random.sample(BLOB_KEYS, 2)
            try:
                task = f"live-{len(self._committed)}"
                checkpoint = await store.commit(task, {blob: blob.encode() for blob in blobs}, wait=0.2)
            except asyncret.HoldPending:
                self._counts["commits refused"] += 1
            else:
                self._committed[checkpoint.checkpoint_id] = blobs
                self._counts["commits granted"] += 1

    async def _run_restorer(self, store):
        while not self._is_finished:
            await anyio.sleep(self._random.uniform(0, 0.6))
            checkpoint = self._random.choice(list(REQUIRED_KEYS))
            try:
                async with store.hold(checkpoint, wait=0.2):
                    await anyio.sleep(self._random.uniform(0, 0.2))
                    for key in REQUIRED_KEYS[checkpoint]:
                        assert await store.context.bucket_target.bucket.get(key), (
                            f"a restore of {checkpoint} lost {key}"
                        )
                self._counts["restores granted"] += 1
            except asyncret.RetentionRefused:
                self._counts["restores refused"] += 1

    async def _read_journal(self, store):
        journal = asyncret.ObjectJournal(store.context.bucket_target.bucket, ".asyncret/journals/")
        return [entry async for entries in journal.read(RUN_ID) for entry in entries]

    async def _check_checkpoints(self, store):
        """Assert that kept checkpoints exist, and that none is partial. Returns all keys."""
        committed = {key for name, blobs in self._committed.items() for key in (name, *blobs)}
        keys = {entry.key for entry in await store.context.bucket_target.bucket.list_prefix("")}
        lost_keys = (LATEST_KEYS | WEIGHT_KEYS | committed) - keys
        assert not lost_keys, f"lost {lost_keys}"
        _assert_no_partial_checkpoint(keys)
        await self._check_stripped(keys)
        if self._archive_bucket:
            await run_sync(self._check_archive, INITIAL_KEYS - keys)
        return keys

    async def _check_stripped(self, keys):
        """Assert that each checkpoint that has lost an optimizer file is known to be stripped."""
        async with self._open_store(config=self._config_path) as planner:
            stripped_ids = {item.id for item in (await planner.plan()).checkpoints if item.is_stripped}
        for checkpoint in KEPT_CHECKPOINTS:
            if not keys.issuperset(REQUIRED_KEYS[checkpoint]):
                assert f"{checkpoint}/" in stripped_ids, f"{checkpoint} was stripped without a record"
                is_partial = not keys.isdisjoint(get_optimizer_keys(checkpoint))
                self._counts[f"checkpoints seen {'partly' if is_partial else 'fully'} stripped"] += 1

    def _open_store(self, **options):
        server = self._server
        return asyncret.open(
            f"s3://{self._bucket}", session=server.session(), endpoint_url=server.endpoint, **options
        )

    def _check_archive(self, deleted_keys):
        """Assert that each of `deleted_keys` has an exact copy, and that no copy is a partial checkpoint."""
        archived_keys = self._server.keys(self._archive_bucket) & INITIAL_KEYS
        assert deleted_keys <= archived_keys, f"deleted without a copy: {deleted_keys - archived_keys}"
        _assert_no_partial_checkpoint(archived_keys)
        for key in archived_keys:
            assert self._server.get(self._archive_bucket, key) == self._bodies[key], (
                f"the copy of {key} differs"
            )

    async def _check_after_kill(self, store):
        keys = await self._check_checkpoints(store)
        journal = await self._read_journal(store)
        planned = {key for entry in journal if entry["op"] == "planned" for key in entry["eligible"]}
        unplanned = INITIAL_KEYS - keys - planned
        assert not unplanned, f"deleted without a plan: {unplanned}"
        unsettled = planned - {entry.get("object_id") for entry in journal}
        waves = {key for key in keys if is_wave_key(key)}
        if not planned:
            phase = "before the plan was journaled"
        elif not unsettled:
            phase = "after the last outcome was journaled"
        elif waves <= self._dead_waves:
            phase = "with a plan, outside a wave"
        elif unsettled - keys:
            phase = "in a wave, with deletes not yet journaled"
        else:
            phase = "in a wave, with all deletes journaled"
        self._dead_waves = waves
        self._counts.update(["kills", f"kills {phase}"])

    def _check_journal(self, journal, keys):
        (plan,) = (entry for entry in journal if entry["op"] == "planned")
        outcomes = [(entry["object_id"], entry["op"]) for entry in journal if "object_id" in entry]
        assert sorted(key for key, _ in outcomes) == sorted(plan["eligible"]), json.dumps(journal)
        removed_keys = {key for key, operation in outcomes if operation in ("deleted", "absent")}
        reuploaded_keys = {blob for blobs in self._committed.values() for blob in blobs}
        assert INITIAL_KEYS - keys == removed_keys - reuploaded_keys, (
            f"the journal and the bucket differ: {journal}"
        )
        self._counts.update(f"objects journaled {operation}" for _, operation in outcomes)


async def run_trial(server, kill_count, seed=0, *, has_archive=False):
    """Return the event counts. Raises `AssertionError` if an object is lost or a delete is not journaled."""
    random = Random(seed)
    counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "asyncret.toml")
        config_path.write_text(CONFIG)
        next_run = KilledRun(server, config_path, random, counts, has_archive=has_archive)
        while counts["kills"] < kill_count:
            run = next_run
            # Populated one run ahead, so that its objects expire meanwhile.
            next_run = KilledRun(server, config_path, random, counts, has_archive=has_archive)
            if counts["runs"] % RUNS_PER_TIMING == 0:
                duration = await run.execute([])
            else:
                delay_count = min(kill_count - counts["kills"], KILLS_PER_RUN)
                await run.execute([random.uniform(0, duration) for _ in range(delay_count)])
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.kills", description=__doc__)
    parser.add_argument("server", choices=("minio", "moto", "seaweedfs"), help="started on loopback")
    parser.add_argument("--count", type=parse_positive_int, default=200, help="how many kills")
    parser.add_argument("--archive", action="store_true", help="copy to another bucket before deleting")
    options = parser.parse_args()
    with run_server(options.server) as server:
        environment = server.env()
        os.environ.clear()
        os.environ.update(environment)
        counts = anyio.run(partial(run_trial, has_archive=options.archive), server, options.count)
    for name, count in sorted(counts.items()):
        print(f"{count:>8,}  {name}")
    print("nothing was lost, and every journal agrees with its bucket")


if __name__ == "__main__":
    main()
