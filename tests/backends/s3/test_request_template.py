"""A repeated request has the URL and the signature that botocore gives it. Nothing is sent."""

from datetime import UTC, datetime

import botocore.session
import pytest
from botocore import auth
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials

from asyncret_backends.s3 import request_template
from asyncret_backends.s3.messages import Request
from asyncret_backends.s3.request_template import RequestTemplate, has_application_hooks

PARAMETERS = {
    "GetObject": lambda key: {"Key": key, "VersionId": key, "Range": f"bytes=0-{len(key)}"},
    "DeleteObject": lambda key: {"Key": key, "IfMatch": f'"{len(key)}"'},
    "UploadPart": lambda key: {"Key": key, "UploadId": key, "PartNumber": len(key)},
    "ListObjectsV2": lambda key: {"Prefix": key, "EncodingType": "url", "StartAfter": key, "MaxKeys": 2},
    "ListObjectVersions": lambda key: {"Prefix": "", "EncodingType": "url", "KeyMarker": key},
    "CopyObject": lambda key: {
        "Key": key,
        "CopySource": {"Bucket": "ckpt", "Key": key, "VersionId": f"v{len(key)}"},
        "CopySourceIfMatch": '"1a"',
    },
}
SESSION = botocore.session.Session()


class Captured(Exception):
    pass


def create_client(credentials, addressing_style="path"):
    return SESSION.create_client(
        "s3",
        region_name="eu-west-1",
        endpoint_url="http://127.0.0.1:9000" if addressing_style == "path" else "https://localhost:443",
        aws_access_key_id=credentials.access_key,
        aws_secret_access_key=credentials.secret_key,
        aws_session_token=credentials.token,
        config=Config(
            s3={"addressing_style": addressing_style, "payload_signing_enabled": False},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )


def capture_request(request, **_):
    raise Captured(request)


def prepare_with_botocore(client, request):
    client.meta.events.register("before-send", capture_request, unique_id="capture")
    with pytest.raises(Captured) as captured:
        client._make_api_call(request.operation, {"Bucket": "cold", **request.parameters})
    return captured.value.args[0]


@pytest.mark.parametrize(("addressing_style", "token"), [("path", None), ("virtual", "session-token")])
def test_template_with_refreshed_credentials_matches_botocore(monkeypatch, addressing_style, token):
    for module in auth, request_template:
        monkeypatch.setattr(module, "get_current_datetime", lambda: datetime(2027, 1, 15, tzinfo=UTC))
    old_client = create_client(ReadOnlyCredentials("old", "old-secret", token), addressing_style)
    credentials = ReadOnlyCredentials("new", "new-secret", token and "new-token")
    client = create_client(credentials, addressing_style)

    for operation, build_parameters in PARAMETERS.items():
        first = Request(operation, "", build_parameters("first"))
        model = client.meta.service_model.operation_model(operation)
        template = RequestTemplate.from_sent_request(first, prepare_with_botocore(old_client, first), model)
        request = Request(operation, "", build_parameters("/a b//../é+%&=?~"))
        expected = prepare_with_botocore(client, request)

        repeated = template.build_request(request, None, credentials)

        assert (repeated.method, repeated.url) == (expected.method, expected.url)
        assert repeated.headers["authorization"].encode() == expected.headers["Authorization"]


def test_hook_of_the_application_is_detected_for_its_operation_only():
    events = create_client(ReadOnlyCredentials("key", "secret", None)).meta.events
    events.register("before-sign.s3.GetObject", capture_request)

    assert has_application_hooks(events, "GetObject")
    assert not has_application_hooks(events, "PutObject")
