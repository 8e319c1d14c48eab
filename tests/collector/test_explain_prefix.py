"""`explain` and `delete` on a prefix or an unrecognized key."""

import pytest

from asyncret import InvalidInput, RetentionRefused
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio

DCP = {"layout": "torch-dcp", "max_age": "7d"}


@pytest.mark.parametrize("layout", ["torch-dcp", "huggingface", "auto", "native"])
async def test_explain_on_unrecognized_key_or_prefix_is_unknown_class(fake_bucket, layout):
    keys = "data/shards/a.bin", "data/b.bin", "run/step-5/notes.txt", "run/checkpoint-5/notes.txt"
    for key in keys:
        fake_bucket.add(key, b"xx", age=EXPIRED_AGE)
    async with fake_bucket.open(layout=layout, max_age="7d") as store:
        for key in *keys, "data/shards/", "run", "run/step-5", "run/checkpoint-5":
            assert (await store.explain(key)).reason == "unknown_class", key
        explanation = await store.explain("data")
        assert (explanation.objects, explanation.bytes) == (2, 4)
        with pytest.raises(InvalidInput, match="has no object"):
            await store.explain("dat")


async def test_directory_with_several_checkpoints_is_neither_absent_nor_deletable(fake_bucket):
    for step in 1, 2:
        fake_bucket.add_dcp_checkpoint(f"t/step-{step}")
        fake_bucket.add(f"t/step-{step}/extra/a", b"x", age=EXPIRED_AGE)
    async with fake_bucket.open(**DCP) as store:
        with pytest.raises(InvalidInput, match="4 eligible, 4 latest_checkpoint"):
            await store.explain("t")
        assert (await store.explain("t/step-1/extra")).checkpoint == "t/step-1/"
        for key, expected_reason in ("t", "directory"), ("t/step-1/extra", "part_of_checkpoint"):
            with pytest.raises(RetentionRefused) as refusal:
                await store.delete(key)
            assert refusal.value.reason == expected_reason
    assert len(fake_bucket.get_data_keys()) == 8
