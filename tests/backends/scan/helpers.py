"""Generating keys and prefixes, and collecting the result of a scan."""

import random

from tests.backends.helpers import get_keys


async def scan_keys(store, prefixes) -> list[str]:
    pages = []

    async def sink(page):
        pages.append(get_keys(page))

    await store.scan(prefixes, sink)
    assert all(page and page == sorted(page) for page in pages)
    return sorted(key for page in pages for key in page)


def select_keys(keys, prefixes) -> list[str]:
    return sorted(key for key in keys if key.startswith(tuple(prefixes)))


def generate_key_tree(rng: random.Random, count: int) -> set[str]:
    """Return keys that are also valid on a file system, where some servers store them."""
    directories = ["s-1/", "s-10/", "s-1.d/", "s-2/", ".h/", "é/", "a b/", "0/"]
    return {
        "".join(rng.choices(directories, k=rng.randrange(4)))
        + rng.choice(["s-1.j", ".m", "z+", "0"])
        + str(rng.randrange(300))
        for _ in range(count)
    }


def choose_prefixes(rng: random.Random, keys) -> list[str]:
    chosen = rng.sample(sorted(keys), rng.choice([1, 2, 5, 40]))
    return [key[: rng.choice([len(key), key.rfind("/") + 1 or 1, rng.randint(1, 9)])] for key in chosen]
