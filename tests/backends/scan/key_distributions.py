"""Key naming patterns of real buckets. Each generates about `count` keys under "runs/"."""

import hashlib
import uuid
from collections.abc import Callable, Iterable


def hash_index(index: int) -> str:
    return hashlib.md5(str(index).encode()).hexdigest()


def generate_nightly(count: int) -> Iterable[str]:
    for run in range(count // 2000):
        prefix = f"runs/team-{run % 7}/{hash_index(run)[:8]}"
        yield from (
            f"{prefix}/step-{(index // 100 + 1) * 500}/__{index % 100}_0.distcp" for index in range(2000)
        )


def generate_one_large_task(count: int) -> Iterable[str]:
    yield from (f"runs/big/step-{index // 64 * 100}/rank-{index % 64}.pt" for index in range(count * 9 // 10))
    yield from (f"runs/{hash_index(index // 50)[:6]}/step-{index % 50}.pt" for index in range(count // 10))


KEY_DISTRIBUTIONS: dict[str, Callable[[int], Iterable[str]]] = {
    "nightly": generate_nightly,
    "flat": lambda count: (f"runs/{hash_index(index)}" for index in range(count)),
    "one large task": generate_one_large_task,
    "small prefixes": lambda count: (f"runs/task-{index // 3:06}/part-{index % 3}" for index in range(count)),
    "uuids": lambda count: (f"runs/{uuid.UUID(hash_index(index))}.bin" for index in range(count)),
    "padded numbers": lambda count: (f"runs/shard{index:09}.pt" for index in range(count)),
    "plain numbers": lambda count: (f"runs/{index}.json" for index in range(count)),
    "long prefix": lambda count: (
        f"runs/{'deep/' * 8}{'x' * 100}-{hash_index(index)}" for index in range(count)
    ),
    "flat groups": lambda count: (
        f"runs/run-{hash_index(index // 2500)[:8]}_{index % 2500}.pt" for index in range(count)
    ),
}
