"""How many files are transferred concurrently. Larger files get less concurrency, to bound memory."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from asyncret_backends.tasks import map_concurrently

MIB = 1 << 20


class SizeClass(NamedTuple):
    max_bytes: float
    concurrency: int


SMALL_FILES = SizeClass(max_bytes=MIB, concurrency=32)
# One large file has 32 MiB of parts in flight. An upload's parts are read in threads, whose allocators each
# retain memory, so an upload uses several times that amount.
UPLOAD_SIZE_CLASSES = (
    SMALL_FILES,
    SizeClass(max_bytes=8 * MIB, concurrency=4),
    SizeClass(max_bytes=16 * MIB, concurrency=2),
    SizeClass(max_bytes=math.inf, concurrency=1),
)
DOWNLOAD_SIZE_CLASSES = (
    SMALL_FILES,
    SizeClass(max_bytes=8 * MIB, concurrency=8),
    SizeClass(max_bytes=16 * MIB, concurrency=4),
    SizeClass(max_bytes=math.inf, concurrency=2),
)


async def transfer_by_size(
    transfer: Callable[[str], Awaitable[object]], sizes: Mapping[str, int], size_classes: Sequence[SizeClass]
) -> None:
    """Call `transfer` for each name in `sizes`, one size class after another."""
    min_bytes = 0.0
    for size_class in size_classes:
        names = [name for name, size in sizes.items() if min_bytes <= size <= size_class.max_bytes]
        await map_concurrently(transfer, names, limit=size_class.concurrency)
        min_bytes = size_class.max_bytes + 1
