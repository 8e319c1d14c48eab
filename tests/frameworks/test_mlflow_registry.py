"""`protect_mlflow` against a real MLflow server on loopback. Run by `make test-frameworks`."""

import os
import signal
import subprocess
import time

import httpx
import pytest
import tenacity

from asyncret.sources.protection import mlflow_registry
from tests.frameworks.environments import ensure_environment
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE
from tests.support.launch import START_TIMEOUT_SECONDS, reserve_ports

SERVER_ENVIRONMENT = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@pytest.fixture
def server_url(tmp_path):
    """The server stores proxied artifacts in `store/proxied`."""
    python = ensure_environment("common")
    with reserve_ports() as port:
        options = {
            "--host": "127.0.0.1",
            "--port": port,
            "--workers": 1,
            "--backend-store-uri": f"sqlite:///{tmp_path}/mlflow.db",
            "--artifacts-destination": tmp_path / "store/proxied",
        }
        process = subprocess.Popen(
            [python, "-m", "mlflow", "server", *(str(part) for item in options.items() for part in item)],
            env=os.environ | SERVER_ENVIRONMENT | {"MLFLOW_TRACKING_URI": options["--backend-store-uri"]},
            cwd=tmp_path,
            start_new_session=True,
        )
        try:
            url = f"http://127.0.0.1:{port}"
            retrying = tenacity.Retrying(
                stop=tenacity.stop_after_delay(2 * START_TIMEOUT_SECONDS), wait=tenacity.wait_fixed(0.5)
            )
            retrying(lambda: httpx.get(f"{url}/health", trust_env=False).raise_for_status())
            yield url
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_collect_keeps_every_kind_of_registered_source(server_url, tmp_path, monkeypatch):
    def send_request(path, method="POST", **body):
        url = f"{server_url}/api/2.0/mlflow/{path}"
        response = httpx.request(method, url, json=body, trust_env=False, timeout=60)
        assert response.is_success, response.text
        return response.json()

    def create_run(**experiment):
        experiment_id = send_request("experiments/create", **experiment)["experiment_id"]
        start_time = int(time.time() * 1000)
        return send_request("runs/create", experiment_id=experiment_id, start_time=start_time)["run"]["info"]

    def log_model(run, name):
        fields = {"experiment_id": run["experiment_id"], "source_run_id": run["run_id"]}
        return send_request("logged-models", name=name, **fields)["model"]["info"]

    def upload_model(uri):
        """Return the key of the model's file in `root`."""
        if uri.startswith("mlflow-artifacts:/"):
            path = uri.removeprefix("mlflow-artifacts:/") + "/weights"
            url = f"{server_url}/api/2.0/mlflow-artifacts/artifacts/{path}"
            httpx.put(url, content=b"weights", trust_env=False, timeout=60).raise_for_status()
            key = f"proxied/{path}"
            assert (root / key).exists()
        else:
            key = os.path.relpath(uri.removeprefix("file://"), root) + "/weights"
        cli.write_files(root, [key], EXPIRED_AGE)
        return key

    def register_source(source, **fields):
        return send_request("model-versions/create", name="m", source=source, **fields)["model_version"]

    root = tmp_path / "store"
    send_request("registered-models/create", name="m")
    expected_keys = set()
    for run in (
        create_run(name="proxied"),
        create_run(name="direct", artifact_location=f"file://{root}/direct"),
    ):
        run_id, run_uri = run["run_id"], run["artifact_uri"]
        upload_model(f"{run_uri}/unregistered")
        upload_model(log_model(run, "unregistered")["artifact_uri"])
        by_id, by_name = log_model(run, "by-id"), log_model(run, "by-name")
        for source, uri in {
            f"{run_uri}/by-uri": f"{run_uri}/by-uri",
            f"runs:/{run_id}/by-run": f"{run_uri}/by-run",
            f"runs:/{run_id}/by-name": by_name["artifact_uri"],
            f"models:/{by_id['model_id']}": by_id["artifact_uri"],
        }.items():
            expected_keys.add(upload_model(uri))
            is_model_id = source.startswith("models:")
            register_source(source, **{"model_id": by_id["model_id"]} if is_model_id else {"run_id": run_id})
        # A promoted copy outlives the version that it was copied from.
        expected_keys.add(upload_model(f"{run_uri}/copied"))
        original = register_source(f"runs:/{run_id}/copied", run_id=run_id)["version"]
        register_source(f"models:/m/{original}", run_id=run_id)
        send_request("model-versions/delete", "DELETE", name="m", version=original)

    monkeypatch.setattr(mlflow_registry, "PAGE_SIZE", 3)
    options = "--layout", "files", "--max-age", "7d", "--protect-mlflow", server_url
    assert cli.run_json("plan", root / "proxied/1", *options)["totals"]["eligible"] == 2
    explanation = cli.run_json("explain", root, min(expected_keys), *options)
    assert f"of the model m at {server_url}" in explanation["detail"]
    report = cli.run_json("collect", root, *options)
    assert cli.list_files(root) == expected_keys
    assert (report["totals"]["deleted"], report["warnings"]) == (4, [])
