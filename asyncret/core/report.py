"""The report of a plan or a run, and the value types that it contains."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec

from asyncret.core.grace import GraceList
from asyncret.core.key_filter import ROOT_PATHS
from asyncret.core.model import Reason, Verdict
from asyncret.core.run_warnings import RunWarning, WarningCode


@dataclass
class Totals:
    """The object and byte counts of a plan or a run.

    Attributes:
        scanned: Objects that were evaluated.
        eligible: Objects that the plan deletes.
        eligible_bytes: Their size.
        deleted: Planned objects that the run deleted.
        skipped: Planned objects that were kept, because they had changed or become protected.
        absent: Planned objects that no longer existed.
        failed: Planned objects whose delete failed. A resume retries them.
        freed_bytes: Bytes that are no longer stored. See also `Report.hidden_bytes`.
        archived: Deleted objects that were first copied to an archive. They are counted in `deleted` too.
        archived_bytes: Their size.
        stripped: Optimizer files that were deleted from kept checkpoints, and are not counted in `archived`.
            They are counted in `deleted` too.
        stripped_bytes: Their size.
        stripped_checkpoints: Kept checkpoints that lost their optimizer files, archived or not. In a plan
            or a dry run, those that would.
        eligible_strip_checkpoints: Kept checkpoints whose optimizer files are among the `eligible` objects.
        eligible_strip_bytes: The part of `eligible_bytes` that is planned as `stripped_bytes`.
        eligible_archive_bytes: The part of `eligible_bytes` that is planned as `archived_bytes`.
        inseparable_bytes: The size of the checkpoints that `drop_optimizer_after` would strip, if their
            optimizer state could be separated from their weights. Only the attempt that made the plan has it.
        offline_bytes: The size of the scanned objects in GLACIER or DEEP_ARCHIVE, which must be restored
            before they can be read. It is unrelated to `archived_bytes`.
        early_deletion_bytes: The part of `eligible_bytes` that is younger than the minimum billed duration of
            its storage class. Deleting it saves nothing until that duration ends.
        pending: Objects that would be `eligible`, but whose grace period has not ended.
        pending_bytes: Their size.
    """

    scanned: int = 0
    eligible: int = 0
    eligible_bytes: int = 0
    deleted: int = 0
    skipped: int = 0
    absent: int = 0
    failed: int = 0
    freed_bytes: int = 0
    archived: int = 0
    archived_bytes: int = 0
    stripped: int = 0
    stripped_bytes: int = 0
    stripped_checkpoints: int = 0
    eligible_strip_checkpoints: int = 0
    eligible_strip_bytes: int = 0
    eligible_archive_bytes: int = 0
    inseparable_bytes: int = 0
    pending: int = 0
    pending_bytes: int = 0
    offline_bytes: int = 0
    early_deletion_bytes: int = 0


class VerdictGroup(msgspec.Struct, order=True, gc=False):
    """The objects that share a verdict in one task, or under one prefix outside any task."""

    task: str
    verdict: Verdict
    objects: int = 0
    bytes: int = 0

    @property
    def reason(self) -> Reason:
        return self.verdict.reason

    @property
    def detail(self) -> str:
        return self.verdict.detail


class CheckpointSummary(msgspec.Struct, order=True, gc=False):
    """One checkpoint and its verdict. The field order sorts by series and step, with no step last."""

    lacks_step: bool
    series: str
    step: int | None
    written: float
    id: str
    task: str
    corpus: str
    bytes: int
    metrics: Mapping[str, float]
    verdict: Verdict
    changed: float = 0.0  # see `StoredObject.changed_at`
    strip_bytes: int = 0  # of the optimizer files that the plan removes
    is_stripped: bool = False  # by an earlier run

    @property
    def reason(self) -> Reason:
        return self.verdict.reason

    @property
    def detail(self) -> str:
        return self.verdict.detail


class ProcessDeletes(msgspec.Struct):
    """What one process deleted in a run."""

    objects: int = 0
    bytes: int = 0
    last_at: float = 0.0  # the time of its last delete


@dataclass(kw_only=True)
class Report:
    """What a plan or a run found and did.

    Attributes:
        target: The target's URL or path.
        at: When the plan was decided, in epoch seconds on the store's clock.
        run_id: The id that resumes the run. None for a plan.
        destructive: False for a plan or a dry run.
        guard: The name of the guard against deleting an overwritten object, if one was selected.
        totals: The object and byte counts.
        retention_protected_objects: The number of kept objects, by reason.
        hidden_bytes: Bytes that were deleted but remain stored as noncurrent versions.
        leftovers: How many scanned objects are noncurrent versions, delete markers or incomplete uploads.
        planned_leftovers: How many eligible objects are.
        purged_versions: How many deleted objects were noncurrent versions or delete markers.
        aborted_uploads: How many deleted objects were incomplete uploads.
        planned_paths: Keys and directories that contain every eligible object of a run. "" is the target.
        action_counts: How many objects each action other than delete, purge and abort removed.
        pending_dates: How many of `totals.pending` become due at each time.
        grace_lists: The input for grace periods. Only an attempt that planned with `grace` has it.
        notification_failed: A recipient could not be notified, so some grace periods have not started.
        shards: The number of shards of a distributed run, or 0.
        already_finished: The run had finished before this call.
        interrupted: The run was stopped before it finished.
        abandoned: The run was ended without its pending deletes.
        declined: The plan was not confirmed, so nothing was deleted and there is no run to resume.
        unfinished_runs: The pending object count of each run that was resumed first and did not finish.
        deletes_by_process: What each process deleted, by `get_process_identity`.
        groups: Object and byte counts by task and verdict. Only the attempt that made the plan has them.
        checkpoints: Every checkpoint with its verdict. Only the attempt that made the plan has them.
        typed_warnings: The warnings as codes and fields. `warnings` has their text.
        errors: The error message of each of the first failed deletes, by key.
        decisions: The reason for each key. None without `details`.
        deleted: The deleted keys. None without `details`.
        skipped: The reason for each skipped key. None without `details`.
    """

    target: str
    at: float
    run_id: str | None = None
    destructive: bool = False
    guard: str | None = None
    totals: Totals = field(default_factory=Totals)
    retention_protected_objects: dict[str, int] = field(default_factory=dict)
    hidden_bytes: int = 0
    leftovers: int = 0
    planned_leftovers: int = 0
    planned_paths: frozenset[str] = field(default=ROOT_PATHS, repr=False)
    purged_versions: int = 0
    aborted_uploads: int = 0
    action_counts: dict[str, int] = field(default_factory=dict)
    pending_dates: dict[str, int] = field(default_factory=dict)
    grace_lists: list[GraceList] | None = field(default=None, repr=False)
    notification_failed: bool = False
    shards: int = 0
    already_finished: bool = False
    interrupted: bool = False
    abandoned: bool = False
    declined: bool = False
    unfinished_runs: dict[str, int] = field(default_factory=dict)
    deletes_by_process: dict[str, ProcessDeletes] = field(default_factory=dict)
    groups: list[VerdictGroup] = field(default_factory=list)
    checkpoints: list[CheckpointSummary] = field(default_factory=list, repr=False)
    typed_warnings: list[RunWarning] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    decisions: dict[str, str] | None = None
    deleted: list[str] | None = None
    skipped: dict[str, str] | None = None

    @property
    def warnings(self) -> list[str]:
        """The text of each of `typed_warnings`."""
        return [str(warning) for warning in self.typed_warnings]

    @property
    def pending(self) -> int:
        """The number of planned objects that have no final outcome yet, including failed deletes.

        It is unrelated to `totals.pending`, whose objects are not planned yet.
        """
        return self.totals.eligible - self.totals.deleted - self.totals.skipped - self.totals.absent

    @property
    def needs_resume(self) -> bool:
        """Whether the run is unfinished, so that `collect(run_id)` has more to do."""
        return self.interrupted or (self.destructive and self.pending > 0 and not self.abandoned)

    def count_planned_strips(self) -> None:
        """Report the checkpoints that would be stripped, if this is a plan or a dry run."""
        if not (self.destructive or self.totals.stripped_checkpoints or self.abandoned):
            self.totals.stripped_checkpoints = self.totals.eligible_strip_checkpoints

    def credit_deletes(self, process: str, objects: int, size: int, at: float) -> None:
        """Add to `deletes_by_process`.

        Args:
            process: The identity of the process that deleted.
            objects: The number of objects.
            size: Their size in bytes.
            at: The time of the last of these deletes.
        """
        if (deletes := self.deletes_by_process.get(process)) is None:
            deletes = self.deletes_by_process[process] = ProcessDeletes()
        deletes.objects += objects
        deletes.bytes += size
        deletes.last_at = max(deletes.last_at, at)

    def summary(self) -> dict[str, Any]:
        """Return the JSON fields without the per-key details. Optional fields appear only when set."""
        required_fields = ("run_id", "destructive", "guard", "target", "already_finished", "warnings")
        optional_fields = (
            "hidden_bytes",
            "purged_versions",
            "aborted_uploads",
            "action_counts",
            "pending_dates",
            "notification_failed",
            "shards",
            "interrupted",
            "abandoned",
            "declined",
            "unfinished_runs",
            "errors",
        )
        return {
            **{name: getattr(self, name) for name in required_fields},
            "retention_protected_objects": self.retention_protected_objects,
            "totals": asdict(self.totals),
            **{name: value for name in optional_fields if (value := getattr(self, name))},
        }

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints: `summary()` and any per-key details."""
        details = {"decisions": self.decisions, "deleted": self.deleted, "skipped": self.skipped}
        return self.summary() | {name: value for name, value in details.items() if value is not None}


def build_repeated_dry_run_report(journaled: Report, current: Report) -> Report:
    """Report the new plan `current` under the id of the dry run `journaled`, which keeps its plan."""
    planned = journaled.totals
    warnings = list(current.typed_warnings)
    if (planned.eligible, planned.eligible_bytes) != (current.totals.eligible, current.totals.eligible_bytes):
        warnings.append(
            RunWarning(WarningCode.DRY_RUN_PLAN_OUTDATED, run_id=journaled.run_id, count=planned.eligible)
        )
    return replace(
        current, run_id=journaled.run_id, shards=journaled.shards, typed_warnings=warnings, grace_lists=None
    )
