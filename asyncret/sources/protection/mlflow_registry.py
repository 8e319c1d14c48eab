"""An MLflow model registry, each of whose versions protects the location where its model is stored."""

import re
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, unquote

import msgspec

from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.policy.protected_keys import ProtectedKeys, UnrootedKeys
from asyncret.sources.protection.locations import LocationResolver
from asyncret.sources.protection.mlflow_client import MlflowClient, MlflowError, open_mlflow_client
from asyncret.sources.protection.source import ProtectionEntries, make_unreadable_error
from asyncret_backends.tasks import map_concurrently

PAGE_SIZE = 1000
RESOLUTION_CONCURRENCY = 8
RUN_URI_PATTERN = re.compile(r"runs:(?://[^/]*)?/+(?P<run_id>[^/]+)/*(?P<path>.*)")
LOGGED_MODEL_URI_PATTERN = re.compile(r"models:(?://[^/]*)?/+(?P<model_id>[^/@]+)/?")
# The server does not disclose the `--artifacts-destination` to which such a path is relative.
PROXIED_URI_PATTERN = re.compile(
    r"(?:mlflow-artifacts:(?://[^/]*)?|https?://.*?/api/2\.0/mlflow-artifacts/artifacts)/+(?P<path>.*?)/*"
)


class ModelVersion(msgspec.Struct, frozen=True):
    name: str
    version: str | int
    source: str = ""


class _VersionPage(msgspec.Struct, forbid_unknown_fields=True):
    """Both fields are omitted for an empty registry, so any other field shows that this is not one."""

    model_versions: list[ModelVersion] = []
    next_page_token: str | None = None


class _Location(msgspec.Struct):
    artifact_uri: str


class _RunInfo(_Location):
    experiment_id: str = ""


class _Run(msgspec.Struct):
    info: _RunInfo


class _RunResponse(msgspec.Struct):
    run: _Run


class _LoggedModelInfo(_Location):
    name: str = ""
    source_run_id: str = ""


class _LoggedModel(msgspec.Struct):
    info: _LoggedModelInfo


class _LoggedModelResponse(msgspec.Struct):
    model: _LoggedModel


class _LoggedModelPage(msgspec.Struct):
    models: list[_LoggedModel] = []
    next_page_token: str | None = None


class MlflowRegistry:
    """The `ProtectionSource` at `url`. Each read lists all versions, and resolves only the new ones."""

    def __init__(self, url: str, resolver: LocationResolver, target_prefix: str) -> None:
        self._url = url
        self._resolver = resolver
        self._target_prefix = target_prefix
        self._locations: dict[ModelVersion, list[str]] = {}
        self._entries: ProtectionEntries | None = None

    async def read_entries(self) -> ProtectionEntries:
        try:
            async with open_mlflow_client(self._url) as client:
                versions = await _list_versions(client)
                if self._entries and self._locations.keys() == set(versions):
                    return self._entries
                resolve = partial(self._get_locations, client)
                locations = await map_concurrently(resolve, versions, limit=RESOLUTION_CONCURRENCY)
        except MlflowError as error:
            raise make_unreadable_error(f"the model registry at {self._url}", error) from None
        entries = await run_cpu_bound(partial(self._build_entries, versions, locations), len(versions))
        self._locations = dict(zip(versions, locations, strict=True))
        self._entries = entries
        return entries

    async def _get_locations(self, client: MlflowClient, version: ModelVersion) -> list[str]:
        return self._locations.get(version) or await _resolve_version(client, version)

    def _build_entries(
        self, versions: Sequence[ModelVersion], locations: Sequence[list[str]]
    ) -> ProtectionEntries:
        indexes: dict[str, int] = {}
        unrooted_indexes: dict[str, int] = {}
        other_readings: dict[str, list[str]] = {}
        for index, uris in enumerate(iter_cooperatively(locations)):
            for uri in uris:
                if proxied := PROXIED_URI_PATTERN.fullmatch(uri):
                    paths = proxied["path"], unquote(proxied["path"])
                    unrooted_indexes.update(dict.fromkeys(filter(None, paths), index))
                elif keys := self._resolver.resolve_keys(uri):
                    indexes.update(dict.fromkeys(keys, index))
                    if uri == uris[0]:
                        other_readings[keys[0]] = keys[1:]

        def describe_version(index: int) -> str:
            return f"version {versions[index].version} of the model {versions[index].name}"

        def get_verdict(indexes_by_key: dict[str, int], key: str) -> Verdict:
            label = f"{describe_version(indexes_by_key[key])} at {self._url}"
            return Verdict(Reason.EVIDENCE_HOLD, DetailCode.MODEL_VERSION, label)

        return ProtectionEntries(
            source_name=f"the model registry at {self._url}",
            keys=ProtectedKeys(indexes, partial(get_verdict, indexes)),
            unrooted_keys=UnrootedKeys(
                unrooted_indexes, partial(get_verdict, unrooted_indexes), self._target_prefix
            ),
            expected_keys=other_readings.keys(),
            other_readings=other_readings,
            describe_key=lambda key: f"{key} ({describe_version(indexes[key])})",
        )


async def _list_versions(client: MlflowClient) -> list[ModelVersion]:
    """A page token is an offset. The default order, by last update, would let an edit move a row past it."""
    query = {"max_results": str(PAGE_SIZE), "order_by": "creation_timestamp ASC"}
    versions: list[ModelVersion] = []
    tokens: set[str] = set()
    while True:
        page = await client.fetch("model-versions/search", _VersionPage, query)
        versions += page.model_versions
        if not page.next_page_token:
            return versions
        query["page_token"] = _check_new_token(page.next_page_token, tokens)


def _check_new_token(token: str, previous_tokens: set[str]) -> str:
    if token in previous_tokens:
        raise MlflowError("the server repeated a page token, so the listing would never end")
    previous_tokens.add(token)
    return token


async def _resolve_version(client: MlflowClient, version: ModelVersion) -> list[str]:
    """Return the URIs at which the files of `version` may be stored, the most likely first."""
    uri = version.source
    if not uri or uri.startswith("models:"):
        query = {"name": version.name, "version": str(version.version)}
        uri = (await client.fetch("model-versions/get-download-uri", _Location, query)).artifact_uri
    if match := LOGGED_MODEL_URI_PATTERN.fullmatch(uri):
        response = await client.fetch(f"logged-models/{quote(match['model_id'])}", _LoggedModelResponse)
        uri = response.model.info.artifact_uri
    if match := RUN_URI_PATTERN.fullmatch(uri):
        return await _resolve_run_path(client, match["run_id"], match["path"])
    # Any other `models:` URI names a registered version, which has an entry of its own.
    return [] if not uri or uri.startswith("models:") else [uri]


async def _resolve_run_path(client: MlflowClient, run_id: str, path: str) -> list[str]:
    """Since MLflow 3, `runs:/<id>/<name>` also means the model that the run logged under that name."""
    try:
        run = (await client.fetch("runs/get", _RunResponse, {"run_id": run_id})).run.info
    except MlflowError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        # The run's record is gone, but its files may remain at MLflow's usual path below some root.
        return [f"mlflow-artifacts:/{run_id}/artifacts/{path}"]
    name, _, inner_path = path.partition("/")
    models = await _list_logged_models(client, run.experiment_id, run_id) if name else []
    model_uris = [f"{model.artifact_uri.rstrip('/')}/{inner_path}" for model in models if model.name == name]
    return [*model_uris, f"{run.artifact_uri.rstrip('/')}/{path}"]


async def _list_logged_models(
    client: MlflowClient, experiment_id: str, run_id: str
) -> list[_LoggedModelInfo]:
    body = {"experiment_ids": [experiment_id], "filter": f"source_run_id = '{quote(run_id)}'"}
    models: list[_LoggedModelInfo] = []
    tokens: set[str] = set()
    while True:
        try:
            page = await client.fetch("logged-models/search", _LoggedModelPage, body=body)
        except MlflowError as error:
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED) and not tokens:
                return []  # MLflow 2 has no logged models
            raise
        models += (model.info for model in page.models if model.info.source_run_id == run_id)
        if not page.next_page_token:
            return models
        body["page_token"] = _check_new_token(page.next_page_token, tokens)
