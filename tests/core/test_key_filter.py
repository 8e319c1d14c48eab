"""The filter of a plan's keys."""

import random

import pytest

from asyncret.core.key_filter import MAX_FILTER_PATHS, encode_key_filter, find_covering_paths, may_contain_key


@pytest.mark.parametrize("max_paths", [1, 8, 60, 1000])
def test_filter_of_any_size_has_no_false_negative(monkeypatch, max_paths):
    monkeypatch.setattr("asyncret.core.key_filter.MAX_FILTER_PATHS", max_paths)
    generator = random.Random(max_paths)
    names = ["a", "b", "ab", "", "é", "x?y", "\udc80"]
    keys = ["root/" + "/".join(generator.choices(names, k=generator.randint(1, 4))) for _ in range(200)]
    paths = find_covering_paths(key + generator.choice(["", "?versionId=1", "?uploadId=2"]) for key in keys)
    key_filter = encode_key_filter(paths)
    assert len(paths) <= max_paths
    for parts in (key.split("/") for key in keys):
        assert all(may_contain_key(key_filter, "/".join(parts[:depth])) for depth in range(len(parts) + 1))
    assert not may_contain_key(key_filter, "other/a")


def test_filter_beside_large_directory_still_distinguishes_checkpoints():
    keys = [f"logs/{index}" for index in range(2 * MAX_FILTER_PATHS)]
    keys += (f"task-{task}/step-10/rank-{rank}" for task in range(200) for rank in range(8))
    key_filter = encode_key_filter(find_covering_paths(keys))
    assert may_contain_key(key_filter, "task-7/step-10/rank-3")
    assert not may_contain_key(key_filter, "task-7/step-100")
    assert len(key_filter) < 2000
