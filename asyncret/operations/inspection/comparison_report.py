"""The result of `Store.compare`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from asyncret.core.run_warnings import RunWarning


@dataclass(frozen=True, kw_only=True, slots=True)
class ExclusiveDeletion:
    """A checkpoint or an object that one configuration deletes or strips, and the other keeps.

    Attributes:
        key: The checkpoint's id or the object's key, relative to the target.
        task: The training run of a checkpoint. None for any other object.
        objects: The number of its objects that only this configuration deletes.
        bytes: Their size.
        kept_reason: Why the other configuration keeps it, if that reads it as a checkpoint too.
        is_strip: This configuration removes only its optimizer files, and keeps its weights.
        is_stripped_by_other: The other configuration keeps its weights, but removes its optimizer files.
    """

    key: str
    task: str | None
    objects: int
    bytes: int
    kept_reason: str | None
    is_strip: bool
    is_stripped_by_other: bool


@dataclass(kw_only=True)
class ExclusiveDeletions:
    """All that one configuration deletes and the other keeps.

    Attributes:
        objects: The number of objects.
        bytes: Their size.
        items: The checkpoints and other objects, in key order.
    """

    objects: int = 0
    bytes: int = 0
    items: list[ExclusiveDeletion] = field(default_factory=list, repr=False)


@dataclass(kw_only=True)
class Comparison:
    """The difference between the plans of two configurations, for one listing and one instant.

    Attributes:
        target: The target's URL or path.
        at: The time of both decisions, in epoch seconds on the store's clock.
        only_current: What only the store's own configuration deletes.
        only_other: What only the other configuration deletes.
        shared_objects: The number of objects that both delete.
        shared_bytes: Their size.
        typed_warnings: The warnings of either plan, as codes and fields.
    """

    target: str
    at: float
    only_current: ExclusiveDeletions
    only_other: ExclusiveDeletions
    shared_objects: int
    shared_bytes: int
    typed_warnings: list[RunWarning]

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "target": self.target,
            "at": self.at,
            "only_current": asdict(self.only_current),
            "only_other": asdict(self.only_other),
            "both": {"objects": self.shared_objects, "bytes": self.shared_bytes},
            "warnings": [str(warning) for warning in self.typed_warnings],
        }
