"""The typed details of a verdict, which say what gave an object its `Reason`."""

import enum


class DetailCode(enum.StrEnum):
    """The cause of a verdict. Each value is a template in which `{}` stands for `Verdict.argument`.

    Users' queries and stored reports match the rendered text, so a value must never be reworded.
    """

    NONE = ""

    # Holds, and the other protections that people place.
    HOLD = "hold {}"
    KEEP_FILE = "the keep file {}"
    PROTECTION_LIST = "listed in {}"
    MODEL_VERSION = "the source of {}"

    # Resume points.
    WRITTEN_LAST = "written last"
    NEWEST_SETTLED = "the newest that has settled"
    NEWEST_WITH_OPTIMIZER = "the newest with optimizer state"
    NEWEST_FULL_SIZE = "the newest of full size"
    MORE_CONTENT_THAN_LATER = "richer than the checkpoints after it"
    LARGEST_OF_SERIES = "the largest of its series"

    # Completeness.
    UNSETTLED = "unsettled"
    INCOMPLETE = "incomplete"
    UNVERIFIED = "unverified"
    POSSIBLE_FINAL_MODEL = "may be the final model"
    OFFLINE = "offline: it must be restored before training can resume from it"
    HAS_ADDITIONS = "has files that were added after its save"
    ADDITIONS_BASELINE = "shows which files of its neighbours were added later"

    # Policies and rules.
    KEEP_LAST = "keep_last"
    KEEP_HOURLY = "keep_hourly"
    KEEP_DAILY = "keep_daily"
    KEEP_WEEKLY = "keep_weekly"
    KEEP_MONTHLY = "keep_monthly"
    KEEP_EVERY = "keep_every"
    KEEP_BEST = "keep_best"
    IDLE_KEEP_LAST = "idle_keep_last"
    OPTIMIZER_STATE = "optimizer state of a checkpoint that stays"
    METRIC_MISSING = "keep_best: no checkpoint of this task has the metric"
    KEEP_IF = "keep_if"
    KEEP_IF_FAILED = "keep_if could not be evaluated"
    RETAIN_UNTIL_DELETED = "retain-until-deleted"
    CLASS_KEPT = "its class is kept"
    BEYOND_CAP = "beyond a cap"
    GRACE_PERIOD = "grace period until {}"
    LAST_WRITE_OF_TASK = "the last write of its task"

    # Layouts.
    KEPT_BY_LAYOUT = "{}"
    NEWEST_ALIAS = "the last checkpoint"
    NAMED_BY_POINTER = "named by {}"
    UNREADABLE_POINTER = "unreadable pointer {}"
    RECOGNISED_CHECKPOINT_FILE = "a checkpoint's file, which the files layout leaves alone"
    NESTED_CONTROL_DIRECTORY = "left to a run of its own"
    IN_ARCHIVE = "in an archive that no rule names"
    RECENTLY_ARCHIVED = "archived less than its max age ago"

    # References.
    BEST_OF_KEPT_CHECKPOINT = "the best of a checkpoint that is kept"
    SPLIT_PART = "another directory keeps its part of this step"
    PINNED = "pinned by a commit"
    LINK_TARGET = "the target of a symbolic link"
    OUTER_REFERENCE = "from outside this subdirectory"

    # Scopes.
    SELECTED_BY_SCOPE_POLICY = "named by its scope's own policy"
    EXPIRED_BY_SCOPE_POLICY = "by its scope's own policy"
    UNREADABLE_SCOPE = "its scope cannot be read"
    UNKNOWN_SCOPE_KIND = "an unknown kind of scope"
    NON_NATIVE_SCOPE = "a scope outside the native layout"
    RUN_REGISTRY = "the run registry"

    # Object Lock and noncurrent items.
    LEGAL_HOLD = "Object Lock legal hold"
    LOCK_RETENTION = "Object Lock retention"
    HIDES_KEPT_VERSION = "it hides a version that stays"
    NEEDED_BY_SCOPE = "it is hidden, but its scope needs it"
    REUSABLE_VERSION_ID = "it has no id while versioning is off"
    UNDATED_UPLOAD = "the store does not date it"
    UNREPAIRED_WAVE = "an open wave may have hidden it wrongly"
    POSSIBLY_CURRENT = "it may be current"

    __hash__ = str.__hash__  # `Enum.__hash__` is several times slower


# Their argument can differ for every object, so summaries leave it out.
PROTECTION_CODES = frozenset(
    (DetailCode.HOLD, DetailCode.KEEP_FILE, DetailCode.PROTECTION_LIST, DetailCode.MODEL_VERSION)
)


class NoncurrentKind(enum.StrEnum):
    """A stored item that is not the current version of a key. The value prefixes its verdict's detail."""

    VERSION = "old version"
    MARKER = "delete marker"
    UPLOAD = "unfinished upload"
