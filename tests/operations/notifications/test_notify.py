"""`notify`, against a real HTTP receiver: who is told what, and what a failure changes."""

import logging
import shlex
import subprocess

import pytest

from asyncret import InvalidInput, RetentionRefused
from asyncret.config.recipients import redact_recipients
from asyncret.core.quantities import format_time
from asyncret.operations.notifications.delivery import MAX_BODY_LENGTH
from asyncret.operations.notifications.messages import quote_argument
from tests.support.cli import list_files, run, run_json, write_files
from tests.support.fake_bucket import (
    DAY,
    EXPIRED_AGE,
    START_TIME,
    SimulatedCrash,
    get_dcp_keys,
    raise_crash,
)

pytestmark = pytest.mark.anyio

OPTIONS = {"layout": "torch-dcp", "max_age": "1d", "grace": "7d"}
SECRET = "s3cr3tT0ken"


@pytest.fixture
def config(receiver):
    return {
        "max_age": "1d",
        "grace": "7d",
        "notify": [receiver.get_url("operator")],
        "rules": [
            {"match": f"{task}/**", "layout": "torch-dcp", "notify": [receiver.get_url(task)]}
            for task in "ab"
        ],
    }


async def test_each_rule_gets_its_own_list_once(bucket, receiver, config):
    await bucket.collect(config=config)
    bucket.time += DAY
    await bucket.collect(config=config)

    assert len(receiver.messages) == 2
    (body,) = receiver.get_bodies("a")
    assert format_time(START_TIME + 7 * DAY) in body
    assert "--kind evidence a/step-1/" in body
    assert "b/step-1" not in body


async def test_plan_and_dry_run_notify_nobody_and_start_no_period(bucket, receiver, config):
    await bucket.plan(config=config)
    await bucket.collect(config=config, dry_run=True)
    assert not receiver.messages
    bucket.time += 7 * DAY
    assert (await bucket.collect(config=config)).totals.pending == 6


async def test_failed_notification_postpones_only_that_rule(bucket, receiver, config):
    receiver.failing_paths.add("a")
    report = await bucket.collect(config=config)
    assert report.notification_failed
    assert "HTTP status 500" in report.warnings[0]
    assert "could not notify" in receiver.get_bodies("operator")[0]

    receiver.failing_paths.clear()
    bucket.time += 7 * DAY
    assert set((await bucket.collect(config=config)).deleted) == set(get_dcp_keys("b/step-1"))
    assert format_time(START_TIME + 14 * DAY) in receiver.get_bodies("a")[0]
    bucket.time += 7 * DAY
    assert set((await bucket.collect(config=config)).deleted) == set(get_dcp_keys("a/step-1"))


async def test_crash_between_sending_and_recording_repeats_the_message(bucket, receiver):
    options = OPTIONS | {"notify": receiver.get_url("a")}
    bucket.before("put", ".asyncret/grace/", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect(**options)

    bucket.time += 7 * DAY
    assert (await bucket.collect(**options)).totals.deleted == 0
    assert sum("a/step-1/" in body for body in receiver.get_bodies("a")) == 2


async def test_collector_adopts_the_period_that_another_started_meanwhile(bucket, receiver):
    options = OPTIONS | {"notify": receiver.get_url("a")}
    bucket.before("put", "journals/slow/", lambda: bucket.collect("fast", **options))
    await bucket.collect("slow", **options)

    assert len(receiver.messages) == 1
    bucket.time += 7 * DAY
    assert (await bucket.collect(**options)).totals.deleted == 6


async def test_new_recipient_restarts_a_period_that_nobody_was_told_of(bucket, receiver):
    await bucket.collect(**OPTIONS)
    bucket.time += 7 * DAY
    assert (await bucket.collect(**OPTIONS, notify=receiver.get_url("a"))).totals.pending == 6
    assert len(receiver.messages) == 1


async def test_shorter_grace_or_a_dry_run_does_not_change_a_notified_date(bucket, receiver):
    await bucket.collect(**OPTIONS, notify=receiver.get_url("a"))
    bucket.time += DAY
    await bucket.collect(**OPTIONS | {"max_age": "1y"}, dry_run=True)
    report = await bucket.collect(**OPTIONS | {"grace": "1h"})
    assert report.pending_dates == {format_time(START_TIME + 7 * DAY): 6}


async def test_refused_run_is_reported_with_its_cause_only_at_the_top_level(bucket, receiver, config):
    with pytest.raises(RetentionRefused):
        await bucket.collect(config=config | {"grace": "none"}, max_delete=1)

    assert {message["type"] for _, message in receiver.messages} == {"failure"}
    assert "--max-delete" in receiver.get_bodies("operator")[0]
    assert "--max-delete" not in receiver.get_bodies("a")[0]


async def test_long_list_is_bounded_and_counts_the_rest(bucket, receiver):
    for index in range(3000):
        bucket.add(f"logs/{'x' * 200}{index}", b"x", age=EXPIRED_AGE)
    await bucket.collect(None, "logs/", **OPTIONS | {"layout": "files"}, notify=receiver.get_url("a"))

    (body,) = receiver.get_bodies("a")
    assert len(body) <= MAX_BODY_LENGTH
    assert f"Not listed: {3000 - body.count('(1 byte, to be deleted)'):,} objects" in body


@pytest.mark.parametrize("query", ["", "?format=html", "?format=markdown"])
async def test_markup_and_mentions_in_a_key_stay_text(bucket, receiver, query):
    for step in 1, 2:
        bucket.add_dcp_checkpoint(f"@everyone <!channel><b>[x](http://h)`id`\nfake/step-{step}")
    await bucket.collect(**OPTIONS, notify=receiver.get_url("a") + query)

    (body,) = receiver.get_bodies("a")
    assert "everyone" in body
    for markup in "@everyone", "<!channel>", "<b>", "[x]", "http://", "`", "\nfake":
        assert markup not in body


@pytest.mark.parametrize("key", ["a b", "it's $(id);", "@a'\\n\nb\u202e$HOME`id`!", "重み/step-1"])
def test_quoted_key_is_one_shell_word(key):
    result = subprocess.run(
        ["bash", "-c", f"printf %s {quote_argument(key)}"], capture_output=True, check=True
    )
    assert result.stdout.decode() == key


@pytest.mark.parametrize("is_failing", [False, True])
@pytest.mark.parametrize("uses_variable", [False, True])
async def test_secret_reaches_no_log_record_or_report(
    bucket, receiver, monkeypatch, caplog, is_failing, uses_variable
):
    monkeypatch.setenv("HOOK_TOKEN", SECRET)
    if is_failing:
        receiver.failing_paths.add(SECRET)
    url = receiver.get_url("${HOOK_TOKEN}" if uses_variable else SECRET)
    with caplog.at_level(logging.NOTSET + 1):
        report = await bucket.collect(**OPTIONS, notify=[url])

    assert len(receiver.get_bodies(SECRET)) == (not is_failing)
    stored = [(await bucket.get(key)).body for key in bucket.keys()]
    assert SECRET not in f"{caplog.text} {report} {report.as_json()} {stored}"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("${UNSET_HOOK_URL}", "UNSET_HOOK_URL is not set"),
        (f"unknown://{SECRET}", "does not accept unknown://"),
        (SECRET, "neither a scheme"),
        (f"json://127.0.0.1/{SECRET}${{A", "malformed"),
    ],
)
async def test_unusable_url_is_refused_before_any_write(bucket, url, message):
    keys = set(bucket.keys())
    with pytest.raises(InvalidInput, match=message) as error:
        await bucket.collect(**OPTIONS, notify=[url])
    assert SECRET not in str(error.value)
    assert set(bucket.keys()) == keys


def test_worker_configuration_has_no_url(config):
    redacted = redact_recipients(config)
    assert "127.0.0.1" not in str(redacted)
    assert all(rule["notify"] for rule in redacted["rules"])


def test_commands_print_no_url(tmp_path, receiver):
    write_files(tmp_path / "data", ["log"], EXPIRED_AGE)
    flags = [tmp_path / "data", "--layout", "files", "--max-age", "1d", "--notify", receiver.get_url(SECRET)]
    (tmp_path / "bad.toml").write_text(f'notify = ["{receiver.get_url(SECRET)}]\n')
    receiver.failing_paths.add(SECRET)

    results = [
        run("plan", *flags),
        run("collect", *flags, "--dry-run"),
        run("collect", *flags, "--grace", "7d", expect=1),
        run("runs", "list", tmp_path / "data"),
        run("plan", tmp_path / "data", "--config", tmp_path / "bad.toml", expect=2),
    ]
    assert not [result for result in results if SECRET in result.stdout + result.stderr]


def test_command_in_the_message_keeps_the_checkpoint(tmp_path, receiver):
    keys = [key for step in (1, 2) for key in get_dcp_keys(f"-it's a run/step-{step}")]
    write_files(tmp_path, keys, EXPIRED_AGE)
    flags = [tmp_path, "--layout", "torch-dcp", "--max-age", "1d", "--grace", "7d"]
    assert run_json("collect", *flags, "--notify", receiver.get_url("a"))["totals"]["pending"] == 3
    assert "3 objects are pending" in run("plan", *flags).stdout

    (command,) = (
        line for line in receiver.get_bodies("a")[0].splitlines() if line.startswith("asyncret hold")
    )
    run(*shlex.split(command)[1:])

    assert run_json("collect", *flags)["retention_protected_objects"]["evidence_hold"] == 3
    assert list_files(tmp_path) == set(keys)


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\n"])
def test_variable_with_several_urls_is_rejected(tmp_path, receiver, monkeypatch, separator):
    write_files(tmp_path, ["log"], EXPIRED_AGE)
    monkeypatch.setenv("TEAM_URLS", receiver.get_url("a") + separator + receiver.get_url(SECRET))
    flags = ["--layout", "files", "--max-age", "1d", "--grace", "7d", "--notify", "${TEAM_URLS}"]
    result = run("collect", tmp_path, *flags, expect=2)
    assert "${TEAM_URLS} has several URLs" in result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize("has_target", [True, False])
@pytest.mark.parametrize("flag", [["--notify", "${FIRST_URL}"], ["--notify=${FIRST_URL}"]])
def test_second_url_after_one_flag_is_not_printed(tmp_path, receiver, has_target, flag):
    result = run("plan", *[tmp_path] * has_target, *flag, receiver.get_url(SECRET), expect=2)
    assert "repeat it" in result.stderr
    assert SECRET not in result.stdout + result.stderr
