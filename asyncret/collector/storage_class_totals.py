"""The totals of a report that depend on storage classes."""

from asyncret.collector.model import Evaluation
from asyncret.core.report import Totals
from asyncret_backends.storage_classes import MIN_BILLED_SECONDS, OFFLINE_CLASSES


class StorageClassTotals:
    """Sums `Totals.offline_bytes` and `Totals.early_deletion_bytes` for a plan at the time `now`."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._offline_bytes = 0
        self._early_deletion_bytes = 0

    def add_evaluation(self, evaluation: Evaluation) -> None:
        """Add an evaluation. One whose objects are all STANDARD adds nothing, and need not be passed."""
        checkpoint = evaluation.checkpoint
        if checkpoint and not checkpoint.is_native:  # its entries are loaded only if it is eligible
            sizes = list(checkpoint.storage_classes)
        else:
            sizes = [(entry.storage_class, entry.size) for entry in evaluation.entries]
        self._offline_bytes += sum(size for storage_class, size in sizes if storage_class in OFFLINE_CLASSES)

        # A listing does not date a transition, so an object counts as in its class since it was written.
        for entry in evaluation.entries if evaluation.verdict.eligible else evaluation.strip.entries:
            min_seconds = MIN_BILLED_SECONDS.get(entry.storage_class)
            if min_seconds and self._now - (entry.changed or entry.modified) < min_seconds:
                self._early_deletion_bytes += entry.size

    def fill_totals(self, totals: Totals) -> None:
        totals.offline_bytes = self._offline_bytes
        totals.early_deletion_bytes = self._early_deletion_bytes
