"""Loads the buckets in `released/`."""

import json
from pathlib import Path

from tests.support.fake_bucket import FakeBucket

RELEASED_DIRECTORY = Path(__file__).parent / "released"


def load_bucket(name, *, elapsed_seconds=60):
    """The bucket as it was saved, with its clock `elapsed_seconds` after the last write."""
    is_versioned = name.endswith("-versioned")
    fake_bucket = FakeBucket(versioned=is_versioned, honours_conditions=not is_versioned)
    rows = [json.loads(line) for line in (RELEASED_DIRECTORY / f"{name}.jsonl").read_text().splitlines()]
    fake_bucket.time = max(modified for _, modified, _ in rows) + elapsed_seconds
    for key, modified, text in rows:
        fake_bucket._push(key, None if text is None else text.encode(), fake_bucket.time - modified)
    return fake_bucket
