from hypothesis import given
from hypothesis import strategies as st

from asyncret.core.compact_keys import KeyHashSet, PackedKeys

KEYS = st.lists(st.text(st.characters(codec="utf-8")))


@given(KEYS)
def test_packed_keys_equal_the_original_keys(keys):
    packed = PackedKeys.pack(keys)
    assert (list(packed), len(packed)) == (keys, len(keys))
    assert all(key in packed for key in keys)
    assert "".join(keys) + "x" not in packed


@given(KEYS, KEYS, st.integers(0, 1000))
def test_hash_set_contains_exactly_the_added_keys(added, others, capacity):
    hash_set = KeyHashSet(capacity)
    hash_set.update(added)
    assert {key for key in (*added, *others) if key in hash_set} == set(added)


def test_hash_set_distinguishes_many_similar_keys():
    keys = [f"swarm/native_resume/{number:064}" for number in range(200_000)]
    hash_set = KeyHashSet(len(keys) // 2)
    hash_set.update(keys[::2])
    assert [key for key in keys if key in hash_set] == keys[::2]
