"""Sets of protected keys that can say which hold, list entry or keep file protects each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from asyncret.core.keys import KeySet, iter_ancestor_prefixes, iter_path_suffixes
from asyncret.core.model import Verdict
from asyncret.policy import verdicts

VerdictLookup = Callable[[str], Verdict]


class ProtectedKeys(KeySet):
    """A `KeySet` in which `get_verdict` gives the verdict that names the origin of each key."""

    def __init__(
        self, keys: Iterable[str] = (), get_verdict: VerdictLookup = lambda key: verdicts.EVIDENCE_HOLD
    ) -> None:
        super().__init__(keys, exact=True)  # `covers` needs no second set, which is slow to build
        self._get_verdict = get_verdict

    def covers(self, key: str) -> bool:
        if key in self.keys:
            return True
        directory = key.rpartition("/")[0]
        last_directory, is_covered = self._last_lookup
        if directory != last_directory:
            is_covered = any(True for _ in self._iter_covering_keys(directory))
            self._last_lookup = directory, is_covered
        return is_covered

    def has_key_within(self, path: str) -> bool:
        return path in self.keys or path in self._children

    def find_verdict(self, object_id: str, checkpoint_paths: Sequence[str] = ()) -> Verdict | None:
        """Return the verdict of a key that covers `object_id`, or that overlaps one of `checkpoint_paths`."""
        if not self.keys:
            return None
        for path in object_id, *checkpoint_paths:
            for key in self._iter_covering_keys(path):
                return self._get_verdict(key)
        for path in checkpoint_paths:
            for key in self._iter_inner_keys(path):
                return self._get_verdict(key)
        return None

    def _iter_covering_keys(self, path: str) -> Iterator[str]:
        if path in self.keys:
            yield path
        ancestors = (prefix[:-1] for prefix in iter_ancestor_prefixes(path + "."))
        yield from filter(self.keys.__contains__, ancestors)

    def _iter_inner_keys(self, path: str) -> Iterator[str]:
        """Yield one key below `path`, if there is any."""
        if path in self._children:
            while path not in self.keys or path in self._children:
                path = self._children[path]
            yield path

    @cached_property
    def _children(self) -> dict[str, str]:
        """One child of each directory that has a key below it. This is faster to build than a sorted list."""
        children: dict[str, str] = {}
        paths: Iterable[str] = self.keys
        while level := {path.rpartition("/")[0]: path for path in paths if "/" in path}:
            children.update(level)
            paths = level
        return children


class UnrootedKeys(ProtectedKeys):
    """Keys that are relative to an unknown directory, and so match at any depth of the store.

    `target_prefix` is the target's prefix in its store, since that directory may be above the target.
    """

    def __init__(self, keys: Iterable[str], get_verdict: VerdictLookup, target_prefix: str) -> None:
        super().__init__(keys, get_verdict)
        self._target_prefix = target_prefix
        self._first_components = {key.partition("/")[0] for key in self.keys}

    def covers(self, key: str) -> bool:
        return any(True for _ in self._iter_covering_keys(key))

    def has_key_within(self, path: str) -> bool:
        return self.covers(path) or any(True for _ in self._iter_inner_keys(path))

    def _iter_covering_keys(self, path: str) -> Iterator[str]:
        for suffix in self._iter_suffixes(path):
            yield from super()._iter_covering_keys(suffix)

    def _iter_inner_keys(self, path: str) -> Iterator[str]:
        for suffix in self._iter_suffixes(path):
            if "/" in suffix:  # one component, such as a step number, can equal an experiment id by chance
                yield from super()._iter_inner_keys(suffix)

    def _iter_suffixes(self, path: str) -> Iterable[str]:
        absolute_path = self._target_prefix + path
        if self._first_components.isdisjoint(absolute_path.split("/")):
            return ()
        return iter_path_suffixes(absolute_path)
