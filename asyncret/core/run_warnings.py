"""Warnings as data: a code and its fields, with every message template in one table.

Code that merges or filters warnings reads `RunWarning.code`. The text is rendered only where it
leaves the library: in `Report.warnings`, in stored reports, in logs and on the console.
"""

from dataclasses import dataclass
from enum import Enum, unique

from rich.filesize import decimal

FieldValue = str | int | float


@unique
class WarningCode(Enum):
    """The kind of a warning. Its value is a `str.format` template over the warning's fields.

    A field whose name ends in `size` is a byte count, and is rendered with a unit.
    """

    # Scanning a target
    EMPTY_TARGET = "{url} holds no objects"
    UNMATCHED_RULE = "the rule for {pattern!r} matched no key"
    UNLISTABLE_DIRECTORY = "{directory} cannot be listed, so it is kept, with whatever it may refer to"
    NESTED_CONTROL_DIRECTORY = (
        "{directory}/ is kept: it has its own control directory, so collect it by itself"
    )
    NESTED_BIND_MOUNT = (
        "{directory} is kept: it is a bind mount, whose holds may be above its source. "
        "Collect it by the source's path"
    )
    OBJECT_LOCK_UNKNOWN = (
        "cannot tell whether Object Lock applies, so a locked object may be hidden under a delete marker, "
        "though never destroyed. Allow s3:GetBucketObjectLockConfiguration, s3:GetObjectRetention, "
        "s3:GetObjectLegalHold"
    )
    OBJECTS_LOCKED = "Object Lock keeps {count:,} objects or versions that had expired"

    # Framework layouts
    CHECKPOINTS_IN_FILES_LAYOUT = (
        "{task} has {layout} checkpoints, which the files layout keeps. "
        "To delete superseded ones, name their layout (--layout {layout} as a flag); "
        "to delete them by age alone, set include_checkpoints"
    )
    SUGGESTED_LAYOUT = (
        "{task} looks like {layout}; it and any like it are kept. "
        "Only common file names show that, so name the layout to delete by it"
    )
    MISSING_TASK_FILE = (
        "{task} looks like {layout}; it and any like it are kept. "
        "It has no {path} to say which checkpoints are needed"
    )
    OTHER_LAYOUT_MATCHES = (
        "the layout {layout} matches no checkpoint in {pattern!r}, but {other_layout} does; "
        "name that layout, or auto"
    )
    UNKNOWN_SERIES = (
        "{example} is kept: {reason}. If the number is a step, add this to the configuration, for `auto` or "
        "a rule that names it. It would recognise {count:,} ({size}), and could delete all but "
        "the latest of each training run, {expirable_count:,} ({expirable_size}):\n"
        "[[layouts]]\nname = {toml_name}\npattern = {toml_pattern}\n{evidence_field} = {toml_evidence}"
    )
    BEST_CHECKPOINT_MISSING = "the best checkpoint of training run {task}, {path!r}, is not in the target"
    UNREADABLE_FOREIGN_POINTER = "{key} cannot be read as a pointer of {layout} ({error})"
    UNREADABLE_STATE_FILE = "{key} cannot be read ({error}), so its whole training run is kept"
    UNAVAILABLE_STATE_FILE = "{key} cannot be read now ({error}) and may name any checkpoint, so all are kept"
    UNLISTABLE_TASK_DIRECTORY = "{key} cannot be listed, so its whole training run is kept"
    DANGLING_POINTER = "{key} names {name!r}, which does not exist, so its whole training run is kept"
    UNREADABLE_BASE_REFERENCE = (
        "{key} cannot be read ({error}) and may name any checkpoint as its base, so all are kept"
    )

    # Native manifests
    STRAY_MANIFESTS = "{root} has native manifests, so it is kept: give it the native layout"
    INEXACT_MANIFEST_NAME = (
        "{key} names {name!r}, which is not a key from the layout's root; "
        "the keys that it most likely means are kept"
    )
    MISSING_PAYLOAD = "{key} names {missing_key}, which is missing, so it replaces no complete checkpoint"

    # File history and named data
    UNREADABLE_SCOPE = "{prefix} is kept whole: {error}"
    UNKNOWN_SCOPE_KIND = "{prefix} is kept whole: this version does not support its kind of scope"
    SCOPE_OUTSIDE_NATIVE_LAYOUT = "{prefix} is kept: only the native layout applies its policies"
    OWNING_RUN_UNKNOWN = "the item {name!r} is kept: {cause}"
    DELETE_FAILED = "cannot delete {key}: {error}"

    # Retention policy
    KEEP_BEST_METRIC_MISSING = (
        "training run {task} is kept whole: none of its checkpoints has the metric {metric!r} "
        "that keep_best ranks by"
    )
    STALLED_SAVES = (
        "training run {task} keeps {count:,} expired incomplete {noun} of {size}, since no complete "
        "checkpoint is newer. A newer complete save, `asyncret task finish` or idle_after releases them"
    )
    BEST_CHECKPOINT_ELIGIBLE = (
        "the plan deletes {checkpoint}, which has its training run's best {metric} ({score}). "
        "To keep it, set keep_best for that metric (as a flag, `--keep-best {metric}:{mode}:1`)"
    )

    # Protection lists and model registries
    STALE_PROTECTION_ENTRIES = (
        "{source} has stale entries ({count:,}), which name nothing that exists: {examples}"
    )
    UNMATCHED_PROTECTION_SOURCE = "{source} protects nothing: it names no object of this target"

    # The control directory
    CONTROL_DIRECTORY_DENIED = "access to {url} is denied, so any holds there are not in this plan"
    CONTROL_DIRECTORY_COPIED = (
        "{url} is a copy from {origin}; holds in the control directories above it still apply. "
        "Remove the copy, or adopt it: {command}"
    )
    TARGET_IN_BIND_MOUNT = (
        "{url} is a bind mount, so any holds above its source are not in this plan, and collect is refused"
    )
    OUTER_CONTROL_DIRECTORY_DENIED = (
        "could not look into {url}: any hold there no longer protects this directory"
    )
    BIND_MOUNT_SOURCE_HIDDEN = (
        "could not look above the source of the bind mount that contains {url}: "
        "a hold there does not bind collectors that use this mount"
    )
    UNREADABLE_RECORD = "{error}"

    # Grace periods and notifications
    UNREADABLE_GRACE_RECORD = "{url} is damaged or needs a newer asyncret, so its grace periods start again"
    GRACE_RECORD_FULL = (
        "{corpus} has more than {count:,} pending removals, so a later run starts the other grace periods"
    )
    PENDING_NOTIFICATION_FAILED = (
        "could not notify {recipient}: {cause}. The grace period of {count:,} objects of {corpus} "
        "has not started; the next run tries again"
    )
    FAILURE_NOTIFICATION_FAILED = "could not notify {recipient} of the failed run: {cause}"

    # Resuming runs
    UNFINISHED_RUN = "collection run {run_id} is unfinished; `collect --resume` finishes it"
    INCOMPATIBLE_UNFINISHED_RUN = (
        "collection run {run_id} is unfinished, and had another configuration or journal"
    )
    RUN_RESUMED = "resumed run {run_id} first: {deleted:,} objects deleted, {pending:,} pending"
    REDUNDANT_RUN_ABANDONED = "abandoned run {run_id}: run {covering_run_id} has its pending deletes"
    DRY_RUN_PLAN_OUTDATED = (
        "run {run_id} planned {count:,} deletes; executing it deletes only those of them that are "
        "still eligible"
    )

    # Undo
    UNDO_INCOMPLETE_CHECKPOINT = (
        "{checkpoint} stays hidden: {key} may be one of its files, and something else deleted it. "
        "Restore that key, then undo this run again"
    )
    UNDO_DELETE_IN_FLIGHT = (
        "a delete of this run may still arrive until {deadline}, so no checkpoint that it could leave "
        "incomplete was restored; undo it again after that"
    )
    UNDO_PURGE_IRREVERSIBLE = "the run also permanently removed {count:,} old versions or uploads"

    # Past runs
    LOG_RETENTION_FAILED = "old journals and reports were not expired: {error}"
    EXPIRED_RUN_KEPT = "run {run_id} is kept: {error}"
    RUN_OMITTED = "run {run_id} is omitted: to read it, give --journal {journal}"
    RUN_COUNTS_OUTDATED = "run {run_id} may have deleted more: to see, give --journal {journal}"
    UNREADABLE_JOURNAL = "the journal of run {run_id} could not be read to its end: {error}"
    KEPT_COUNTS_NOT_RECORDED = (
        "the run did not record what it kept in this subdirectory, so only planned objects are counted; "
        "`asyncret plan` shows what is kept now"
    )
    TASKS_NOT_RECORDED = (
        "the report has only the training runs with the most bytes to delete, so some may be missing"
    )

    # Queries
    NAMED_DATA_NOT_COUNTED = "named data is not counted: {error}"
    NO_NAMED_DATA = "{url} holds no named data"
    UNREADABLE_CONTENT = "the content of {name} version {version} is treated as null: {error}"
    CONTENT_TOO_LARGE = (
        "the content of {name} version {version} is treated as null: it exceeds {limit_mib} MiB"
    )
    ROWS_NOT_EVALUATED = "{count:,} rows are omitted because the condition raised an error: {error}"


@dataclass(frozen=True, init=False)
class RunWarning:
    """One warning: a code, and a value for each field of its template.

    A value that is not a number is stored as its string, so that a warning is always hashable and
    can be pickled back from a Dask worker.
    """

    code: WarningCode
    fields: tuple[tuple[str, FieldValue], ...]

    def __init__(self, code: WarningCode, **fields: object) -> None:
        values = {
            name: value if isinstance(value, int | float) else str(value) for name, value in fields.items()
        }
        object.__setattr__(self, "code", code)
        object.__setattr__(self, "fields", tuple(sorted(values.items())))

    def __str__(self) -> str:
        return "\n".join(self.render_lines())

    @property
    def is_target_wide(self) -> bool:
        """Whether it reports an absence, which is true of a sharded run only if every shard reports it."""
        return self.code in (
            WarningCode.EMPTY_TARGET,
            WarningCode.UNMATCHED_RULE,
            WarningCode.UNMATCHED_PROTECTION_SOURCE,
            WarningCode.OTHER_LAYOUT_MATCHES,
        )

    def render_lines(self) -> list[str]:
        """Render each line of the template separately.

        A newline inside a returned line comes from a field, such as a key, so a console can escape it.
        """
        values = {
            name: decimal(int(value)) if name.endswith("size") else value for name, value in self.fields
        }
        return [line.format_map(values) for line in self.code.value.split("\n")]
