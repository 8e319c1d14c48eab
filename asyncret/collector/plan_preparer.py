"""Runs the `Preparer` of each action in a plan."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import DeletionUnit, Parameters
from asyncret.collector.plan import Plan
from asyncret.collector.preparation import Preparer, TargetAccess
from asyncret.collector.unit_removal import Preparations
from asyncret_backends.tasks import open_task_group

# With more, all waves would be prepared together, and none would delete until the end.
PREPARATION_CONCURRENCY = 2
STOP_POLL_SECONDS = 0.5


class PlanPreparer:
    """Prepares the waves of one attempt. `preparers` is indexed by `DeletionUnit.action_key`."""

    def __init__(self, preparers: Mapping[tuple[str, Parameters], Preparer]) -> None:
        self._preparers = preparers
        self._slots = anyio.Semaphore(PREPARATION_CONCURRENCY)

    async def prepare(
        self, units: Sequence[DeletionUnit], should_continue: Callable[[], bool]
    ) -> Preparations:
        """Prepare one wave. The result is incomplete, and must not be used, unless `should_continue()`."""
        if not self._preparers or not any(unit.action_key in self._preparers for unit in units):
            return {}
        preparations = {}
        async with open_task_group() as group:

            async def cancel_on_stop() -> None:
                while should_continue():  # noqa: ASYNC110 - it has several causes, and no event
                    await anyio.sleep(STOP_POLL_SECONDS)
                group.cancel_scope.cancel()

            group.start_soon(cancel_on_stop)
            async with self._slots:
                for action_key, preparer in self._preparers.items():
                    if selected_units := [unit for unit in units if unit.action_key == action_key]:
                        preparations[action_key] = await preparer.prepare(selected_units)
            group.cancel_scope.cancel()
        return preparations


@asynccontextmanager
async def open_plan_preparer(plan: Plan, target: TargetAccess | None) -> AsyncIterator[PlanPreparer]:
    """Open every preparer that `plan` needs, so that one that cannot work fails before the first delete."""
    async with AsyncExitStack() as stack:
        preparers = {}
        for action_name, parameters in sorted(plan.action_keys):
            if manager := get_action(action_name).open_preparer(target, parameters):
                preparers[action_name, parameters] = await stack.enter_async_context(manager)
        yield PlanPreparer(preparers)
