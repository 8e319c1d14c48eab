"""A scan finds exactly what a plain listing finds, in few requests."""

import random
from dataclasses import replace

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncret_backends.errors import AccessDenied, ListingOrderError, StoreError
from asyncret_backends.memory import MemoryStore
from asyncret_backends.pages import Page, select_spans
from asyncret_backends.scan import ListingQuirks
from tests.backends.helpers import get_keys, remove_entries
from tests.backends.scan.helpers import choose_prefixes, generate_key_tree, scan_keys, select_keys
from tests.backends.scan.key_distributions import KEY_DISTRIBUTIONS

NAMES = st.text("ab01/.- é\U0010ffff", max_size=6)


class CountingStore(MemoryStore):
    request_count = in_flight = max_in_flight = 0

    def __init__(self, keys, **options):
        super().__init__(**options)
        for key in sorted(keys):
            self.add(key)

    async def before_request(self, operation):
        self.request_count += 1
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        for _ in range(3):
            await super().before_request(operation)
        self.in_flight -= 1


@settings(max_examples=300)
@given(
    st.sets(NAMES.filter(bool), max_size=60),
    st.lists(NAMES, max_size=8),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from(ListingQuirks),
)
def test_scan_arbitrary_keys_and_prefixes_finds_each_key_once(keys, prefixes, page_size, uses_ranges, quirks):
    store = CountingStore(keys, page_size=page_size)
    store.uses_ranges = uses_ranges
    store.quirks = quirks
    for requested in (prefixes, [""], sorted(keys)[::2]):
        assert anyio.run(scan_keys, store, requested) == select_keys(keys, requested)
    assert store.uses_ranges == uses_ranges


@pytest.mark.anyio
@pytest.mark.parametrize("uses_ranges", [True, False])
@pytest.mark.parametrize("seed", range(12))
async def test_scan_with_splits_loses_no_key_and_no_version(seed, uses_ranges):
    rng = random.Random(seed)
    keys = generate_key_tree(rng, 500)
    store = CountingStore([*keys, *sorted(keys)[::3] * 3], versioned=True, page_size=rng.randint(2, 20))
    store.uses_ranges = uses_ranges
    store.quirks = list(ListingQuirks)[seed % 3]
    await remove_entries(store, (await store.list_prefix(""))[::5])
    single_page_store = CountingStore([], versioned=True, page_size=10_000)
    single_page_store._histories = store._histories
    single_page_store._sorted_keys = store._sorted_keys
    for prefixes in ([""], *(choose_prefixes(rng, keys) for _ in range(5))):
        assert await scan_keys(store, prefixes) == select_keys(store.keys(), prefixes)
        assert await store.list_versions(prefixes) == await single_page_store.list_versions(prefixes)


@pytest.mark.anyio
@pytest.mark.parametrize("distribution", KEY_DISTRIBUTIONS)
async def test_scan_long_listing_is_concurrent_with_few_extra_requests(distribution):
    keys = sorted(KEY_DISTRIBUTIONS[distribution](60_000))
    store = CountingStore(keys, page_size=200)
    assert await scan_keys(store, ["runs/"]) == keys
    assert 16 <= store.max_in_flight <= store.scan_concurrency
    assert store.request_count <= 1.5 * len(keys) / 200


@pytest.mark.anyio
async def test_scan_adjacent_keys_share_requests_and_gaps_are_skipped():
    keys = sorted(KEY_DISTRIBUTIONS["flat"](30_000))
    store = CountingStore(keys)
    for requested, max_requests in ((keys[:500], 1), (keys[:3000:2], 5), (keys[:5] + keys[-5:], 3)):
        store.request_count = 0
        assert await scan_keys(store, requested) == requested
        assert store.request_count <= max_requests


@pytest.mark.anyio
async def test_scan_distant_prefixes_skips_the_keys_between():
    class RowCountingStore(CountingStore):
        rows = 0

        async def fetch_object_page(self, list_request):
            page = await super().fetch_object_page(list_request)
            self.rows += len(page.keys)
            return page

    keys = [
        f"run-{run:03}/step-{step:02}/{rank}"
        for run in range(150)
        for step in range(20)
        for rank in range(25)
    ]
    requested = [f"run-{run:03}/step-00/" for run in range(150)]
    store = RowCountingStore(keys)
    assert await scan_keys(store, requested) == select_keys(keys, requested)
    assert store.rows < len(keys) / 5


@pytest.mark.anyio
@pytest.mark.parametrize("uses_ranges", [True, False])
async def test_scan_with_access_to_only_the_requested_prefixes_succeeds(uses_ranges):
    class RestrictedStore(CountingStore):
        async def fetch_object_page(self, list_request):
            if not list_request.prefix.startswith(("a/", "b/", "c/")):
                raise AccessDenied(list_request.prefix)
            return await super().fetch_object_page(list_request)

    store = RestrictedStore(["a/1", "b/1", "c/1", "d/1"])
    store.uses_ranges = uses_ranges
    assert await scan_keys(store, ["a/", "b/", "c/"]) == ["a/1", "b/1", "c/1"]
    with pytest.raises(AccessDenied):
        await scan_keys(store, ["a/", "d/"])


class MinioLikeStore(CountingStore):
    quirks = ListingQuirks.MINIO
    scan_concurrency = 1  # so that the prefixes remain in one range

    async def fetch_object_page(self, list_request):
        assert self.request_count < 100, "the scan does not terminate"
        return await super().fetch_object_page(list_request)


@pytest.mark.anyio
@pytest.mark.parametrize("requested", [["a", "s-1/0", "s-1/1", "s-1/2", "s-10", "z"], ["s-1/", "z"]])
async def test_scan_page_ending_under_shadowed_prefix_finds_exactly_the_requested_keys(requested):
    keys = ["a", "s-1.json", *(f"s-1/{index}" for index in range(5)), "s-10", "z"]
    assert await scan_keys(MinioLikeStore(keys, page_size=3), requested) == select_keys(keys, requested)


@pytest.mark.anyio
async def test_scan_on_minio_never_starts_after_a_key_with_too_many_stems():
    class StemCheckingStore(MinioLikeStore):
        async def fetch_object_page(self, list_request):
            assert (
                sum(list_request.after.startswith(key) for key in select_keys(keys, [list_request.prefix]))
                < 66
            )
            return await super().fetch_object_page(list_request)

    keys = [*("c" + ".1" * count for count in range(85)), "z"]
    for requested in [""], [keys[75], "z"]:
        assert await scan_keys(StemCheckingStore(keys, page_size=10), requested) == select_keys(
            keys, requested
        )


@pytest.mark.anyio
@pytest.mark.parametrize("quirks", [ListingQuirks.NONE, ListingQuirks.MINIO])
async def test_scan_long_names_with_many_stems_are_not_listed_repeatedly(quirks):
    keys = [f"runs/{'lr=0.1,warm-up,' * 20}{index:06}" for index in range(10_000)]
    for requested in ["runs/"], keys[::10]:
        store = CountingStore(keys, page_size=50)
        store.quirks = quirks
        assert await scan_keys(store, requested) == select_keys(keys, requested)
        assert store.request_count <= 2 * len(keys) / 50


@pytest.mark.anyio
async def test_scan_out_of_order_page_disables_range_scans():
    class ReversingStore(CountingStore):
        async def fetch_object_page(self, list_request):
            page = await super().fetch_object_page(list_request)
            rows = page.get_rows()[:: -1 if "d" in page.keys else 1]
            return replace(page, keys=get_keys(rows), build_rows=lambda spans: select_spans(rows, spans))

    assert await scan_keys(ReversingStore("abcd"), [""]) == list("abcd")
    store = ReversingStore("abcd", page_size=2)
    with pytest.raises(ListingOrderError):  # the first page has already been delivered
        await scan_keys(store, [""])
    assert await scan_keys(store, [""]) == list("abcd")


@pytest.mark.anyio
async def test_scan_empty_page_continues_and_repeated_page_raises():
    class EmptyPageStore(CountingStore):
        repeats_page = False

        async def fetch_object_page(self, list_request):
            if list_request.token is None or self.repeats_page:
                return Page([], lambda spans: [], ("", "0"))
            return await super().fetch_object_page(list_request)

    store = EmptyPageStore("ab")
    assert await scan_keys(store, [""]) == get_keys(await store.list_prefix("")) == ["a", "b"]
    store.repeats_page = True
    with pytest.raises(StoreError, match="repeats"):
        await scan_keys(store, [""])
