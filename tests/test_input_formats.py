"""Encodings, number formats and size limits of configurations, documents and manifests."""

import codecs
import json
import os
import unicodedata

import pytest

import asyncret
from asyncret.layouts.native import MAX_MANIFEST_BYTES
from asyncret.layouts.state_reader import MAX_STATE_FILE_BYTES
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, build_policy

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}
NATIVE = {"layout": "native", "max_age": "7d"}
CONFIG = """\
[[rules]]
match = "données/**"
layout = "files"
corpus = "swarm"
data_class = "preview"
[[policies]]
corpus = "swarm"
version = "1"
[policies.max_age_seconds]
preview = "7d"
raw_evidence = "keep"
native_resume = "keep"
vector = "keep"
operational_log = "keep"
"""
VARIATIONS = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "decomposed accents": lambda text: text.replace(
        "données", unicodedata.normalize("NFD", "données")
    ).encode(),
    "whole numbers with a point": lambda text: (
        text.replace(": 7,", ": 7.0,").replace(": 1,", ": 1.0,").encode()
    ),
    "stray spaces": lambda text: ("\n " + text.replace("\n", " \t\n  ") + "\n\n").encode(),
}


async def plan_with_config(tmp_path, body):
    fake_bucket = FakeBucket()
    fake_bucket.add("données/old", age=EXPIRED_AGE)
    fake_bucket.add("données/new", age=DAY)
    (path := tmp_path / "asyncret.toml").write_bytes(body)
    return (await fake_bucket.plan(config=path)).decisions


def build_document(created_at="1700000000"):
    stored = {"object_id": "été", "corpus": "swarm", "data_class": "preview", "created_at": "TIME"}
    checkpoint = {"checkpoint_id": "c", "task_id": "t", "sequence": 7, "complete": True, "objects": []}
    content = {"policies": [build_policy()], "objects": [stored], "checkpoints": [checkpoint]}
    text = json.dumps(content, indent=1, ensure_ascii=False)
    return text.replace('"TIME"', created_at)


async def collect_document(tmp_path, body):
    (path := tmp_path / "inventory.json").write_bytes(body)
    async with asyncret.open(path) as store:
        return (await store.collect(details=True)).deleted


def build_manifest_text(sequence="7"):
    return f'{{\n"format": 1,\n"task_id": "t",\n"sequence": {sequence},\n"complete": true,\n' + (
        '"objects": ["swarm/native_resume/été"]\n}\n'
    )


async def collect_with_manifest(body):
    fake_bucket = FakeBucket()
    fake_bucket.add_blob("été")
    fake_bucket.add_blob("loose")
    fake_bucket.add("swarm/manifests/t/1.json", body, age=EXPIRED_AGE)
    return (await fake_bucket.collect(**NATIVE)).deleted


@pytest.mark.parametrize("encode", VARIATIONS.values(), ids=VARIATIONS)
async def test_input_file_with_harmless_variation_gives_same_result(tmp_path, encode):
    assert await plan_with_config(tmp_path, encode(CONFIG)) == {
        "données/old": "eligible",
        "données/new": "not_expired",
    }
    assert await collect_document(tmp_path, encode(build_document())) == ["été"]
    assert await collect_with_manifest(encode(build_manifest_text())) == ["swarm/native_resume/loose"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
async def test_input_file_not_in_utf8_raises_error_naming_the_encoding(tmp_path, encoding):
    with pytest.raises(asyncret.InvalidInput, match="save it as UTF-8"):
        await plan_with_config(tmp_path, CONFIG.encode(encoding))
    with pytest.raises(asyncret.InvalidInput, match="save it as UTF-8"):
        await collect_document(tmp_path, build_document().encode(encoding))
    with pytest.raises(asyncret.RetentionRefused, match="UTF-8"):
        await collect_with_manifest(build_manifest_text().encode(encoding))


@pytest.mark.parametrize("age", ['" 7d "', "'1w'", '"168h"', "604800", "604_800", "604800.0", "6.048e5"])
async def test_max_age_in_any_unambiguous_form_is_accepted(tmp_path, age):
    decisions = await plan_with_config(tmp_path, CONFIG.replace('"7d"', age).encode())
    assert decisions == {"données/old": "eligible", "données/new": "not_expired"}


@pytest.mark.parametrize("age", ['"604800"', '"1,5d"', '"1.5d"', '"1M"', '"7"', "2027-01-01", '"７d"', "inf"])
async def test_max_age_in_ambiguous_form_raises_error_naming_the_field(tmp_path, age):
    with pytest.raises(asyncret.InvalidInput, match=r"max_age_seconds\.preview: .* is not a duration"):
        await plan_with_config(tmp_path, CONFIG.replace('"7d"', age).encode())


@pytest.mark.parametrize("timestamp", ["1700000000.5", "1.7e9", "1.7E+9"])
async def test_document_timestamp_as_any_json_number_is_accepted(tmp_path, timestamp):
    assert await collect_document(tmp_path, build_document(timestamp).encode()) == ["été"]


@pytest.mark.parametrize(
    "timestamp", ["1700000000000", '"1700000000"', '"2023-11-14"', '"01/02/2023"', "null"]
)
async def test_document_timestamp_not_in_epoch_seconds_is_rejected(tmp_path, timestamp):
    with pytest.raises(asyncret.InvalidInput, match=r"objects\[0\].created_at.*epoch seconds"):
        await collect_document(tmp_path, build_document(timestamp).encode())


@pytest.mark.parametrize("sequence", ['"7"', "7.5", "null"])
async def test_manifest_with_non_integer_sequence_is_refused(sequence):
    with pytest.raises(asyncret.RetentionRefused, match="sequence"):
        await collect_with_manifest(build_manifest_text(sequence).encode())


async def test_manifest_above_size_limit_is_refused():
    with pytest.raises(asyncret.RetentionRefused, match="larger than 256 MiB"):
        await collect_with_manifest(bytes(MAX_MANIFEST_BYTES + 1))


async def test_state_file_above_size_limit_keeps_its_task():
    fake_bucket = FakeBucket()
    for step in 1, 2, 3:
        for name in "trainer_state.json", "training_args.bin", "model.safetensors", "optimizer.pt":
            fake_bucket.add(
                f"t/checkpoint-{step}/{name}",
                codecs.BOM_UTF8 + b'{"global_step": %d}' % step,
                age=EXPIRED_AGE - step,
            )
    options = {"layout": "huggingface", "keep_last": 1}
    assert (await fake_bucket.plan(**options)).totals.eligible == 8
    fake_bucket.add("t/checkpoint-3/trainer_state.json", bytes(MAX_STATE_FILE_BYTES + 1), age=EXPIRED_AGE - 3)
    report = await fake_bucket.plan(**options)
    assert report.totals.eligible == 0
    assert "larger than 64 MiB" in report.warnings[0]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..", "", "a\0b"])
async def test_name_with_path_traversal_is_rejected(name):
    fake_bucket = FakeBucket()
    async with fake_bucket.open("in/", **FILES) as store:
        for attempt in store.collect, store.undo, store.release_hold, store.delete, store.explain:
            with pytest.raises(asyncret.InvalidInput):
                await attempt(name)
        with pytest.raises(asyncret.InvalidInput):
            await store.commit(name, {"swarm/native_resume/a": b""})
    assert fake_bucket.get_data_keys() == set()


async def test_manifest_with_decomposed_accents_keeps_composed_key():
    decomposed = build_manifest_text().replace("é", "e\u0301")
    assert await collect_with_manifest(decomposed.encode()) == ["swarm/native_resume/loose"]


async def test_inventory_id_that_is_not_utf8_is_rejected_before_planning(tmp_path):
    class NonUtf8Inventory(asyncret.DocumentInventory):
        async def objects(self):
            yield [asyncret.StoredObject(os.fsdecode(b"caf\xe9"), "swarm", "preview", 0)]

    (path := tmp_path / "inventory.json").write_text(build_document())
    journal, policies = asyncret.FileJournal(tmp_path / "journal"), asyncret.Policies.parse([build_policy()])
    with pytest.raises(asyncret.InvalidInput, match="not UTF-8"):
        await asyncret.Collector(NonUtf8Inventory(path), NonUtf8Inventory(path), policies, journal).collect()
    assert await journal.runs() == []
