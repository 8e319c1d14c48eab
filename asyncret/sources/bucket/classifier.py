"""Classifies the keys of a listing into checkpoints, plain objects, scopes and references."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from operator import attrgetter

from asyncret.core.keys import ARCHIVE_MARKER_KEY, CONTROL_PREFIX, KEEP_FILE_NAME, is_keep_file
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.adapters import ADAPTER_CONFIG_NAME, is_adapter_config
from asyncret.layouts.assembler import Assembler, retain_no_keys
from asyncret.layouts.layout import FILES
from asyncret.layouts.native import MANIFESTS_SEGMENT, iter_corpus_manifests
from asyncret.layouts.recognition import CheckpointRecognizer
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import FALLBACK_RULE, Rules
from asyncret.layouts.scope_keys import SCOPES_SEGMENT, get_scope_prefix, is_scope_key
from asyncret.layouts.suggestions import iter_layout_suggestions
from asyncret.sources.bucket.archives import Archives
from asyncret.sources.bucket.classification import Classification, PartialClassification
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

PlainObjects = list[tuple[Rule, list[ObjectInfo]]]  # objects that are evaluated alone, by rule


class KeyClassifier:
    """Accumulates pages in `partial`, in any order. `finish` then resolves that into a `Classification`.

    It makes no request and no decision.
    """

    def __init__(
        self,
        rules: Rules,
        get_key_retention_cutoff: Callable[[Rule], float] = retain_no_keys,
        *,
        owns_control: bool,
        has_links: bool,
        tracks_writes: bool,
        known_ids: Collection[str] = (),
        archives: Archives | None = None,
    ) -> None:
        """`owns_control` means that a control directory at the top of the target is this run's own.

        `get_key_retention_cutoff` and `known_ids` are as for `Assembler`. For `archives`, see `split_page`.
        """
        self._rules = rules
        self._archives = archives
        self._owns_control = owns_control
        self._has_links = has_links
        self._tracks_writes = tracks_writes
        self._assembler = Assembler(
            rules, get_key_retention_cutoff, known_ids, finds_unknown_series=not known_ids
        )
        self._recognizer = CheckpointRecognizer(rules)
        self._task_file_names = rules.task_file_names
        self._shortest_name_length = min(map(len, rules.task_file_names), default=1)
        self.partial = PartialClassification(
            assembly=self._assembler.partial, recognition=self._recognizer.partial
        )

    def classify_page(self, page: list[ObjectInfo]) -> PlainObjects:
        """Add a sorted page. Return its objects that are in no checkpoint, scope or control directory."""
        # One substring search of all the keys shows that most steps have nothing to do for this page.
        joined_keys = "\0".join([entry.key for entry in page])
        if CONTROL_PREFIX in joined_keys:
            page = self._extract_control_keys(page)
        if KEEP_FILE_NAME in joined_keys:
            page = self._extract_keep_files(page)
        archived: PlainObjects = []
        if self._archives and any(prefix in joined_keys for prefix in self._archives.prefixes):
            archived, page = self._archives.split_page(page)
            naming_rules = (rule for rule, _ in archived if rule is not FALLBACK_RULE)
            self.partial.matched_rule_indexes.update(map(self._rules.get_index, naming_rules))
        if f"/{MANIFESTS_SEGMENT}/" in joined_keys:
            manifests = iter_corpus_manifests((entry.key for entry in page), self._rules.corpora)
            self.partial.manifest_roots.update(root for _, root in manifests)
        if self._has_links:
            self._record_links(page)
        if self._rules.frameworks:
            self._record_reference_files(page, joined_keys)
        if self._tracks_writes:
            self.partial.last_writes.add_page(page)
        if SCOPES_SEGMENT in joined_keys:
            page = self._extract_scope_keys(page)
        self._recognizer.add_page(page)
        return self._extract_checkpoint_keys(page) + archived

    async def finish(self) -> Classification:
        """Resolve `partial`, which must cover the whole listing. The classifier cannot be used again."""
        return await run_cpu_bound(self._build_classification, self.partial.candidate_count)

    def _extract_control_keys(self, page: list[ObjectInfo]) -> list[ObjectInfo]:
        """Record the archives and the control directories of other runs. Return the entries outside those."""
        remaining = []
        for entry in page:
            parent_path, separator, _ = f"/{entry.key}".partition(f"/{CONTROL_PREFIX}")
            if not separator:
                remaining.append(entry)
            elif f"/{entry.key}" == f"{parent_path}/{ARCHIVE_MARKER_KEY}":
                self.partial.archive_prefixes.add(f"{parent_path}/"[1:])
            elif parent_path or not self._owns_control:
                self.partial.foreign_paths.add(parent_path[1:])
        return remaining

    def _extract_keep_files(self, page: list[ObjectInfo]) -> list[ObjectInfo]:
        """Record the keep files. Return the other entries."""
        keep_files = self.partial.keep_files
        keep_files.update((entry.key, entry) for entry in page if is_keep_file(entry.key))
        return [entry for entry in page if entry.key not in keep_files]

    def _record_links(self, page: list[ObjectInfo]) -> None:
        """Record symbolic links, and unreadable directories, which may hide them."""
        for entry in page:
            if entry.link is not None:
                self.partial.link_targets.update((entry.link, *entry.via))
            if entry.is_unreadable:
                self.partial.reference_files.unreadable_directories.add(entry.key)

    def _record_reference_files(self, page: list[ObjectInfo], joined_keys: str) -> None:
        files = self.partial.reference_files
        # Dozens of names are possible, so a search or a comparison for each would cost more than parsing.
        start = -self._shortest_name_length
        suffixes = {entry.key[start:] for entry in page}
        if present_names := tuple([name for name in self._task_file_names if name[start:] in suffixes]):
            files.task_files.update((entry.key, entry) for entry in page if entry.key.endswith(present_names))
        if ADAPTER_CONFIG_NAME in joined_keys:
            files.adapter_configs.update((entry.key, entry) for entry in page if is_adapter_config(entry.key))

    def _extract_scope_keys(self, page: list[ObjectInfo]) -> list[ObjectInfo]:
        """Record the entries of scopes, to which no rule applies. Return the other entries."""
        remaining = []
        for entry in page:
            if is_scope_key(entry.key):
                self.partial.scope_entries.setdefault(get_scope_prefix(entry.key), []).append(entry)
            else:
                remaining.append(entry)
        return remaining

    def _extract_checkpoint_keys(self, page: list[ObjectInfo]) -> PlainObjects:
        """Add the entries of checkpoints to the assembler. Return the other entries, by rule."""
        plain_objects = []
        for rule, entries in self._rules.group_by_rule(page):
            matched_rules = (rule, *rule.find_protecting_rules(entries))
            self.partial.matched_rule_indexes.update(map(self._rules.get_index, matched_rules))
            if rule.layout is FILES and self._rules.frameworks:
                # A checkpoint is deleted whole, so it includes even the files that an earlier rule matches.
                remaining = []
                for framework_rule, group in self._rules.framework_rules.group_by_rule(entries):
                    remaining += self._assembler.add_entries(framework_rule, group)
            else:
                remaining = self._assembler.add_entries(rule, entries)
            if remaining:
                plain_objects.append((rule, remaining))
        return plain_objects

    def _build_classification(self) -> Classification:
        partial = self.partial
        assembly = self._assembler.finish()
        recognition = self._recognizer.finish({checkpoint.id for checkpoint in assembly.checkpoints})
        get_task_prefix = attrgetter("task_prefix")
        tasks = groupby(sorted(assembly.checkpoints, key=get_task_prefix), get_task_prefix)
        unclaimed_roots = partial.manifest_roots.difference(self._rules.native_roots)
        matched_rules = set(map(self._rules.get_by_index, partial.matched_rule_indexes))
        matched_rules.update(
            self._rules.get_rule(entries[0].key) for entries in partial.scope_entries.values()
        )
        unclaimed_segments = [segment for path in assembly.unclaimed_paths for segment in path.segments]
        warnings = [
            RunWarning(WarningCode.UNLISTABLE_DIRECTORY, directory=directory)
            for directory in sorted(partial.reference_files.unreadable_directories)
        ]
        return Classification(
            tasks={task_prefix: tuple(checkpoints) for task_prefix, checkpoints in iter_cooperatively(tasks)},
            frameworks={checkpoint.framework for checkpoint in assembly.checkpoints},
            ambiguous_checkpoints=assembly.ambiguous_checkpoints,
            unclaimed_entries=map(partial.assembly.spool.get, unclaimed_segments),
            reference_files=partial.reference_files,
            scope_entries=partial.scope_entries,
            keep_files=partial.keep_files,
            link_targets=partial.link_targets,
            foreign_paths=partial.foreign_paths,
            archive_prefixes=partial.archive_prefixes,
            unclaimed_native_roots=unclaimed_roots,
            excluded_paths={
                *partial.foreign_paths,
                *(root + corpus for root in unclaimed_roots for corpus in self._rules.corpora),
                *(root.removesuffix("/") for root in self._iter_roots_with_hidden_manifests()),
            },
            recognized_paths=recognition.paths,
            last_writes=partial.last_writes.aggregate_by_task_id(),
            matched_rules=matched_rules,
            warnings=[
                *warnings,
                *recognition.warnings,
                *iter_layout_suggestions(assembly, self._rules),
            ],
        )

    def _iter_roots_with_hidden_manifests(self) -> Iterator[str]:
        """A manifest in a directory that cannot be listed may name any key below its root."""
        for directory in self.partial.reference_files.unreadable_directories:
            for root in self._rules.native_roots:
                if not directory.startswith(root):
                    continue
                corpus, _, path = directory.removeprefix(root).partition("/")
                # Directly under the root, only a known corpus counts, so that `lost+found` excludes nothing.
                if path.startswith(f"{MANIFESTS_SEGMENT}/") or (not path and corpus in self._rules.corpora):
                    yield root


async def classify_prefixes(
    store: ObjectStore, prefixes: Collection[str], classifier: KeyClassifier
) -> Classification:
    """List and classify `prefixes`, for a caller that does not need their plain objects."""

    async def classify_page(page: list[ObjectInfo]) -> None:
        classifier.classify_page(page)

    await store.scan(prefixes, classify_page)
    return await classifier.finish()
