"""What the collector requires of a source of objects: a bucket, a directory or an inventory."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import msgspec

from asyncret.collector.model import DeletionUnit, Evaluation
from asyncret.collector.preparation import TargetAccess
from asyncret.collector.store_session import StoreSession
from asyncret.core.run_warnings import RunWarning
from asyncret.policy.model import Policies
from asyncret_backends.types import DeleteResult, ObjectInfo

EvaluationSink = Callable[[list[Evaluation]], Awaitable[None]]
PendingCheck = Callable[[Sequence[Evaluation]], bool]  # whether a unit is in a grace period


class ScanOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What a scan must evaluate. By default: the whole target, at the current time."""

    key: str | None = None  # only the verdict on this key or prefix is needed
    include_all_keys: bool = False  # fill in `Evaluation.entries` for kept checkpoints too
    time_offset_seconds: float = 0.0  # decide as if this many seconds had passed
    now: float | None = None  # decide for this time, instead of the clock's
    ignores_grace: bool = False  # decide as if every grace period had ended

    def get_decision_time(self, clock_time: float) -> float:
        return (clock_time if self.now is None else self.now) + self.time_offset_seconds


@dataclass(frozen=True)
class ScanResult:
    """The result of an attempt's scan. A source subclasses it to carry what its waves need."""

    warnings: list[RunWarning]
    is_pending: PendingCheck | None = field(default=None, kw_only=True)  # None without `grace`
    # Whether each wave needs a listing of the whole target, which waves that start together can share.
    waves_list_target: bool = field(default=False, kw_only=True)


ScanResultT = TypeVar("ScanResultT", bound=ScanResult)
ScanResultT_contra = TypeVar("ScanResultT_contra", bound=ScanResult, contravariant=True)


@dataclass(frozen=True, kw_only=True)
class DeleteCapabilities:
    """How a source deletes, which is known once its guard is."""

    guard_name: str
    wave_size: int  # keys
    wave_concurrency: int
    keeps_versions: bool = False  # so a delete hides bytes, and frees none
    removes_atomically: bool = False  # one `Wave.delete` removes all its entries or none, so needs no order
    chains_payload: bool = False  # a wave of manifests may go on to delete the objects that they reference


class Wave(Protocol):
    """Announced units. While it is open, no hold or commit on them is granted unless `revalidate` sees it."""

    @property
    def store_session(self) -> StoreSession | None:
        """For an action that needs more than `delete`. None if the source is not an object store."""

    async def revalidate(self, pending_deletions: Mapping[str, str]) -> Mapping[str, Evaluation]:
        """Evaluate the units on the live store, by `evaluation_ids`. An absent object has no evaluation.

        `pending_deletions` is as in `Protections`.
        """

    async def delete(self, entries: Sequence[ObjectInfo]) -> DeleteResult:
        """Delete current objects under the guard."""


WaveOpener = Callable[[Sequence[DeletionUnit]], AbstractAsyncContextManager[Wave]]


class Deleter(Protocol[ScanResultT_contra]):
    """The means of deleting, which exist only once a guard is selected."""

    @property
    def capabilities(self) -> DeleteCapabilities: ...

    @property
    def target_access(self) -> TargetAccess | None:
        """For an action's `Preparer`. None if the source is not an object store."""

    def open_wave(
        self, scan_result: ScanResultT_contra, units: Sequence[DeletionUnit]
    ) -> AbstractAsyncContextManager[Wave]:
        """Announce a wave of `units`, and close it when the block ends. `scan_result` is this attempt's."""


class Attempt(Protocol[ScanResultT]):
    """One process's attempt at a run. A wave needs the results of both `scan` and `prepare_deletion`."""

    async def scan(self, sink: EvaluationSink, options: ScanOptions) -> ScanResultT:
        """Pass `sink` an evaluation of every object."""

    async def prepare_deletion(self) -> Deleter[ScanResultT]:
        """Select the guard. Raises `RetentionRefused` if there is none."""

    async def fence_previous_attempts(self) -> None:
        """Stop any earlier attempt at this run."""


class Source(Protocol):
    @property
    def target(self) -> str:
        """The URL or name that identifies it in reports and journals."""

    @property
    def subdirectory(self) -> str:
        """The prefix of `target` within the target that the configuration names, or ""."""

    def now(self) -> float: ...

    def describe(self) -> Any:
        """Return its rules as JSON data. A run can be resumed only while they are unchanged."""

    async def scan(self, policies: Policies, sink: EvaluationSink, options: ScanOptions) -> list[RunWarning]:
        """As `Attempt.scan`, but read-only. Return the warnings."""

    def open_attempt(self, run_id: str, policies: Policies) -> AbstractAsyncContextManager[Attempt[Any]]: ...
