"""The chunked parser of the Trainer's state, the bound on concurrent reads, and the cache's directory."""

import json
import math

import anyio
import pytest

from asyncret.layouts import cache_directory, state_reader
from asyncret.layouts.cache_directory import CacheDirectory
from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.parsers import huggingface
from asyncret.layouts.parsers.common import parse_metrics
from asyncret.layouts.state_cache import compute_cache_key
from asyncret_backends.memory import MemoryStore
from asyncret_backends.types import ObjectInfo

STEP = 100
HISTORY = [{"loss": 1 / step, "step": step} for step in range(1, STEP)]
EVALUATION = {"eval_loss": 0.25, "step": STEP}


def format_state(history, indent=2, **fields):
    state = {"best_model_checkpoint": "a/checkpoint-5", "global_step": STEP, "log_history": history}
    return json.dumps(fields | state | {"max_steps": 9}, indent=indent)


def parse_or_fail(text):
    try:
        return repr(huggingface.parse_trainer_state(text))  # NaN is not equal to itself
    except ValueError:
        return None


@pytest.mark.parametrize("indent", [2, 4, None])
@pytest.mark.parametrize(
    ("history", "fields"),
    [
        ([*HISTORY, EVALUATION], {}),
        ([EVALUATION, *HISTORY, {"loss": 3, "step": STEP}], {}),
        ([{"grad_norm": math.nan}, *HISTORY, {"eval_loss": math.inf, "step": STEP}], {}),
        ([entry | {"f1": {"a": 1}, "bins": [1], "note": "},]"} for entry in (*HISTORY, EVALUATION)], {}),
        ([*HISTORY, EVALUATION], {"callbacks": {"log_history": [{"step": STEP, "eval_loss": 9}]}}),
        ([*HISTORY[:50], 7, *HISTORY[50:]], {}),
    ],
)
def test_trainer_state_in_chunks_equals_the_whole_file_parse(monkeypatch, history, fields, indent):
    text = format_state(history, indent, **fields)
    texts = [text, text.replace("\n", "\r\n"), text[:-9], text.replace("0.02,", "0.02;"), text + "]"]
    monkeypatch.setattr(huggingface, "MIN_CHUNK_LENGTH", 1)
    monkeypatch.setattr(huggingface, "MAX_CHUNK_LENGTH", 200)
    results = list(map(parse_or_fail, texts))
    monkeypatch.setattr(huggingface, "MIN_CHUNK_LENGTH", math.inf)
    assert results == list(map(parse_or_fail, texts))
    assert results[2:] == [None] * 3


@pytest.mark.parametrize("indent", [2, None])
def test_trainer_state_with_a_long_history_is_not_parsed_as_a_whole(monkeypatch, indent):
    text = format_state([*HISTORY * 20, EVALUATION], indent)
    parsed_lengths = []
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda part: parsed_lengths.append(len(part)) or loads(part))
    expected = State(best=["a/checkpoint-5"], metrics=EVALUATION | {"step": float(STEP)})
    assert huggingface.parse_trainer_state(text) == expected
    assert sum(parsed_lengths) < len(text) / 20


@pytest.mark.anyio
async def test_reader_bounds_the_bytes_in_flight(monkeypatch):
    monkeypatch.setattr(state_reader, "MAX_BYTES_IN_FLIGHT", 4096)
    pending_keys, counts = set(), []

    class SlowStore(MemoryStore):
        async def get(self, key, **options):
            pending_keys.add(key)
            await anyio.sleep(0.001)
            counts.append(len(pending_keys))
            pending_keys.remove(key)
            return await super().get(key, **options)

    store = SlowStore()
    files = [(store.add(str(index), b"{}".ljust(1000)), StateFile("", parse_metrics)) for index in range(12)]
    assert len(await state_reader.StateReader(store).read_states(files)) == 12
    assert max(counts) == 4


@pytest.mark.parametrize(
    ("etag", "parse", "is_cached"),
    [
        ("a" * 32, parse_metrics, True),
        ("a" * 32 + "-12", parse_metrics, True),
        ("0" * 32 + "-1", parse_metrics, False),
        ("1f-20-17a", parse_metrics, False),
        ("a" * 32, lambda text: State(), False),
    ],
)
def test_cache_key_needs_a_content_etag_and_a_built_in_parser(etag, parse, is_cached):
    key = compute_cache_key("s3://b/", ObjectInfo("k", etag, 1, 0.0), StateFile("k", parse))
    assert (key is not None) is is_cached


def open_directory(store, url="s3://b/"):
    return CacheDirectory(store, [url], "version")


@pytest.mark.anyio
async def test_directory_with_concurrent_writers_merges_segments_and_loses_no_entry(monkeypatch):
    monkeypatch.setattr(cache_directory, "MAX_ADDED_SEGMENTS", 4)
    store = MemoryStore()
    for round_index in range(6):
        writers = [open_directory(store) for _ in range(2)]
        for writer in writers:
            await writer.load()
        for index, writer in enumerate(writers):
            await writer.add_entries({bytes([round_index, index]): b"value"})
        assert len(store.keys()) <= 4
    assert len(await open_directory(store).load()) == 12


@pytest.mark.anyio
async def test_directory_at_its_limits_keeps_the_newest_entries_and_evicts_other_targets(monkeypatch):
    monkeypatch.setattr(cache_directory, "SEGMENT_BYTES", 10)
    monkeypatch.setattr(cache_directory, "MAX_WRITTEN_SEGMENTS", 2)
    monkeypatch.setattr(cache_directory, "MAX_FOREIGN_BYTES", 1)
    store = MemoryStore()
    await open_directory(store, "s3://other/").add_entries({b"key": b"value"})
    directory = open_directory(store)
    assert await directory.load() == {}
    await directory.replace_entries({bytes([index]): b"four" for index in range(10)})
    assert sorted(await open_directory(store).load()) == [bytes([index]) for index in range(6, 10)]
    assert len(store.keys()) == 2
