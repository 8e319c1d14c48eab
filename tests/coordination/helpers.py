"""A task with three expired checkpoints, the policy that collects it, and a bucket that denies access."""

from asyncret_backends.errors import AccessDenied
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket

DCP_POLICY = {"layout": "torch-dcp", "max_age": "7d"}


class RestrictedBucket(FakeBucket):
    """Denies `denied_operations` on the root's control directory."""

    denied_operations = ()

    def check_access(self, operation, key):
        if operation in self.denied_operations and key.startswith(".asyncret/"):
            raise AccessDenied(f"access denied to {key}")

    async def fetch_object_page(self, query):
        self.check_access("list", query.prefix)
        return await super().fetch_object_page(query)

    async def get(self, key, **options):
        self.check_access("get", key)
        return await super().get(key, **options)

    async def put(self, key, body, **options):
        self.check_access("put", key)
        return await super().put(key, body, **options)


def add_checkpoints(fake_bucket):
    for step in 1, 10, 20:
        fake_bucket.add_dcp_checkpoint(f"team/run/step-{step}", age=EXPIRED_AGE - step)
    return fake_bucket
