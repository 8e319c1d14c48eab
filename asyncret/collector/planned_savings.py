"""The parts of a plan that are not plain deletes."""

from dataclasses import dataclass

from asyncret.collector.actions.base import Action
from asyncret.collector.model import Parameters
from asyncret.core.report import Totals


@dataclass
class PlannedSavings:
    """Sums the units that a plan strips or archives. The fields are the `eligible_` ones of `Totals`."""

    strip_checkpoints: int = 0
    strip_bytes: int = 0
    archive_bytes: int = 0

    def add_unit(self, action: Action, parameters: Parameters, byte_count: int) -> None:
        self.strip_checkpoints += action.is_partial
        if action.get_archive_url(parameters):
            self.archive_bytes += byte_count
        elif action.is_partial:
            self.strip_bytes += byte_count

    def fill_totals(self, totals: Totals) -> None:
        totals.eligible_strip_checkpoints = self.strip_checkpoints
        totals.eligible_strip_bytes = self.strip_bytes
        totals.eligible_archive_bytes = self.archive_bytes
