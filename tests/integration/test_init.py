"""`init` on an unversioned MinIO bucket, which has no exact guard."""

import shlex

from tests.support import cli
from tests.support.fake_bucket import get_dcp_keys


def test_init_without_a_terminal_changes_nothing_and_prints_commands_that_work(minio_server, tmp_path):
    bucket = minio_server.create_bucket()
    keys = {key for step in (1, 2) for key in get_dcp_keys(f"runs/a/step-{step}")}
    minio_server.put(bucket, dict.fromkeys(keys, b"weights"))

    def run(*arguments):
        return cli.run(*arguments, server=minio_server, cwd=tmp_path)

    def list_commands(result):
        lines = result.stderr.splitlines()
        return [shlex.split(line)[1:] for line in lines if line.startswith("  asyncret ")]

    enable_command, recheck_command = list_commands(
        run("init", f"s3://{bucket}/runs", "--config", "a b.toml")
    )
    assert minio_server.keys(bucket) == keys
    assert "Status" not in minio_server.client.get_bucket_versioning(Bucket=bucket)
    assert '"guard":"recheck"' in run(*recheck_command, "--json").stdout

    [collect_command] = list_commands(run(*enable_command))
    assert minio_server.client.get_bucket_versioning(Bucket=bucket)["Status"] == "Enabled"
    assert '\npurge_after = "7d"' in (tmp_path / "a b.toml").read_text()
    assert '"guard":"versioned"' in run(*collect_command, "--json").stdout
