"""A `FakeBucket` that records which keys its requests return."""

from collections import Counter

from tests.support.fake_bucket import FakeBucket


class RecordingBucket(FakeBucket):
    """Counts how often each key is listed, and how often it is read."""

    def __init__(self, **options):
        super().__init__(**options)
        self.listed_keys = Counter()
        self.read_keys = Counter()

    async def fetch_object_page(self, request):
        page = await super().fetch_object_page(request)
        self.listed_keys.update(page.keys)
        return page

    async def get(self, key, **options):
        self.read_keys[key] += 1
        return await super().get(key, **options)

    def has_accessed(self, prefix):
        """Whether a key below `prefix` was listed or read."""
        return any(key.startswith(prefix) for key in (*self.listed_keys, *self.read_keys))
