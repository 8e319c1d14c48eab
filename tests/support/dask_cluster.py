"""A Dask cluster on loopback, whose workers know one endpoint."""

from contextlib import contextmanager

from distributed import LocalCluster

from tests.support.servers import build_aws_environment


@contextmanager
def run_local_cluster(workers, endpoint):
    with LocalCluster(
        host="127.0.0.1",
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env=build_aws_environment(endpoint),
    ) as cluster:
        yield cluster
