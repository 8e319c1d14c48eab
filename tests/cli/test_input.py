"""Invalid and sensitive input on the command line."""

import os

from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE
from tests.support.s3sim import Response


def test_invalid_endpoint_or_journal_exits_2_and_changes_nothing(tmp_path):
    cli.write_files(target := tmp_path / "t", ["a"], EXPIRED_AGE)
    (notes := tmp_path / "notes.txt").write_text("not a journal\n")
    options = ("--layout", "files", "--max-age", "7d")
    assert (
        "malformed" in cli.run("plan", "s3://b/p", *options, "--endpoint-url", "127.0.0.1", expect=2).stderr
    )
    assert "journal" in cli.run("collect", target, *options, "--journal", notes, expect=2).stderr
    assert "target itself" in cli.run("collect", target, *options, "--journal", target, expect=2).stderr
    assert (list(target.iterdir()), notes.read_text()) == ([target / "a"], "not a journal\n")
    assert cli.run_json("delete", target, "a", *options, "--details")["deleted"] == ["a"]


def test_zero_settle_exits_2_and_states_the_valid_range(tmp_path):
    options = ("--layout", "torch-dcp", "--max-age", "7d", "--settle", "0s")
    stderr = cli.run("plan", tmp_path, *options, expect=2).stderr
    assert "--settle: '0s' is not a duration greater than 0" in stderr
    assert "settle cannot be disabled" in stderr


def test_directory_whose_names_cannot_be_decoded_as_utf8_exits_2(tmp_path):
    cli.write_files(directory := tmp_path / os.fsdecode(b"caf\xe9"), ["a"], EXPIRED_AGE)
    options = ("--layout", "files", "--max-age", "7d")
    assert "not UTF-8" in cli.run("collect", ".", *options, cwd=directory, expect=2).stderr
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert "PYTHONUTF8=1" in cli.run("collect", tmp_path, *options, env=ascii_locale, expect=2).stderr
    assert list(tmp_path.rglob("*")) == [directory, directory / "a"]


def test_credentials_appear_in_no_output_and_no_control_record(sim, sim_server):
    token, options = "the-session-token", ("--layout", "files", "--max-age", "7d")
    sim.load((f"t/{name}", EXPIRED_AGE) for name in "ab")

    def echo_signed_request_in_error(request):
        """As S3 does when a signature does not match."""
        if request.operation == "delete" and request.keys[0].startswith("t/"):
            echo = f"<CanonicalRequest>x-amz-security-token:{token}</CanonicalRequest>"
            return Response(403, f"<Error><Code>SignatureDoesNotMatch</Code>{echo}</Error>".encode())
        return None

    def get_output(*arguments, expect):
        result = cli.run(*arguments, server=sim_server, env={"AWS_SESSION_TOKEN": token}, expect=expect)
        return result.stdout + result.stderr

    userinfo = f"{sim_server.access_key}:{sim_server.secret_key}@"
    collect = ("--log-format", "json", "collect", "s3://bench/t", *options, "--json", "--details")
    sim.hook = echo_signed_request_in_error
    outputs = [
        get_output(*collect, expect=1),
        get_output(*collect, "--journal", f"s3://{userinfo}bench/journal", expect=2),
        get_output(*collect, "--endpoint-url", sim_server.endpoint.replace("//", "//" + userinfo), expect=2),
    ]
    stored = [sim_server.get("bench", key).decode() for key in sim.objects if key.startswith(".asyncret/")]
    assert any('"op":"failed"' in text for text in stored)
    for secret in token, sim_server.secret_key:
        assert not [text for text in outputs + stored if secret in text]
