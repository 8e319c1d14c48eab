"""The configuration that `Store.init` writes."""

import re
import tomllib

import pytest

import asyncret
from asyncret.operations.discovery.detection import MAX_SUGGESTED_RULES
from tests.layouts import listings
from tests.layouts.listings import LISTINGS, build_bucket, build_each, build_files, populate_bucket
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, get_dcp_keys

pytestmark = pytest.mark.anyio

SPECIAL_NAMES = [
    "a*",
    "[ab]",
    "x{1,2}",
    'q"\nlayout = "files',
    "b\\c",
    " pad",
    "é\x1b[2J\x7f",
    "s3://b",
    "a?",
    "..",
]


async def write_and_read_rules(fake_bucket, path):
    async with fake_bucket.open() as store:
        await store.init(path)
    return read_rules(path)


def read_rules(path):
    return [(rule["match"], rule.get("layout", "auto")) for rule in tomllib.loads(path.read_text())["rules"]]


def uncomment_rules(path):
    path.write_text(re.sub(r"(?m)^# (?=\[\[rules]]$|(match|layout) = )", "", path.read_text()))


def build_eight_checkpoints(task):
    return build_each(lambda step: listings.build_dcp(f"{task}/step-{step}", ".metadata"), *range(1, 9))


def build_suggested_run(task):
    """Only its common file names suggest Stable-Baselines3."""
    return build_files(task, *(f"ppo_{step}000_steps.zip" for step in range(1, 9)))


def create_unguarded_bucket(**options):
    """A bucket that ignores conditions on deletes, as MinIO does."""
    fake_bucket = FakeBucket(honours_conditions=False, **options)
    populate_bucket(fake_bucket, build_eight_checkpoints("run"))
    fake_bucket.time += EXPIRED_AGE + DAY
    return fake_bucket


async def run_init(fake_bucket, path, **options):
    async with fake_bucket.open() as store:
        return await store.init(path, **options)


async def test_init_configures_native_roots_and_comments_out_suggested_layouts(fake_bucket, tmp_path):
    for name, listing in LISTINGS.items():
        populate_bucket(fake_bucket, listing.objects, f"{name}/")
    populate_bucket(fake_bucket, build_suggested_run("rl"))
    for sequence in range(1, 9):
        fake_bucket.add_manifest("t", sequence, [], corpus="lab")
    fake_bucket.add("ops/deploy/manifests/web/service.json", b'{"kind": "Service"}')
    fake_bucket.time += DAY
    path = tmp_path / "a.toml"
    assert await write_and_read_rules(fake_bucket, path) == [("lab/**", "native"), ("**", "auto")]
    report = await fake_bucket.plan(config=path)
    assert report.decisions["lab/manifests/t/1.json"] == "eligible"
    assert {reason for key, reason in report.decisions.items() if key.startswith("rl/")} == {"unknown_class"}
    uncomment_rules(path)
    assert ("rl/**", "stable-baselines3") in read_rules(path)


async def test_init_on_mixed_frameworks_writes_one_rule_that_covers_new_directories(tmp_path):
    fake_bucket = build_bucket(build_eight_checkpoints("a") | listings.build_trainer("b/checkpoint-1"))
    path = tmp_path / "a.toml"
    assert await write_and_read_rules(fake_bucket, path) == [("**", "auto")]
    text = path.read_text()
    assert len(text.splitlines()) < 25 and not re.search("corpus|class|guard|purge", text)
    assert tomllib.loads(text)["rules"][0]["keep_best"] == "auto"
    populate_bucket(fake_bucket, build_eight_checkpoints("new"))
    fake_bucket.time += EXPIRED_AGE + DAY
    assert (await fake_bucket.plan(config=path)).decisions["new/step-1/.metadata"] == "eligible"


@pytest.mark.parametrize("name", SPECIAL_NAMES)
async def test_init_with_special_characters_in_prefix_escapes_toml_and_glob(name, tmp_path):
    fake_bucket = build_bucket(
        build_suggested_run(name)
        | listings.build_trainer("ab/checkpoint-1")
        | listings.build_trainer("s3:/checkpoint-1")
    )
    fake_bucket.time += EXPIRED_AGE
    path = tmp_path / "a.toml"
    assert await write_and_read_rules(fake_bucket, path) == [("**", "auto")]
    uncomment_rules(path)
    assert [layout for _, layout in read_rules(path)] == ["stable-baselines3", "auto"]
    report = await fake_bucket.plan(config=path)
    assert "unknown_class" not in report.retention_protected_objects
    assert (report.totals.eligible, report.warnings) == (5, [])


async def test_init_with_many_suggested_layouts_writes_a_limited_number(tmp_path):
    objects = build_each(lambda index: build_suggested_run(f"rl-{index}"), *range(20))
    path = tmp_path / "a.toml"
    await run_init(build_bucket(objects | build_eight_checkpoints("a")), path)
    assert path.read_text().count("# [[rules]]") == MAX_SUGGESTED_RULES


async def test_init_without_a_choice_changes_nothing_in_the_bucket(tmp_path):
    fake_bucket = create_unguarded_bucket()
    keys = fake_bucket.keys()
    result = await run_init(fake_bucket, tmp_path / "a.toml")
    assert (result.guard_support.has_exact_guard, result.enabled_versioning) == (False, False)
    assert (fake_bucket.keys(), fake_bucket.versioned) == (keys, False)
    with pytest.raises(asyncret.RetentionRefused, match=r"asyncret init \S+ --enable-versioning"):
        await fake_bucket.collect(config=tmp_path / "a.toml")


@pytest.mark.parametrize("is_repeated", [False, True])
async def test_init_with_recheck_guard_allows_collect(tmp_path, is_repeated):
    fake_bucket = create_unguarded_bucket()
    path = tmp_path / "a.toml"
    if is_repeated:
        await run_init(fake_bucket, path)
    await run_init(fake_bucket, path, guard="recheck")
    assert (await fake_bucket.collect(config=path)).totals.freed_bytes > 0
    assert not fake_bucket.versioned


@pytest.mark.parametrize("is_repeated", [False, True])
async def test_init_with_versioning_frees_space_after_purge_after(tmp_path, is_repeated):
    fake_bucket = create_unguarded_bucket()
    path = tmp_path / "a.toml"
    if is_repeated:
        await run_init(fake_bucket, path)
        path.write_text(path.read_text().replace("keep_monthly = 6", "keep_monthly = 9"))
    assert (await run_init(fake_bucket, path, enable_versioning=True)).enabled_versioning
    assert ("keep_monthly = 9" in path.read_text()) is is_repeated
    for body in b"old", b"new":
        fake_bucket.add("notes.txt", body)
    totals = (await fake_bucket.collect(config=path)).totals
    assert (totals.deleted, totals.freed_bytes) == (15, 0)
    fake_bucket.time += 8 * DAY
    assert (await fake_bucket.collect(config=path)).totals.freed_bytes > 0
    assert len((await fake_bucket.list_versions(["notes.txt"]))["notes.txt"]) == 2


@pytest.mark.parametrize("purge_after", [None, "3d"])
async def test_init_on_a_versioned_bucket_writes_purge_after_only_if_it_is_given(tmp_path, purge_after):
    path = tmp_path / "a.toml"
    fake_bucket = create_unguarded_bucket(versioned=True)
    result = await run_init(fake_bucket, path, enable_versioning=True, purge_after=purge_after)
    assert not result.enabled_versioning
    assert tomllib.loads(path.read_text())["rules"][0].get("purge_after") == purge_after


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.toml", {"purge_after": "6m"}, "ambiguous"),
        ("a.toml", {"guard": "none"}, "guard"),
        ("absent/a.toml", {}, "does not exist"),
        ("other.toml", {}, "is for s3://other"),
    ],
)
async def test_init_with_invalid_input_does_not_enable_versioning(tmp_path, name, options, message):
    (tmp_path / "other.toml").write_text('target = "s3://other"')
    fake_bucket = create_unguarded_bucket()
    with pytest.raises(asyncret.InvalidInput, match=message):
        await run_init(fake_bucket, tmp_path / name, enable_versioning=True, **options)
    assert not fake_bucket.versioned and not (tmp_path / "a.toml").exists()


async def test_init_with_versioning_on_a_directory_is_refused(tmp_path):
    async with asyncret.open(tmp_path) as store:
        with pytest.raises(asyncret.InvalidInput, match="not in a bucket"):
            await store.init(tmp_path / "a.toml", enable_versioning=True)


async def test_init_with_existing_file_or_path_in_task_writes_nothing(tmp_path):
    cli.write_files(tmp_path, [*get_dcp_keys("run/step-1"), "mine.toml"], EXPIRED_AGE)
    (tmp_path / "link.toml").symlink_to(tmp_path / "nowhere")
    original_files = cli.list_files(tmp_path)
    async with asyncret.open(tmp_path) as store:
        for name, message in (
            ("mine.toml", "exists"),
            ("link.toml", "exists"),
            ("run/a.toml", "task's directory"),
        ):
            with pytest.raises(asyncret.InvalidInput, match=message):
                await store.init(tmp_path / name)
    assert (cli.list_files(tmp_path), (tmp_path / "mine.toml").read_text()) == (original_files, "mine.toml")
