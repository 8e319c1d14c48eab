"""The ids and control keys of a sharded run. Shard N of run R is journaled as the run `R@N`."""

import re

from asyncret.core.errors import InvalidInput

SHARDS_PREFIX = "shards/"
MAX_SHARDED_RUN_ID_LENGTH = 94  # leaves room for the shard's suffix


def get_shards_key(run_id: str) -> str:
    """Return the key of the record that lists the run's shards, relative to the control directory."""
    return f"{SHARDS_PREFIX}{run_id}.json"


def get_shard_run_ids(run_id: str, shard_count: int) -> list[str]:
    return [f"{run_id}@{index}" for index in range(shard_count)]


def get_plan_run_ids(run_id: str, shard_count: int) -> list[str]:
    """Return the ids of the journals that contain the run's keys: its shards', or else its own."""
    return get_shard_run_ids(run_id, shard_count) or [run_id]


def reject_shard_run_id(run_id: str) -> None:
    """Reject a shard's id.

    Run alone, a shard could delete before every shard is sealed, or before the manifests are deleted.
    """
    if re.search(r"@[0-9]+\Z", run_id):
        raise InvalidInput(
            f"run id {run_id!r} ends in @<number>, which is reserved for shards; give the whole run's id"
        )
