"""A short SIGKILL trial on each real server. `make kills` runs a long one."""

from functools import partial

import anyio
import pytest

from tests.simulation.kills import run_trial


@pytest.mark.parametrize("server_fixture", ["moto_server", "minio_server"])
def test_collect_killed_at_random_times_loses_nothing_and_journals_every_delete(request, server_fixture):
    counts = anyio.run(run_trial, request.getfixturevalue(server_fixture), 3)
    assert counts["kills"] == 3
    assert counts["objects journaled deleted"]
    assert counts["checkpoints seen fully stripped"]


def test_archiving_killed_at_random_times_deletes_nothing_without_its_copy(minio_server):
    counts = anyio.run(partial(run_trial, has_archive=True), minio_server, 3)
    assert counts["kills"] == 3
    assert counts["objects journaled deleted"]
