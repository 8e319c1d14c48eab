"""A run's use of strip records: it writes them in a wave, and removes the obsolete ones at its end."""

from collections.abc import Iterable

from asyncret.collector.model import Evaluation
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.state_flags import set_stripped_flag
from asyncret.coordination.strip_records import StripRecordReader, write_strip_record
from asyncret_backends.tasks import map_concurrently

# The records of other targets and shards are indistinguishable from obsolete ones until they are read.
MAX_CHECKED_UNAPPLIED_RECORDS = 200


async def record_stripping(control: ControlDirectory, prefix: str, evaluations: Iterable[Evaluation]) -> None:
    """Record the `strip` of each of `evaluations`, in the target at `prefix`. Call it before the deletes."""
    if selected := [evaluation for evaluation in evaluations if evaluation.strip.entries]:
        await set_stripped_flag(control)
        await map_concurrently(
            lambda item: write_strip_record(control, prefix, item.stored.object_id, item.strip),
            selected,
        )


async def clean_up_records(
    reader: StripRecordReader, deleted_ids: Iterable[str], journal_id: str, *, includes_unapplied: bool
) -> None:
    """Check the records of the checkpoints in `deleted_ids`, and some of those that the scan did not use."""
    if not reader.listed:
        return
    entries = {entry.key: entry for entry in reader.select_listed(deleted_ids)}
    if includes_unapplied:
        unapplied = [entry for entry in reader.listed if entry.key not in reader.applied_keys]
        # The start varies between runs, so that each record is checked at some time.
        start = int(reader.controls[0].bucket.now() * 1000) % max(len(unapplied), 1)
        sample = (unapplied[start:] + unapplied[:start])[:MAX_CHECKED_UNAPPLIED_RECORDS]
        entries.update((entry.key, entry) for entry in sample)
    await reader.discard_obsolete(list(entries.values()), journal_id)
