"""The pytest fixtures. Every pytest run loads this module, so it imports the library only in a fixture."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from asyncret.store import Store
    from asyncret.testing import MotoBucket


@pytest.fixture(scope="session")
def asyncret_endpoint() -> Iterator[str]:
    """The endpoint URL of a moto server that lasts for the test session."""
    from asyncret.testing import moto_server

    with moto_server() as endpoint_url:
        yield endpoint_url


@pytest.fixture
def asyncret_bucket(asyncret_endpoint: str) -> "MotoBucket":
    """A new, empty `MotoBucket`."""
    from asyncret.testing import moto_bucket

    return moto_bucket(asyncret_endpoint)


@pytest.fixture
async def asyncret_store(asyncret_bucket: "MotoBucket") -> AsyncIterator["Store"]:
    """An open `Store` on `asyncret_bucket`, with layout="native", max_age="7d" and deleting enabled."""
    async with asyncret_bucket.open(layout="native", max_age="7d", destructive=True) as store:
        yield store
