"""The exceptions of asyncret, apart from the backends' `StoreError` and the journals' `JournalError`."""

import enum
from collections.abc import Iterable
from typing import Self

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from asyncret_backends.errors import AsyncretError


def format_field_path(path: Iterable[str | int], subject: str = "") -> str:
    """Return a name such as "rules[0].match" for the field at `path` in `subject`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return (subject + "".join(parts)).lstrip(".")


def format_validation_problem(problem: ErrorDetails, subject: str) -> str:
    """Describe one of the problems that pydantic found in `subject`, in a line that names its field."""
    field = format_field_path(problem["loc"], subject)
    message = "is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message


class InvalidInput(AsyncretError, ValueError):
    """An argument, configuration or inventory document is invalid. Nothing was written."""

    @classmethod
    def from_validation_error(cls, error: ValidationError, subject: str) -> Self:
        """Describe the first problem that pydantic found, in one line that names its field.

        Args:
            error: The error that pydantic raised.
            subject: The name of the validated value, which prefixes the field's path. It may be empty.
        """
        return cls(format_validation_problem(error.errors()[0], subject))


class NotFound(InvalidInput, LookupError):
    """The requested checkpoint, boundary, item, version or file does not exist."""


class RefusalReason(enum.StrEnum):
    """The cause of a `RetentionRefused`. Each member compares equal to its value, which is stable."""

    # The object is protected. These are the values of `Reason`.
    ACTIVE_RESTORE = "active_restore"
    LATEST_CHECKPOINT = "latest_checkpoint"
    EVIDENCE_HOLD = "evidence_hold"
    UNKNOWN_CLASS = "unknown_class"
    NO_POLICY = "no_policy"
    NOT_EXPIRED = "not_expired"
    KEPT_BY_RULE = "kept_by_rule"
    REFERENCED = "referenced"

    # The state of the named key, item or task does not allow the operation.
    ABSENT = "absent"
    BEING_DELETED = "being_deleted"
    CHANGED = "changed"
    CONFLICT = "conflict"
    DIRECTORY = "directory"
    IN_USE = "in_use"
    INCOMPLETE = "incomplete"
    LATEST_VERSION = "latest_version"
    OFFLINE = "offline"
    PART_OF_CHECKPOINT = "part_of_checkpoint"
    STRIPPED = "stripped"
    STILL_WRITTEN = "still_written"
    UNSAFE_NAME = "unsafe_name"
    VERSION_CONFLICT = "version_conflict"

    # Stored data cannot be trusted.
    CORRUPT = "corrupt"
    NO_MANIFESTS = "no_manifests"
    UNREADABLE_CONTROL_RECORD = "unreadable_control_record"
    UNREADABLE_MANIFEST = "unreadable_manifest"
    UNREADABLE_PROTECTION = "unreadable_protection"
    UNREADABLE_RECORD = "unreadable_record"

    # The target, its store or its control directory is unsafe to use.
    BIND_MOUNT = "bind_mount"
    CONTROL_IN_USE = "control_in_use"
    CONTROL_MOVED = "control_moved"
    COPIED_CONTROL = "copied_control"
    EVENTUAL_CONSISTENCY = "eventual_consistency"
    INSIDE_CHECKPOINT = "inside_checkpoint"
    INSIDE_NATIVE_ROOT = "inside_native_root"
    NESTED_CONTROL = "nested_control"
    NO_CREATE_ONLY = "no_create_only"
    NO_GUARD = "no_guard"
    NOT_VERSIONED = "not_versioned"

    # A run cannot start or continue.
    CONFIGURATION_CHANGED = "configuration_changed"
    DESTRUCTIVE_DISABLED = "destructive_disabled"
    OTHER_JOURNAL = "other_journal"
    OTHER_TARGET = "other_target"
    RUN_EXPIRED = "run_expired"
    TAKEN_OVER = "taken_over"
    TOO_DEEP = "too_deep"
    TOO_MANY = "too_many"

    # A hold is not in force.
    HOLD_LOST = "hold_lost"
    WAVE_OPEN = "wave_open"


class RetentionRefused(AsyncretError):
    """An operation was refused for safety.

    Args:
        reason: The cause, for programs. It is available as the attribute `reason`.
        message: The cause and the remedy, for people.
    """

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])

    def __reduce__(self) -> tuple[object, ...]:
        """Bypass `__init__`, whose parameters differ by subclass, so that a Dask worker can return any."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Corrupt(RetentionRefused):
    """The data that was read differs from the data that was committed.

    Args:
        message: The object, and how it differs.
    """

    def __init__(self, message: str) -> None:
        super().__init__(RefusalReason.CORRUPT, message)


class HoldPending(RetentionRefused):
    """A wave that overlaps the hold did not close before the timeout, so the hold is not granted.

    Args:
        message: The wave, and the remedy.
        hold_id: The hold's id if it remains recorded. It is available as the attribute `hold_id`.
    """

    def __init__(self, message: str, hold_id: str | None = None) -> None:
        super().__init__(RefusalReason.WAVE_OPEN, message)
        self.hold_id = hold_id


class HoldLost(RetentionRefused):
    """A lease ended while its owner still relied on it.

    Args:
        message: The lease, and why it ended.
    """

    def __init__(self, message: str) -> None:
        super().__init__(RefusalReason.HOLD_LOST, message)


class RunTakenOver(RetentionRefused):
    """Another process has resumed the run `run_id`, so this attempt must stop."""

    def __init__(self, run_id: str) -> None:
        super().__init__(
            RefusalReason.TAKEN_OVER,
            f"another process has taken over run {run_id}, or cleared this attempt as stale; "
            "this one has stopped. If none is running, resume with the same run id",
        )
