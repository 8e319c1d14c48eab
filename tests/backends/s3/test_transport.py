"""TLS verification, redirects and the start-up check, against loopback servers."""

import hashlib
import json
import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import aioboto3
import aiohttp
import pytest
from aiobotocore.httpsession import AIOHTTPSession
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from asyncret_backends.errors import DeadlinePassed, StoreError
from asyncret_backends.s3 import open_s3
from asyncret_backends.s3.redirects import MAX_REDIRECTS, resolve_location
from tests.backends.helpers import get_keys, remove_entries
from tests.backends.s3.tls import CertificateAuthority, serve_proxy
from tests.support import cli
from tests.support.s3sim import BUCKET, Response, Sim, serve

pytestmark = pytest.mark.anyio

CREDENTIALS = Credentials("temporary", "temporary-secret", "session-token")
EXPIRATION = "2099-01-01T00:00:00Z"


class RecordingServer:
    """A simulator that records its requests. `respond` may answer in its place."""

    def __init__(self, stack, tls, respond):
        self.requests, self.respond = [], respond
        self.sim = Sim(latency=False, hook=self._record_request)
        self.url = stack.enter_context(serve(self.sim, tls=tls))

    def _record_request(self, request):
        self.requests.append(request)
        return self.respond(request)


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda tls=None, respond=lambda request: None: RecordingServer(stack, tls, respond)


@pytest.fixture
def authority(tmp_path):
    return CertificateAuthority(tmp_path)


@pytest.fixture
def trusted_tls(authority, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.bundle))
    return authority.create_server_context()


@pytest.fixture
def untrusted_tls(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("untrusted")).create_server_context()


@pytest.fixture
def proxy_targets(monkeypatch):
    with serve_proxy() as (url, targets):
        monkeypatch.setenv("HTTPS_PROXY", url)
        yield targets


@pytest.fixture(params=["direct", "proxy"])
def route(request):
    if request.param == "proxy":
        request.getfixturevalue("proxy_targets")


def create_session():
    return aioboto3.Session(CREDENTIALS.access_key, CREDENTIALS.secret_key, CREDENTIALS.token)


async def list_keys(server, session=None):
    async with open_s3(BUCKET, endpoint_url=server.url, session=session) as store:
        return get_keys(await store.list_prefix(""))


def redirect_to(url, status=307, headers=()):
    return lambda request: Response(status, headers=(("Location", url + request.target), *headers))


def assert_signed_for(server, region="us-east-1"):
    """Recompute the signature of each request from what the server received."""
    assert server.requests
    for request in server.requests:
        fields = dict(
            part.split("=") for part in request.headers["authorization"].split(" ", 1)[1].split(", ")
        )
        headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        assert headers["host"] == urlsplit(server.url).netloc
        assert headers["x-amz-security-token"] == CREDENTIALS.token
        received = AWSRequest(request.method, server.url + request.target, headers)
        received.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(CREDENTIALS, "s3", region)
        text = signer.string_to_sign(received, signer.canonical_request(received))
        assert fields["Signature"] == signer.signature(text, received)


async def test_tls_untrusted_certificate_is_refused(route, start_server, untrusted_tls):
    server = start_server(untrusted_tls)
    with pytest.raises(StoreError, match=r"TLS with https://127.0.0.1.*AWS_CA_BUNDLE"):
        await list_keys(server)
    assert not server.requests


async def test_tls_certificate_of_another_host_is_refused(route, start_server, authority, trusted_tls):
    server = start_server(authority.create_server_context("other.invalid"))
    with pytest.raises(StoreError, match="mismatch"):
        await list_keys(server)
    assert not server.requests


async def test_tls_empty_ca_bundle_variable_still_verifies(start_server, untrusted_tls, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", "")
    with pytest.raises(StoreError, match="TLS with"):
        await list_keys(start_server(untrusted_tls))


async def test_tls_missing_ca_bundle_is_named(route, start_server, untrusted_tls, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "missing.pem"))
    with pytest.raises(StoreError, match=r"Cannot load TLS certificates.*missing.pem"):
        await list_keys(start_server(untrusted_tls))


async def test_tls_session_with_default_config_still_verifies(proxy_targets, start_server, untrusted_tls):
    session = create_session()
    session._session.set_default_client_config(Config(user_agent_extra="trainer"))
    with pytest.raises(StoreError, match="TLS with"):
        await list_keys(start_server(untrusted_tls), session)


async def test_tls_ca_bundle_through_proxy_reuses_one_tunnel(proxy_targets, start_server, trusted_tls):
    server = start_server(trusted_tls)
    async with open_s3(BUCKET, endpoint_url=server.url) as store:
        await store.put("key", b"body")
        assert get_keys(await store.list_prefix("")) == ["key"]
    assert proxy_targets == [urlsplit(server.url).netloc]


def test_cli_untrusted_certificate_behind_proxy_fails(proxy_targets, start_server, untrusted_tls):
    server = start_server(untrusted_tls)
    result = cli.run("doctor", f"s3://{BUCKET}", "--endpoint-url", server.url, expect=1)
    assert "through the proxy failed" in " ".join(result.stdout.split())
    assert proxy_targets and not server.requests


def respond_with_credentials(request):
    """Answer as STS, SSO or a container's credential endpoint does."""
    key, secret, token = CREDENTIALS.get_frozen_credentials()[:3]
    if request.target.startswith("/federation"):
        role = {"accessKeyId": key, "secretAccessKey": secret, "sessionToken": token, "expiration": 4e12}
        return Response(200, json.dumps({"roleCredentials": role}).encode())
    fields = {"AccessKeyId": key, "SecretAccessKey": secret, "Expiration": EXPIRATION}
    if request.target == "/container":
        return Response(200, json.dumps({**fields, "Token": token}).encode())
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in {**fields, "SessionToken": token}.items())
    tag = "AssumeRoleResult" if "authorization" in request.headers else "AssumeRoleWithWebIdentityResult"
    return Response(200, f"<Response><{tag}><Credentials>{inner}</Credentials></{tag}></Response>".encode())


@pytest.fixture(params=["assume_role", "web_identity", "sso", "container"])
def configure_provider(request, monkeypatch, tmp_path):
    """A function that makes one provider the only source of credentials, and points it at a server."""
    role = "role_arn = arn:aws:iam::123456789012:role/collector"
    profiles = {
        "assume_role": f"{role}\nsource_profile = base\n[profile base]\n"
        "aws_access_key_id = base\naws_secret_access_key = base-secret",
        "web_identity": f"{role}\nweb_identity_token_file = {tmp_path}/token",
        "sso": "sso_start_url = start\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = collector",
        "container": "",
    }

    def configure(server):
        (tmp_path / "token").write_text("identity-token")
        (tmp_path / "config").write_text(f"[default]\n{profiles[request.param]}\n")
        cached_token = json.dumps({"accessToken": "sso-token", "expiresAt": EXPIRATION})
        (tmp_path / f"{hashlib.sha1(b'start').hexdigest()}.json").write_text(cached_token)
        monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(tmp_path))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        if request.param == "container":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{server.url}/container")
            monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
            # This provider does not read AWS_CA_BUNDLE.
            if bundle := os.environ.get("AWS_CA_BUNDLE"):
                monkeypatch.setattr("botocore.httpsession.where", lambda: bundle)

    return configure


@pytest.mark.parametrize("has_own_session", [False, True])
async def test_credentials_untrusted_certificate_is_refused(
    proxy_targets, start_server, untrusted_tls, configure_provider, has_own_session
):
    provider, server = start_server(untrusted_tls, respond_with_credentials), start_server()
    configure_provider(provider)
    with pytest.raises(StoreError, match=f"TLS with {provider.url}"):
        await list_keys(server, aioboto3.Session() if has_own_session else None)
    assert not provider.requests and not server.requests


async def test_credentials_trusted_certificate_is_accepted(
    proxy_targets, start_server, trusted_tls, configure_provider
):
    server = start_server(trusted_tls)
    configure_provider(start_server(trusted_tls, respond_with_credentials))
    await list_keys(server)
    assert_signed_for(server)


async def test_credentials_redirect_is_not_followed(start_server, configure_provider):
    other = start_server(respond=respond_with_credentials)
    provider = start_server(respond=redirect_to(other.url))
    configure_provider(provider)
    with pytest.raises(StoreError):
        await list_keys(start_server())
    assert provider.requests and not other.requests


@pytest.mark.parametrize("status", [307, 308])
async def test_redirect_every_operation_is_signed_for_the_new_endpoint(start_server, status):
    server = start_server()
    front = start_server(respond=redirect_to(server.url, status))
    bodies = {"a b+%2F//../é": b"small", "large": bytes(2 << 20), "single\x01": b"deleted on its own"}
    async with open_s3(BUCKET, endpoint_url=front.url, session=create_session()) as store:
        for key, body in bodies.items():
            await store.put(key, body, create_only=True)
            assert (await store.get(key)).body == body
        await remove_entries(store, await store.list_prefix(""))
    assert sorted(server.sim.deleted) == sorted(bodies)
    assert len(front.requests) == len(server.requests)
    assert_signed_for(server)


async def test_redirect_with_region_header_is_signed_for_that_region(start_server):
    server = start_server()
    front = start_server(respond=redirect_to(server.url, headers=[("x-amz-bucket-region", "eu-west-1")]))
    await list_keys(front, create_session())
    assert_signed_for(server, "eu-west-1")


async def test_redirect_then_region_error_is_signed_for_that_region(start_server):
    body = b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
    server = start_server(
        respond=lambda request: (
            None if "eu-west-1" in request.headers["authorization"] else Response(400, body)
        )
    )
    server.sim.put("key")
    assert await list_keys(start_server(respond=redirect_to(server.url))) == ["key"]


async def test_redirect_from_https_to_http_is_refused(start_server, trusted_tls):
    server = start_server()
    with pytest.raises(StoreError, match="from https to http"):
        await list_keys(start_server(trusted_tls, redirect_to(server.url)))
    assert not server.requests


@pytest.mark.parametrize("status", [301, 302, 303])
async def test_redirect_other_status_is_not_followed(start_server, status):
    server = start_server()
    with pytest.raises(StoreError, match=f"{status} redirect"):
        await list_keys(start_server(respond=redirect_to(server.url, status)))
    assert not server.requests


async def test_redirect_loop_fails(start_server):
    server = start_server(respond=redirect_to(""))
    with pytest.raises(StoreError, match="redirected more than"):
        await list_keys(server)
    assert len(server.requests) == MAX_REDIRECTS + 1


async def test_redirect_after_deadline_is_not_sent(start_server):
    server = start_server()
    front = start_server(respond=redirect_to(server.url))
    front.sim.clock_offset = 60
    async with open_s3(BUCKET, endpoint_url=front.url) as store:
        with pytest.raises(DeadlinePassed):
            await store.put("key", b"body", deadline=store.now() + 30)
    assert front.requests and not server.requests


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("https://new.invalid/b/k", "https://new.invalid/b/k?versionId=1"),
        ("https://new.invalid", "https://new.invalid/b/k?versionId=1"),
        ("https://b.new.invalid/k?versionId=2", "https://b.new.invalid/k?versionId=1"),
        ("/v2/b/k", "https://old.invalid/v2/b/k?versionId=1"),
    ],
)
def test_resolve_location_same_object_keeps_the_query(location, expected):
    assert resolve_location("https://old.invalid/b/k?versionId=1", location, "b", "k") == expected


@pytest.mark.parametrize(
    "location",
    ["/b/other", "/other/k", "/b", "ftp://new.invalid/b/k", "https://user@new.invalid/b/k", "https://[/b/k"],
)
def test_resolve_location_other_object_or_malformed_url_is_refused(location):
    with pytest.raises(ValueError, match="Location"):
        resolve_location("https://old.invalid/b/k", location, "b", "k")


async def test_application_client_outside_the_store_is_unchanged(start_server):
    server, session = start_server(), create_session()
    await list_keys(server, session)
    front = start_server(respond=redirect_to(server.url))
    async with session.client("s3", endpoint_url=front.url) as client:
        assert (await client.list_objects_v2(Bucket=BUCKET))["KeyCount"] == 0  # aiohttp followed the 307


async def test_startup_without_retry_hook_fails(start_server, monkeypatch):
    initialize = aiohttp.ClientSession.__init__

    def initialize_without_hook(self, **options):
        initialize(self, **options)
        del self._retry_connection

    monkeypatch.setattr(aiohttp.ClientSession, "__init__", initialize_without_hook)
    with pytest.raises(StoreError, match=r"lack the hook ClientSession\._retry_connection"):
        async with open_s3(BUCKET, endpoint_url=start_server().url):
            pytest.fail("the store was opened")


async def test_startup_with_bypassed_session_hook_fails(start_server, monkeypatch):
    async def send_without_hook(self, request):
        async with aiohttp.ClientSession() as session:
            return await session.request(request.method, request.url)

    monkeypatch.setattr(AIOHTTPSession, "send", send_without_hook)
    with pytest.raises(StoreError, match=r"lack the hook AIOHTTPSession\._get_session"):
        async with open_s3(BUCKET, endpoint_url=start_server().url):
            pytest.fail("the store was opened")
