"""A bucket with three checkpoints in the target `runs/`, and an archive at `cold/`."""

from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, get_dcp_keys

TARGET = "runs/"
ARCHIVE = {"archive_to": "memory://cold"}
DCP = {"layout": "torch-dcp", "keep_last": 1, **ARCHIVE}
NATIVE = {"layout": "native", "max_age": "7d", **ARCHIVE}
FIRST_KEYS = get_dcp_keys("t/step-1")
EXPIRED_KEYS = FIRST_KEYS + get_dcp_keys("t/step-2")


class CopyingBucket(FakeBucket):
    """It also has the hook `before("copy", destination_key, ...)`, and records the order of the copies."""

    def __init__(self, **options):
        super().__init__(**options)
        self.copied: list[str] = []

    async def copy_object(self, source, key, **options):
        await self._run_hook("copy", [key])
        etag = await super().copy_object(source, key, **options)
        self.copied.append(key)
        return etag

    def read_objects(self, prefix):
        """Return the content of the data objects under `prefix`, by relative key."""
        keys = (key for key in self.get_data_keys() if key.startswith(prefix))
        return {key.removeprefix(prefix): self._get_current(key).body for key in keys}

    async def undo(self, run_id="r", prefix=TARGET, **options):
        async with self.open(prefix) as store:
            return await store.undo(run_id, details=True, wait=0, **options)


def create_bucket(**options):
    bucket = CopyingBucket(**options)
    for step in 1, 2, 3:
        for key in get_dcp_keys(f"t/step-{step}"):
            bucket.add(TARGET + key, key.encode(), age=EXPIRED_AGE - step)
    return bucket


def create_native_bucket():
    """Manifest 2 names manifest 1, and all three share a payload. Only manifest 3 is kept."""
    bucket = CopyingBucket()
    shared = bucket.add_blob("shared")
    first = bucket.add_manifest("t", 1, [shared, bucket.add_blob("a")])
    bucket.add_manifest("t", 2, [shared, first, bucket.add_blob("b")])
    bucket.add_manifest("t", 3, [shared, bucket.add_blob("c")])
    return bucket
