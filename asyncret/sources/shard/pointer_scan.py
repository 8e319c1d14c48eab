"""Searches a shard for a reference that could cross shards. With none, each needs only its own range."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from asyncret.coordination.target import Target
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.layouts.adapters import ADAPTER_CONFIG
from asyncret.layouts.assembler import Assembler
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.recognition import CheckpointRecognizer
from asyncret.layouts.rules import Rules
from asyncret.layouts.state_reader import StateReader
from asyncret.layouts.task_files import iter_task_files
from asyncret.layouts.task_groups import get_sibling_group, may_be_split
from asyncret.sources.shard.key_range import Shard
from asyncret_backends.errors import ListingOrderError
from asyncret_backends.pages import ListRequest
from asyncret_backends.scan.bounds import sanitize_start_after
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True)
class CrossShardPointer:
    """A reason to assume that something in one shard protects a checkpoint in another."""

    description: str


class _CrossShardPointerFound(Exception):
    """Ends the listing at the first `CrossShardPointer`. The message is its description."""


def may_have_cross_shard_pointers(rules: Rules) -> bool:
    """Return whether a target with `rules` needs the search.

    An adapter can name a checkpoint of any layout as its base, and a shard boundary can split a
    checkpoint that a `files` rule must spare.
    """
    return bool(rules.frameworks) or any(rule.spares_checkpoints for rule in rules.rules)


async def sample_cross_shard_pointer(target: Target, rules: Rules) -> CrossShardPointer | None:
    """Check one page for a file that always names a path. That usually spares the search of every shard."""
    after_control = sanitize_start_after(target.prefix + CONTROL_PREFIX.replace("/", "0"))
    page = await target.bucket.require_range_listing().fetch_object_page(
        ListRequest(target.prefix, after_control)
    )
    try:
        _PointerFileCheck(target.bucket, rules).check_path_files(page.get_rows())
    except _CrossShardPointerFound as found:
        return CrossShardPointer(str(found))
    return None


async def find_cross_shard_pointer(
    target: Target, rules: Rules, shard: Shard, should_stop: Callable[[], bool]
) -> CrossShardPointer | None:
    """Return why something in `shard` may protect a checkpoint of another shard, or None if nothing can."""
    bucket = target.bucket
    bounds = shard.get_bucket_bounds(target.prefix)
    pointer_files = _PointerFileCheck(bucket, rules)
    dependent_tasks = _DependentTaskFinder(rules)
    recognizer = CheckpointRecognizer(rules)

    async def process_page(page: list[ObjectInfo]) -> None:
        if should_stop():
            raise _CrossShardPointerFound("the search for pointers was stopped")
        await pointer_files.check_page(page)
        dependent_tasks.add_page(page)
        recognizer.add_page(page)

    try:
        await bucket.require_range_listing().scan_range(target.prefix, *bounds, process_page)
    except _CrossShardPointerFound as found:
        return CrossShardPointer(str(found))
    except ListingOrderError:
        return CrossShardPointer("the store does not list keys in order")

    recognized_paths = recognizer.finish(claimed_ids=()).paths
    if recognized_paths:
        return CrossShardPointer(
            f"{bucket.url}{min(recognized_paths)} belongs to a checkpoint, which a files rule must see whole"
        )
    task_prefix = dependent_tasks.find_first([bound for bound in bounds if bound])
    if task_prefix is not None:
        return CrossShardPointer(
            f"{bucket.url}{task_prefix} may be kept by a pointer or a part in a sibling directory"
        )
    return None


class _PointerFileCheck:
    """Finds the state files that can name a checkpoint of another task."""

    def __init__(self, store: ObjectStore, rules: Rules) -> None:
        self._store = store
        frameworks = rules.frameworks
        # These always name a path, which is matched against the checkpoints of every task.
        self._path_files = [
            state_file
            for framework in frameworks
            if framework.points_at_other_tasks
            for state_file in framework.own_files
        ]
        if frameworks:
            self._path_files.append(ADAPTER_CONFIG)
        # These usually name a sibling, so they are read to see whether they name a path.
        self._task_files = [
            state_file
            for framework in frameworks
            for state_file in framework.task_files
            if state_file.may_point_elsewhere or framework.points_at_other_tasks
        ]

    def check_path_files(self, page: list[ObjectInfo]) -> None:
        """Raise `_CrossShardPointerFound` if the name of a key in `page` shows it to be such a file."""
        if path_file := next(_match_state_files(page, self._path_files), None):
            raise _CrossShardPointerFound(
                f"{self._store.url}{path_file[0].key} can name a checkpoint of any training run"
            )

    async def check_page(self, page: list[ObjectInfo]) -> None:
        """Raise `_CrossShardPointerFound` if `page` has such a file."""
        self.check_path_files(page)
        url = self._store.url
        matches = list(_match_state_files(page, self._task_files))
        for state_file in self._task_files:  # separately, since two layouts may parse one name differently
            files = ((entry, matched) for entry, matched in matches if matched is state_file)
            states = await StateReader(self._store).read_states(files)
            for key, state in states.items():
                if not isinstance(state, State) or _names_path(state):
                    raise _CrossShardPointerFound(f"{url}{key} may name a checkpoint of another training run")


def _match_state_files(
    page: list[ObjectInfo], state_files: Sequence[StateFile]
) -> Iterator[tuple[ObjectInfo, StateFile]]:
    """Yield each entry of `page` with each of `state_files` that has its base name."""
    names = tuple(state_file.path.rpartition("/")[2] for state_file in state_files)
    for entry in page:
        if entry.key.endswith(names):
            base_name = entry.key.rpartition("/")[2]
            for name, state_file in zip(names, state_files, strict=True):
                if name == base_name:
                    yield entry, state_file


def _names_path(state: State) -> bool:
    names = (*state.resume, *state.listed, *state.kept, *state.best)
    return any(isinstance(name, str) and "/" in name.replace("\\", "/").strip("/") for name in names)


class _DependentTaskFinder:
    """Finds the tasks whose verdicts depend on a sibling directory, which may be in another shard."""

    def __init__(self, rules: Rules) -> None:
        self._assembler = Assembler(rules.framework_rules)
        self._task_file_names = tuple(rules.task_file_names)
        self._task_file_keys: set[str] = set()

    def add_page(self, page: list[ObjectInfo]) -> None:
        self._task_file_keys.update(entry.key for entry in page if entry.key.endswith(self._task_file_names))
        self._assembler.add_page(page)

    def find_first(self, bounds: Collection[str]) -> str | None:
        """Return a task that is split, or that lacks its pointer while `bounds` may separate its siblings."""
        get_task_prefix = attrgetter("task_prefix")
        all_checkpoints = sorted(self._assembler.finish().checkpoints, key=get_task_prefix)
        for _, group in groupby(all_checkpoints, get_task_prefix):
            checkpoints = list(group)
            task_prefix = checkpoints[0].task_prefix
            if may_be_split(task_prefix, checkpoints):
                return task_prefix
            sibling_prefix = get_sibling_group(task_prefix).partition("#")[0]
            may_be_separated = any(bound.startswith(sibling_prefix) for bound in bounds)
            if may_be_separated and any(map(self._lacks_pointer, checkpoints)):
                return task_prefix
        return None

    def _lacks_pointer(self, checkpoint: AssembledCheckpoint) -> bool:
        framework = checkpoint.framework
        keys = (key for key, _ in iter_task_files(checkpoint.task_prefix, framework))
        return (
            framework.has_pointer and not framework.needs_task_file and self._task_file_keys.isdisjoint(keys)
        )
