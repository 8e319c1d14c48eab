"""Building and reading journal entries."""

from collections.abc import Iterable

from asyncret_journal import Journal, JournalEntry


def build_entries(run_id: str, numbers: Iterable[int]) -> list[JournalEntry]:
    return [{"run_id": run_id, "op": "deleted", "object_id": f"step-{number}/é"} for number in numbers]


async def read_entries(journal: Journal, run_id: str) -> list[JournalEntry]:
    return [entry async for batch in journal.read(run_id) for entry in batch]
