import pytest

from tests.support.fake_bucket import FakeBucket
from tests.support.receiver import run_receiver


@pytest.fixture
def receiver():
    with run_receiver() as receiver:
        yield receiver


@pytest.fixture
def bucket():
    """Two training runs, each with one expired checkpoint and its latest."""
    bucket = FakeBucket()
    for task in "a", "b":
        for step in 1, 2:
            bucket.add_dcp_checkpoint(f"{task}/step-{step}")
    return bucket
