"""Settles claims that share a path or contain each other, by the precedence of their frameworks."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from asyncret.core.offload import iter_cooperatively
from asyncret.layouts.accumulator import PathAccumulator
from asyncret.layouts.claims import Claim, ClaimsByPath
from asyncret.layouts.registry import is_built_in
from asyncret.layouts.steps import is_below_step_directory, is_below_step_suffix

_NATIVE_PAYLOAD_DIRECTORY = "/native_resume/"  # a native manifest could name any key in it


def resolve_overlaps(claims_by_path: ClaimsByPath) -> list[Claim]:
    """Set `is_outranked`, `is_ambiguous` and `nested_paths` on every claim. Return the contested claims."""
    contested = _resolve_shared_paths(claims_by_path) + _resolve_nesting(claims_by_path)
    for claim in contested:
        claim.is_ambiguous = True
    claims = list(
        dict.fromkeys(claim for _, claims in claims_by_path for claim in claims if not claim.is_outranked)
    )
    for claim in iter_cooperatively(claims):
        if claim.matcher.is_excluded(claim.task_prefix) or (
            _NATIVE_PAYLOAD_DIRECTORY in f"/{claim.task_prefix}" and claim.is_auto_detected
        ):
            claim.is_ambiguous = True
    _mark_parts_of_steps(claims)
    return list(dict.fromkeys(contested))


def _resolve_shared_paths(claims_by_path: ClaimsByPath) -> list[Claim]:
    contested = []
    for _, claims in claims_by_path:
        if len(claims) > 1:
            best_rank = min(claim.role.rank for claim in claims)
            for claim in claims:
                claim.is_outranked |= claim.role.rank > best_rank
            winners = [claim for claim in claims if claim.role.rank == best_rank]
            if len(winners) > 1:
                contested += winners
    return contested


def _resolve_nesting(claims_by_path: ClaimsByPath) -> list[Claim]:
    contested: list[Claim] = []
    enclosing: list[tuple[str, Claim]] = []  # the claimed directories above the current path, outermost first
    inner_ids_by_series: dict[tuple[str, str], str] = {}
    for accumulator, claims in iter_cooperatively(claims_by_path):
        path = accumulator.path
        while enclosing and not path.startswith(enclosing[-1][0]):
            enclosing.pop()
        inner = next((claim for claim in claims if not claim.is_outranked), None)
        if enclosing:
            outer = enclosing[-1][1]
            if inner is None or outer.role.rank < inner.role.rank or _is_part_of(outer, inner):
                if inner and inner_ids_by_series.setdefault(inner.series_key, inner.id) != inner.id:
                    # A trainer saves one checkpoint of a library. A series of them is someone's run.
                    outer.is_ambiguous |= outer.is_auto_detected or is_built_in(outer.framework)
                _absorb_path(outer, accumulator, claims)
                continue
            if inner.matcher is outer.matcher:
                # A directory that contains checkpoints is never deleted whole, whatever else it contains.
                outer.is_ambiguous = True
                inner.is_ambiguous |= inner.parsed.name.isdigit()
            elif outer.role.is_selected or outer.role.rank <= inner.role.rank:
                contested += (outer, inner)
        if inner and path.endswith("/"):
            enclosing.append((path, inner))
    return contested


def _is_part_of(outer: Claim, inner: Claim) -> bool:
    """Return whether `inner` only looks like another checkpoint of the framework of `outer`."""
    return _is_container_of(outer, inner) or _is_shard_directory_of(outer, inner)


def _is_shard_directory_of(outer: Claim, inner: Claim) -> bool:
    """In `step-100/0000000000/epoch_1/`, the S3 connector writes shards whose marker is in `step-100/`."""
    return (
        inner.matcher is outer.matcher
        and outer.framework.nested_needs_step_name
        and is_below_step_directory(outer.parsed.name)
        and not any(
            inner.matcher.has_marker(file_set.names) for path in inner.paths for file_set in path.file_sets
        )
    )


def _is_container_of(outer: Claim, inner: Claim) -> bool:
    """Return whether `inner` is the file after which `outer` is named, as in `epoch=1/epoch=1.ckpt`."""
    return (
        bool(outer.parsed.container)
        and inner.matcher is outer.matcher
        and inner.id.rpartition(".")[0] == f"{outer.id}/{outer.parsed.name}"
    )


def _absorb_path(outer: Claim, accumulator: PathAccumulator, claims: Sequence[Claim]) -> None:
    outer.nested_paths += (accumulator,)
    outer.is_ambiguous |= accumulator.has_mixed_rules or accumulator.rule_index != outer.paths[0].rule_index
    for claim in claims:
        claim.is_outranked = True


def _mark_parts_of_steps(claims: Sequence[Claim]) -> None:
    """Mark numbered directories below a step's directory as ambiguous: they are parts, and not a series.

    A run's name can end in a step too, as `llama-epoch3` does. There, only a series with step words counts.
    """
    series_lengths = Counter(
        claim.series_key for claim in iter_cooperatively(claims) if is_below_step_suffix(claim.task_prefix)
    )
    for claim in iter_cooperatively(claims):
        if is_below_step_directory(claim.task_prefix):
            claim.is_ambiguous = True
        elif series_lengths and (length := series_lengths[claim.series_key]):
            claim.is_ambiguous |= length == 1 or claim.parsed.name.isdigit()
    # A bare number may be a step or a job id. Below it, 0, 1, 2 are parts, and 100, 200 are steps.
    series_below_numbers = defaultdict(list)
    for claim in iter_cooperatively(claims):
        if claim.parsed.name.isdigit() and claim.task_prefix[:-1].rpartition("/")[2].isdigit():
            series_below_numbers[claim.series_key].append(claim)
    for series in series_below_numbers.values():
        if max(claim.parsed.step for claim in series) <= len(series):
            for claim in series:
                claim.is_ambiguous = True
