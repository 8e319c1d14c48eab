"""The public `Collector`: a planner and a run executor over a user's own inventory."""

import anyio

from asyncret.collector.explanation import Explanation
from asyncret.collector.kill_switch import destructive_enabled
from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.core.report import Report
from asyncret.events import Listener
from asyncret.policy.model import Policies
from asyncret.sources.inventory.protocols import Holds, Inventory
from asyncret.sources.inventory.source import InventorySource
from asyncret_backends.types import Clock, wall_clock
from asyncret_journal.log import Journal


class Collector:
    """Collects a store of your own. For S3, a local directory or a document, use `asyncret.open`.

    Args:
        inventory: The objects and checkpoints, and the way to remove them.
        holds: The holds on them.
        policies: The retention policy of each corpus.
        journal: Where plans and outcomes are recorded.
        destructive: Whether runs delete. By default, `SWARM_RETENTION_DESTRUCTIVE` decides for each run.
        clock: Returns the current time, in seconds since the epoch.
        listener: A function that is called with each progress event.
    """

    def __init__(
        self,
        inventory: Inventory,
        holds: Holds,
        policies: Policies,
        journal: Journal,
        *,
        destructive: bool | None = None,
        clock: Clock = wall_clock,
        listener: Listener | None = None,
    ) -> None:
        self._planner = Planner(InventorySource(inventory, holds, clock), policies, listener)
        self._journal = journal
        self._destructive = destructive

    @property
    def destructive(self) -> bool:
        """Whether a run that starts now would delete."""
        return destructive_enabled(self._destructive)

    async def plan(self, *, details: bool = False, ahead: float = 0.0) -> Report:
        """Report what a run would delete. Writes nothing.

        Args:
            details: Include the decision for each object in the report.
            ahead: Evaluate as if this many seconds had passed.

        Raises:
            InvalidInput: The inventory is inconsistent.
        """
        return await self._planner.plan(details=details, time_offset_seconds=ahead)

    async def explain(self, object_id: str) -> Explanation:
        """Explain why an object is kept or eligible, and when that changes. Writes nothing.

        Args:
            object_id: An object in the inventory.

        Raises:
            InvalidInput: There is no such object.
        """
        return await self._planner.explain(object_id)

    async def collect(
        self, run_id: str | None = None, *, details: bool = False, stop: anyio.Event | None = None
    ) -> Report:
        """Journal a plan and execute it. Failed deletes are not raised: see `Report.needs_resume`.

        Args:
            run_id: The run to start, or to resume if it exists. Defaults to a new id.
            details: Include the decision and the outcome for each object in the report.
            stop: When set, the run ends as soon as its open waves have closed.

        Raises:
            InvalidInput: `run_id` is malformed, or the inventory is inconsistent.
            RetentionRefused: `run_id` was planned for another inventory, or under other policies.
            JournalError: The journal failed.
        """
        return await self._create_executor().collect(run_id, details=details, stop=stop)

    async def delete(self, object_id: str) -> Report:
        """Delete one eligible object, as a run of its own.

        Args:
            object_id: An object in the inventory.

        Raises:
            RetentionRefused: The object is not eligible, or deleting is disabled.
            JournalError: The journal failed.
        """
        return await self._create_executor().delete(object_id)

    def _create_executor(self) -> RunExecutor:
        return RunExecutor(self._planner, self._journal, destructive=self.destructive)
