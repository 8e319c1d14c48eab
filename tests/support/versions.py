"""Acting on a versioned `FakeBucket` from outside a run."""

import inspect

from asyncret_backends.types import ObjectInfo


async def hide_key(bucket, key):
    """Put a delete marker on `key`, as another client would."""
    await bucket.remove([ObjectInfo(key, "", 0, 0)], conditional=False, deadline=bucket.time)


def before_purge(bucket, action, *, skip=0):
    """Run `action` once, just before a request that deletes versions by id, after `skip` such requests."""
    previous_hook = bucket.before_request
    purge_count = 0

    async def run_action(operation):
        nonlocal purge_count
        if operation == "purge":
            purge_count += 1
            if purge_count == skip + 1 and inspect.isawaitable(result := action()):
                await result
        await previous_hook(operation)

    bucket.before_request = run_action
