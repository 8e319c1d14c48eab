"""Writing and inspecting checkpoints and histories."""

import hashlib

from asyncret.layouts.scope_keys import build_object_key

SCOPE_PREFIX = "swarm/asyncret-scopes/history-s/"  # of the history "s"


async def save_checkpoint(store, task_id="t", **files):
    async with store.checkpoint(task_id) as checkpoint:
        for name, body in files.items():
            await checkpoint.put(name, body)
    return checkpoint


async def commit_steps(history, steps, scope="s"):
    """Commit a boundary for each step, with one file that changes and one that does not."""
    for step in steps:
        await history.commit(scope, {"a.py": b"a%d" % step, "same": b"same"}, id=f"step-{step}")


async def list_steps(history, scope="s"):
    """Return the step of every stored boundary."""
    commits = await history.boundaries(scope, include_expired=True)
    return [int(commit.id.removeprefix("step-")) for commit in commits]


def get_object_key(body):
    """Return the key at which the history "s" stores `body`."""
    return build_object_key(SCOPE_PREFIX, hashlib.sha256(body).hexdigest())


def is_stored(fake_bucket, body):
    return any(key.endswith(hashlib.sha256(body).hexdigest()) for key in fake_bucket.get_data_keys())
