"""Helpers that set up races and delay requests."""

from asyncret import Removal
from asyncret_backends.types import DeleteResult
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, SimulatedCrash, get_dcp_keys

STEP_1_KEYS = get_dcp_keys("run/step-1")


def add_two_checkpoints(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-1", age=EXPIRED_AGE + 60)
    fake_bucket.add_dcp_checkpoint("run/step-2")
    return fake_bucket


async def add_hold(fake_bucket, key, kind="restore", **options):
    async with fake_bucket.open() as store:
        return await store.add_hold(key, kind=kind, wait=0, **options)


def create_minio_like_bucket():
    return FakeBucket(honours_conditions=False, versioned=True)


def delay_delete(fake_bucket, key_substring, outcome="retried"):
    """Lose the response to the next delete of a matching key. Returns an async function that applies it.

    By `outcome`, a retry succeeds, the process is killed, or the wave's deadline passes.
    """
    remove, requests = fake_bucket.remove, []

    async def remove_unanswered(entries, **conditions):
        keys = {entry.key for entry in entries if ".asyncret/" not in entry.key}
        if requests or not any(key_substring in key for key in keys):
            return await remove(entries, **conditions)
        requests.append((entries, conditions["conditional"]))
        if outcome == "killed":
            raise SimulatedCrash
        is_late = outcome == "late"
        result = (
            DeleteResult(dict.fromkeys(keys, Removal.LATE))
            if is_late
            else await remove(entries, **conditions)
        )
        result.in_flight = keys
        return result

    async def land_delete():
        entries, conditional = requests[0]
        await remove(entries, conditional=conditional, deadline=fake_bucket.time)

    fake_bucket.remove = remove_unanswered
    return land_delete


def delay_put(fake_bucket, monkeypatch, key_substring):
    """The next write of a matching key succeeds on retry. Returns a function that applies its first try."""
    put, delayed_write = fake_bucket.put, []

    async def put_with_retry(key, body, **conditions):
        put_result = await put(key, body, **conditions)
        if delayed_write or key_substring not in key:
            return put_result
        delayed_write.extend((key, body))
        return put_result._replace(in_flight=True)

    monkeypatch.setattr(fake_bucket, "put", put_with_retry)
    return lambda: fake_bucket.add(*delayed_write)
