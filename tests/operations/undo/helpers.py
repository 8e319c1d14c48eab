"""Options and setup that the undo tests share."""

from tests.support.fake_bucket import EXPIRED_AGE

FILES = {"layout": "files", "max_age": "7d"}
NATIVE = {"layout": "native", "max_age": "7d"}
DCP = {"layout": "torch-dcp", "keep_last": 1}


async def undo_run(bucket, run_id="r", **options):
    """Undo `run_id` with details, without waiting for its open waves."""
    async with bucket.open() as store:
        return await store.undo(run_id, details=True, wait=0, **options)


def add_three_checkpoints(bucket):
    """Add expired steps 1 to 3 of one task. Returns all the data keys."""
    for step in 1, 2, 3:
        bucket.add_dcp_checkpoint(f"t/step-{step}", age=EXPIRED_AGE - step)
    return bucket.get_data_keys()
