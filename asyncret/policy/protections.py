"""The inputs of a decision other than its objects, checkpoints and policies."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from asyncret.core.keys import KeySet
from asyncret.core.model import Pointer
from asyncret.policy.protected_keys import ProtectedKeys


@dataclass(frozen=True, kw_only=True)
class Protections:
    """The holds, references and task states in force at the time of a decision."""

    restoring: KeySet = field(default_factory=KeySet)  # under a restore hold
    evidence: KeySet = field(default_factory=KeySet)  # under an evidence hold
    # These two are as strong as an evidence hold.
    keep_files: ProtectedKeys = field(default_factory=ProtectedKeys)  # directories with a keep file in force
    listed: Sequence[ProtectedKeys] = ()  # by protection lists and model registries
    # The parts of `restoring` and `evidence` whose hold is known, only so that a verdict can name it.
    restore_holds: ProtectedKeys = field(default_factory=ProtectedKeys)
    evidence_holds: ProtectedKeys = field(default_factory=ProtectedKeys)
    pinned: KeySet = field(default_factory=KeySet)  # by a commit in progress
    linked: KeySet = field(default_factory=KeySet)  # the targets of symbolic links
    outer_references: KeySet = field(default_factory=KeySet)  # from the rest of the configuration's target
    foreign: KeySet = field(default_factory=KeySet)  # prefixes with their own control directory
    recognised: KeySet = field(default_factory=KeySet)  # checkpoints that no framework rule matches
    is_archived: Callable[[str], bool] | None = None  # by id; None if the target contains no archive
    archive_prefixes: tuple[
        str, ...
    ] = ()  # including those that a rule names; "" if the target is an archive
    pointers: Sequence[Pointer] = ()

    # None: every task is active until it is finished or idle.
    active_tasks: Collection[str] | None = None
    # By task id: when it was marked as finished, and its last write outside its checkpoints.
    finished_tasks: Mapping[str, float] = field(default_factory=dict)
    last_writes: Mapping[str, float] = field(default_factory=dict)

    # These two are set when a wave is revalidated.
    # The id and ETag of each checkpoint that the run has yet to delete. Any other checkpoint is kept,
    # expired or not, and so is what it references.
    pending_deletions: Mapping[str, str] | None = None
    # The ids that `max_bytes` expired in the plan, which covered the whole corpus.
    over_budget: Collection[str] | None = None

    @cached_property
    def evidence_sets(self) -> tuple[KeySet, ...]:
        """Every non-empty set whose keys have the reason `evidence_hold`."""
        return tuple(filter(None, (self.evidence, self.keep_files, *self.listed)))

    def without_holds(self) -> Self:
        """Return a copy without the holds and pins, and without what is as strong as a hold."""
        return replace(
            self,
            restoring=KeySet(),
            evidence=KeySet(),
            keep_files=ProtectedKeys(),
            listed=(),
            pinned=KeySet(),
        )
