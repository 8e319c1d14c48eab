"""The server fixtures and the simulator's throttle."""

import pytest

from tests.support.s3sim import Sim, Throttle
from tests.support.servers import Server


@pytest.mark.parametrize("name", ["sim", "moto", "minio", "seaweedfs"])
def test_server_after_put_returns_the_objects(name: str, request: pytest.FixtureRequest) -> None:
    server: Server = request.getfixturevalue(f"{name}_server")
    bucket = server.create_bucket()
    objects = {f"runs/é {number}": b"x" * (number % 2) for number in range(40)}

    server.put(bucket, objects | {"other": b"other"})

    assert server.keys(bucket, "runs/") == set(objects)
    assert server.get(bucket, "other") == b"other"


def test_throttle_over_rate_refuses_only_that_partition(sim: Sim, sim_server: Server) -> None:
    now = 0.0
    sim.throttle = Throttle(rate=2, clock=lambda: now)
    keys = ["runs/a/1", "runs/a/2", "runs/a/deep/3", "runs/b/1"]
    sim.load((key, 0) for key in keys)

    def delete_all() -> dict[str, str]:
        batch = {"Objects": [{"Key": key} for key in sorted(sim.objects)]}
        response = sim_server.client.delete_objects(Bucket="bench", Delete=batch)
        return {row["Key"]: row["Code"] for row in response.get("Errors", ())}

    assert delete_all() == {"runs/a/deep/3": "SlowDown"}
    now += 0.5
    assert delete_all() == {}
    assert not sim.objects
