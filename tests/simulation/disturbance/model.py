"""Ground truth: what the generator wrote and did to it, of which asyncret sees only the listing."""

from dataclasses import dataclass, field
from enum import Enum, auto

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SETTLE_SECONDS = HOUR  # the documented default of `settle`


class Role(Enum):
    WEIGHTS = auto()
    OPTIMIZER = auto()
    AUXILIARY = auto()  # configuration, RNG state and the like
    STATE = auto()  # text that a layout may parse
    MARKER = auto()
    ADDITION = auto()  # written by a user after the save


@dataclass
class File:
    role: Role
    body: bytes
    rank: int | None = None
    modified: float = 0.0

    @property
    def is_payload(self):
        return self.role in (Role.WEIGHTS, Role.OPTIMIZER)


@dataclass(eq=False)
class Save:
    """One checkpoint. `files` is in write order, and is keyed by the suffix that follows `name`."""

    step: int
    rank_count: int
    loss: float | None  # None if the listing does not record it
    best: "Save | None" = None  # the best checkpoint that this one's state file names
    name: str = ""
    files: dict[str, File] = field(default_factory=dict)
    is_resumable: bool = True  # its payload is whole
    is_acknowledged: bool = True  # the trainer saw it succeed, and updated its pointer
    is_visibly_incomplete: bool = False  # the listing shows that it is not resumable
    is_verified: bool = True  # its marker is present, and no other sign contradicts it

    def get_files(self, *roles):
        return {suffix: file for suffix, file in self.files.items() if file.role in roles}

    def remove_files(self, suffixes):
        for suffix in list(suffixes):
            del self.files[suffix]

    def get_last_write(self):
        return max(file.modified for file in self.files.values())


@dataclass
class Run:
    """One task. Paths are relative to `directory`, which is empty or ends in a slash."""

    directory: str
    rank_count: int
    saves: list[Save] = field(default_factory=list)
    last_step: int = 0
    state_files: dict[str, File] = field(default_factory=dict)  # in no checkpoint; never deleted
    resume_target: Save | None = None
    listed: list[Save] = field(default_factory=list)  # the other saves that `state_files` name
    is_recognised: bool = True  # False: the layout need not collect it, so no bound applies

    def get_all_files(self):
        return [*(file for save in self.saves for file in save.files.values()), *self.state_files.values()]


@dataclass(frozen=True)
class Policy:
    """The keywords of `asyncret.open`, with `max_age` in seconds."""

    max_age: int | None = None
    keep_last: int | None = None
    keep_daily: int | None = None
    keep_weekly: int | None = None
    keep_monthly: int | None = None
    keep_every: int | None = None
    keep_best: dict | str | None = None
    max_checkpoints: int | None = None

    @property
    def has_floor(self):
        return any(value for name, value in vars(self).items() if name.startswith("keep_"))


INIT_POLICY = Policy(max_age=30 * DAY, keep_last=3, keep_weekly=4, keep_monthly=6, keep_best="auto")
