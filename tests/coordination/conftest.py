import pytest

from tests.coordination.helpers import add_checkpoints


@pytest.fixture
def bucket(fake_bucket):
    """A bucket with the checkpoints team/run/step-1, step-10 and step-20."""
    return add_checkpoints(fake_bucket)
