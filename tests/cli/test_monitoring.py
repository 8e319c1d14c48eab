"""The `watch` command and Prometheus metrics."""

import json
import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

import anyio
import pytest
from prometheus_client.parser import text_string_to_metric_families

import asyncret
from asyncret.cli.metrics import create_metrics
from asyncret.core.report import Report
from asyncret.events import Settled
from tests.support.cli import list_files, run, start, write_files
from tests.support.fake_bucket import EXPIRED_AGE, SimulatedCrash

FILES = "--layout", "files", "--max-age", "7d"
LAST_SUCCESS = "retention_last_success_timestamp_seconds"


def parse_values(text):
    """Return each sample's value, by its name followed by its labels other than `target`."""
    values = {}
    for sample in parse_samples(text):
        labels = [value for name, value in sample.labels.items() if name != "target"]
        values[" ".join([sample.name, *labels])] = sample.value
    return values


async def crash_after_planning(directory):
    def listener(event):
        if isinstance(event, Settled):
            raise SimulatedCrash

    async with asyncret.open(directory, layout="files", max_age="7d", listener=listener) as store:
        await store.collect("crashed")


def parse_samples(text):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples]


def test_watch_resumes_unfinished_run_then_repeats_and_serves_metrics(tmp_path):
    write_files(tmp_path, ["old"], EXPIRED_AGE)
    write_files(tmp_path, ["new"], 0)
    with pytest.raises(SimulatedCrash):
        anyio.run(crash_after_planning, tmp_path)
    with start("--log-format", "json", "watch", tmp_path, *FILES, "--every", "1s", "--listen", "0") as watch:
        try:
            log_records = map(json.loads, watch.stderr)
            address = urlsplit(next(log_records)["message"].split()[-1])
            assert address.hostname == "127.0.0.1"
            assert next(log_records)["run_id"] == "crashed"
            end_records = (line for line in log_records if line["message"] == "run ended")
            assert next(end_records)["run_id"] != next(end_records)["run_id"]
            connection = HTTPConnection(address.netloc)
            connection.request("GET", address.path)
            served_values = parse_values(connection.getresponse().read().decode())
            connection.close()
        finally:
            watch.send_signal(signal.SIGTERM)
        assert watch.wait() == 0
    assert served_values["retention_protected_objects not_expired"] == 1
    assert served_values[LAST_SUCCESS] > 0
    assert list_files(tmp_path) == {"new"}


@pytest.mark.parametrize("options", [("--every", "0s"), ("--every", "1h", "--listen", "99999")])
def test_watch_with_invalid_option_deletes_nothing(tmp_path, options):
    write_files(tmp_path, ["old"], EXPIRED_AGE)
    run("watch", tmp_path, *FILES, *options, expect=2)
    assert list_files(tmp_path) == {"old"}


def test_metrics_file_after_failed_run_keeps_last_success_time(tmp_path):
    write_files(target := tmp_path / "data", ["old"], EXPIRED_AGE)
    run("collect", target, *FILES, "--metrics-file", file := tmp_path / "asyncret.prom")
    after_success = parse_values(file.read_text())
    assert (
        after_success["retention_last_run_objects deleted"],
        after_success["retention_last_run_bytes freed"],
    ) == (1, 3)
    run("collect", tmp_path / "missing", *FILES, "--metrics-file", file, expect=2)
    after_failure = parse_values(file.read_text())
    assert (after_failure["retention_last_run_success"], after_failure[LAST_SUCCESS]) == (
        0,
        after_success[LAST_SUCCESS],
    )


def test_metrics_of_two_targets_have_distinct_series_when_one_fails_before_opening(tmp_path):
    write_files(tmp_path / "good", ["a"], EXPIRED_AGE)
    (config := tmp_path / "bad.toml").write_text('target = "bad"\nkeep_runz = "1d"\n')
    flags = "--layout", "files", "--max-age", "7d"
    run("collect", "good/", *flags, "--metrics-file", "good.prom", cwd=tmp_path)
    run("collect", "--config", config, "--metrics-file", "bad.prom", cwd=tmp_path, expect=2)
    for name, expected_success in ("good", 1), ("bad", 0):
        samples = parse_samples((tmp_path / f"{name}.prom").read_text())
        assert {sample.labels["target"] for sample in samples} == {str(tmp_path / name)}
        assert [sample.value for sample in samples if sample.name == "retention_last_run_success"] == [
            expected_success
        ]


def test_metrics_with_unreadable_configuration_keep_label_and_last_success(tmp_path):
    file, config = tmp_path / "a.prom", tmp_path / "missing.toml"
    create_metrics(file, "s3://b/runs/", None).record_run(
        Report(target="s3://b/runs", at=0), duration_seconds=1, now=5
    )
    create_metrics(file, None, config).record_run(None, duration_seconds=1, now=9)
    values = {
        (sample.name, sample.labels["target"]): sample.value for sample in parse_samples(file.read_text())
    }
    assert values["retention_last_run_success", "s3://b/runs"] == 0
    assert values["retention_last_success_timestamp_seconds", "s3://b/runs"] == 5
    create_metrics(file, "s3://user:secret@b/x", None).record_run(None, duration_seconds=1, now=9)
    assert {sample.labels["target"] for sample in parse_samples(file.read_text())} == {"s3://b/x"}
