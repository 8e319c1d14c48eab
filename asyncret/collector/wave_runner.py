"""Announces, revalidates, applies and journals a wave. No other code deletes a target's objects."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import anyio

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.model import CHANGED, DeletionUnit, Evaluation, Outcome
from asyncret.collector.protocols import DeleteCapabilities, PendingCheck, Wave, WaveOpener
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.unit_removal import PendingUnit, Preparations, RemovalResult, remove_units
from asyncret.collector.unit_revalidation import revalidate_unit
from asyncret.core.model import Reason
from asyncret.core.offload import KEYS_PER_WORK_ITEM, UNITS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound
from asyncret.policy.model import Policies
from asyncret_backends.types import Clock

# With more, all waves would be revalidated together and then delete together, leaving the CPU idle.
REVALIDATION_CONCURRENCY = 12
UNANSWERED = "the delete request got no response, and may still take effect"


class WaveResult(NamedTuple):
    outcomes: list[Outcome]
    retry_units: list[DeletionUnit]  # they need another wave


class WaveRunner:
    """Runs the waves of one attempt, any number at a time, and holds the state that they share."""

    def __init__(
        self,
        open_wave: WaveOpener,
        capabilities: DeleteCapabilities,
        journal: RunJournal,
        *,
        policies: Policies,
        now: Clock,
        should_continue: Callable[[], bool],
        is_pending: PendingCheck | None = None,
    ) -> None:
        self.revalidation_slots = anyio.Semaphore(REVALIDATION_CONCURRENCY, fast_acquire=True)
        self.last_revalidation_seconds = 0.0
        self.has_fatal_error = False
        self.delete_succeeded = anyio.Event()  # set by each step that removes all its entries
        self._open_wave = open_wave
        self._capabilities = capabilities
        self._journal = journal
        self._policies = policies
        self._now = now
        self._should_continue = should_continue
        self._is_pending = is_pending
        # Referenced by a manifest that could not be deleted. They stay unsettled, for a resume.
        self._blocked_keys: set[str] = set()
        self._unanswered_keys: set[str] = set()  # an earlier wave's delete request is still in flight

    async def run_wave(
        self,
        units: list[DeletionUnit],
        pending_deletions: Mapping[str, str],
        settled_keys: set[str],
        preparations: Preparations,
    ) -> WaveResult:
        """Announce `units`, revalidate them, apply their actions, journal the outcomes and close the wave.

        Args:
            units: In order of level.
            pending_deletions: As in `Protections`.
            settled_keys: The keys of `units` that earlier waves of this attempt have journaled.
            preparations: What the actions of `units` did before the wave, which it verifies.
        """
        async with AsyncExitStack() as stack:
            async with self.revalidation_slots:
                if not self._should_continue():
                    return WaveResult([], units)
                wave = await stack.enter_async_context(self._open_wave(units))
                await self._journal.confirm_ownership()
                started_at = self._now()
                evaluations = await wave.revalidate(pending_deletions)
                self.last_revalidation_seconds = self._now() - started_at
            outcomes, retry_units = await self._remove_levels(wave, units, evaluations, preparations)
            outcomes = self._select_new_outcomes(outcomes, settled_keys)
            await self._journal.record_outcomes(
                outcomes, now=self._now(), keeps_versions=self._capabilities.keeps_versions
            )
        return WaveResult(outcomes, retry_units)

    async def _remove_levels(
        self,
        wave: Wave,
        units: list[DeletionUnit],
        evaluations: Mapping[str, Evaluation],
        preparations: Preparations,
    ) -> WaveResult:
        """Remove `units` one level at a time. Only a chain of manifests has several levels in a wave.

        Revalidation assumed that every eligible manifest is deleted. If one remains after all, the verdicts
        on what it references are invalid, so the later levels are left to another wave.
        """
        is_chain = units[0].level != units[-1].level
        outcomes: list[Outcome] = []
        late_units: list[DeletionUnit] = []
        deferred_units: list[PendingUnit] = []  # for a single request, if the source removes atomically
        visited_count = 0
        for _, group in groupby(units, attrgetter("level")):
            level_units = list(group)
            visited_count += len(level_units)
            pending_units, revalidation_outcomes = await run_cpu_bound(
                partial(self._revalidate_units, level_units, evaluations), _estimate_work_items(level_units)
            )
            outcomes += revalidation_outcomes
            if self._capabilities.removes_atomically:
                deferred_units += pending_units
                removed_keys = (entry.key for _, steps in pending_units for step in steps for entry in step)
            else:
                result = await remove_units(wave, pending_units, preparations, self.delete_succeeded.set)
                self._record_failures(result, evaluations)
                outcomes += result.outcomes
                late_units = result.late_units
                removed_keys = (outcome.entry.key for outcome in result.outcomes if _is_removed(outcome))
            if is_chain and not _get_assumed_deletions(level_units, evaluations).issubset(removed_keys):
                break
        result = await remove_units(wave, deferred_units, preparations, self.delete_succeeded.set)
        self._record_failures(result, evaluations)
        return WaveResult(outcomes + result.outcomes, late_units + result.late_units + units[visited_count:])

    def _revalidate_units(
        self, units: Sequence[DeletionUnit], evaluations: Mapping[str, Evaluation]
    ) -> tuple[list[PendingUnit], list[Outcome]]:
        """Return the units to remove, and the outcomes of the others. A blocked unit has neither."""
        context = ActionContext(self._policies, self._now())
        settled_keys = self._journal.previously_settled_keys
        pending_units = []
        outcomes: list[Outcome] = []
        for unit in iter_cooperatively(units):
            if self._blocked_keys and not self._blocked_keys.isdisjoint(entry.key for entry in unit.entries):
                self._block_references(unit, evaluations)
                continue
            unit_evaluations = unit.get_evaluations(evaluations)
            revalidation = revalidate_unit(unit, unit_evaluations, context, settled_keys)
            outcomes += revalidation.outcomes
            # The rest of a partly removed unit has no grace period of its own, and is not left behind.
            if self._is_pending and not revalidation.outcomes and self._is_pending(unit_evaluations):
                outcomes += (Outcome("skipped", entry, Reason.NOT_EXPIRED.value) for entry in unit.entries)
            elif revalidation.steps:
                pending_units.append(PendingUnit(unit, revalidation.steps))
        return pending_units, outcomes

    def _record_failures(self, result: RemovalResult, evaluations: Mapping[str, Evaluation]) -> None:
        self.has_fatal_error |= result.has_fatal_error
        self._unanswered_keys |= result.unanswered_keys
        for unit in result.failed_units:
            self._block_references(unit, evaluations)

    def _block_references(self, unit: DeletionUnit, evaluations: Mapping[str, Evaluation]) -> None:
        for evaluation in unit.get_evaluations(evaluations):
            if evaluation.checkpoint:
                self._blocked_keys.update(evaluation.checkpoint.objects)

    def _select_new_outcomes(self, outcomes: list[Outcome], settled_keys: set[str]) -> list[Outcome]:
        """Select the outcomes to journal. Each key is settled only once."""
        previously_settled_keys = self._journal.previously_settled_keys
        if not (settled_keys or previously_settled_keys or self._unanswered_keys):
            return outcomes
        new_outcomes = []
        for outcome in outcomes:
            key = outcome.entry.key
            if key in settled_keys or key in previously_settled_keys:
                continue
            # `skipped` tells `undo` that this attempt sent no delete, so such a key is left to a resume.
            is_unanswered = outcome.operation == "skipped" and key in self._unanswered_keys
            new_outcomes.append(Outcome("failed", outcome.entry, UNANSWERED) if is_unanswered else outcome)
        return new_outcomes


def _estimate_work_items(units: Sequence[DeletionUnit]) -> int:
    key_count = sum([len(unit.entries) for unit in units])
    return max(key_count // KEYS_PER_WORK_ITEM, len(units) // UNITS_PER_WORK_ITEM)


def _is_removed(outcome: Outcome) -> bool:
    """Whether no object has the outcome's key any longer."""
    return outcome.operation in ("deleted", "absent") and outcome.reason != CHANGED


def _get_assumed_deletions(units: Sequence[DeletionUnit], evaluations: Mapping[str, Evaluation]) -> set[str]:
    """The ids of the manifests among `units` that revalidation assumed to be deleted."""
    return {
        evaluation.stored.object_id
        for unit in units
        for evaluation in unit.get_evaluations(evaluations)
        if evaluation.verdict.eligible or evaluation.is_locked
    }
