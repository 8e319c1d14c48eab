"""A one-node Ray cluster that uses only loopback addresses. Import this module before `ray`."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

os.environ |= {
    # It applies on Linux too. Without it, Ray replaces 127.0.0.1 by a routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "PYTHONPATH": str(Path(__file__).parent),  # so that workers can import `common`
}


@contextmanager
def run_cluster():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home_directory:
        # Without this file, Ray queries cloud metadata services, even with usage statistics disabled.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ["HOME"] = home_directory
        import ray

        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=100 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=home_directory,
        )
        try:
            yield
        finally:
            ray.shutdown()


def update_weight(weight):
    """One step of gradient descent on (weight - 3) ** 2."""
    return weight - 0.1 * 2 * (weight - 3)


def report_step(api, step, weight, loss):
    """Report a checkpoint through `api`, which is `ray.tune` or `ray.train`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, f"weight-{step}.txt").write_text(f"{weight:.17f}")
        metrics = {"val_loss": loss, "step": step, "weight": weight}
        api.report(metrics, checkpoint=api.Checkpoint.from_directory(directory))


def load_step(checkpoint):
    """Return the step and the weight in `checkpoint`."""
    with checkpoint.as_directory() as directory:
        (path,) = Path(directory).glob("weight-*.txt")
        return int(path.stem.partition("-")[2]), float(path.read_text())
