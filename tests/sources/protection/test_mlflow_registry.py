"""`protect_mlflow` against a small HTTP server. tests/frameworks has the test with a real MLflow."""

import logging
from dataclasses import dataclass, field

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import asyncret
from asyncret.sources.protection import mlflow_client
from tests.sources.protection.helpers import POLICY, add_training_run, get_steps

pytestmark = pytest.mark.anyio


@dataclass
class RegistryServer:
    """Serves one version on each page."""

    url: str = ""
    sources: list[str] = field(default_factory=list)
    responses: dict[str, dict] = field(default_factory=dict)  # for the other endpoints
    authorization: str | None = None
    last_page: dict | None = None  # the arguments of a response that replaces it

    async def handle_request(self, request):
        path = request.match_info["path"]
        if request.headers.get("Authorization") != self.authorization:
            return web.Response(status=401, text=f"rejected {request.headers.get('Authorization')}")
        if path != "model-versions/search":
            return web.json_response(self.responses.get(path), status=200 if path in self.responses else 404)
        index = int(request.query.get("page_token", 0))
        versions = [
            {"name": "m", "version": str(index + 1), "source": uri} for uri in self.sources[index:][:1]
        ]
        if index + 1 < len(self.sources):
            return web.json_response({"model_versions": versions, "next_page_token": str(index + 1)})
        if self.last_page:
            return web.Response(**self.last_page)
        return web.json_response({"model_versions": versions} if versions else {})


@pytest.fixture
async def registry(fake_bucket, monkeypatch):
    monkeypatch.setattr(mlflow_client, "RETRY_DELAY_SECONDS", 0)
    for name in "TOKEN", "USERNAME", "PASSWORD":
        monkeypatch.delenv(f"MLFLOW_TRACKING_{name}", raising=False)
    fake_bucket.url = "s3://models/"
    add_training_run(fake_bucket)
    registry = RegistryServer()
    application = web.Application()
    application.router.add_route("*", "/api/2.0/mlflow/{path:.*}", registry.handle_request)
    async with TestServer(application, host="127.0.0.1") as server:
        registry.url = str(server.make_url(""))
        yield registry


async def test_sources_on_all_pages_are_kept(fake_bucket, registry):
    registry.sources = ["s3://other/run-a", "runs:/abc/step-1", "models:/m-1", "s3://models/run-a/step-9"]
    registry.responses = {
        "runs/get": {"run": {"info": {"artifact_uri": "s3://models/run-a"}}},
        "model-versions/get-download-uri": {"artifact_uri": "models:/m-1"},
        "logged-models/m-1": {"model": {"info": {"artifact_uri": "s3://models/run-a/step-3"}}},
    }
    report = await fake_bucket.collect(**POLICY, protect_mlflow=registry.url)
    assert get_steps(fake_bucket) == {1, 3, 4}
    (warning,) = report.warnings
    assert "run-a/step-9 (version 4 of the model m)" in warning


@pytest.mark.parametrize("prefix", ["", "mlflow/", "mlflow/1/abc/artifacts/"])
@pytest.mark.parametrize(
    "source",
    [
        "mlflow-artifacts:/1/abc/artifacts/step-2",
        "mlflow-artifacts://127.0.0.1:5000/1/abc/artifacts/step-2/.metadata",
        "http://127.0.0.1/api/2.0/mlflow-artifacts/artifacts/1/abc/artifacts/step-2/",
        "runs:/abc/step-2",  # of a run that no longer exists
    ],
)
async def test_source_with_unknown_root_matches_at_any_depth(fake_bucket, registry, source, prefix):
    add_training_run(fake_bucket, "mlflow/1/abc/artifacts")
    registry.sources = [source]
    await fake_bucket.collect(prefix=prefix, **POLICY, protect_mlflow=registry.url)
    assert get_steps(fake_bucket, "mlflow/1/abc/artifacts") == {2, 4}


async def test_version_registered_after_plan_is_kept(fake_bucket, registry):
    fake_bucket.before_first_wave(lambda: registry.sources.append("s3://models/run-a/step-2"))
    report = await fake_bucket.collect(**POLICY, protect_mlflow=registry.url)
    assert get_steps(fake_bucket) == {2, 4}
    assert set(report.skipped.values()) == {"evidence_hold"}


@pytest.mark.parametrize(
    "response",
    [
        {"status": 503},
        {"status": 302, "headers": {"Location": "/login"}},
        {"text": "<html>Sign in</html>"},
        {"text": '{"error": "busy"}'},
        {"text": '{"next_page_token": "1"}'},
    ],
)
async def test_failed_last_page_refuses_run(fake_bucket, registry, response):
    registry.sources = ["s3://models/run-a/step-1", "s3://models/run-a/step-2"]
    registry.last_page = response
    with pytest.raises(asyncret.RetentionRefused, match="cannot read the model registry"):
        await fake_bucket.collect(**POLICY, protect_mlflow=registry.url)
    assert fake_bucket.removed == []


@pytest.mark.parametrize(
    ("variables", "authorization"),
    [
        ({"TOKEN": "hunter2"}, "Bearer hunter2"),
        ({"USERNAME": "a", "PASSWORD": "hunter2"}, "Basic YTpodW50ZXIy"),
    ],
)
async def test_credentials_are_sent_and_never_recorded(
    fake_bucket, registry, monkeypatch, caplog, variables, authorization
):
    caplog.set_level(logging.DEBUG)
    for name, value in variables.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
    with pytest.raises(asyncret.RetentionRefused, match="HTTP 401") as refusal:
        await fake_bucket.collect(**POLICY, protect_mlflow=registry.url)
    registry.authorization = authorization
    await fake_bucket.collect(**POLICY, protect_mlflow=registry.url)
    assert get_steps(fake_bucket) == {4}
    stored = [(await fake_bucket.get(key)).body.decode() for key in fake_bucket.keys()]
    assert authorization.split()[1] not in "".join([*stored, caplog.text, str(refusal.value)])
