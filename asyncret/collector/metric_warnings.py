"""Warns the reader of a plan that it deletes a task's best checkpoint."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from asyncret.core.details import DetailCode
from asyncret.core.report import CheckpointSummary
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.policy.metric_names import infer_modes, is_validation_metric
from asyncret.policy.model import KeepBest, Policies


def iter_best_checkpoint_warnings(
    checkpoints: Iterable[CheckpointSummary], policies: Policies
) -> Iterator[RunWarning]:
    """Yield at most one warning for each task whose `keep_best` names no metric."""
    checkpoints_by_task = defaultdict(list)
    for checkpoint in checkpoints:
        if checkpoint.metrics:
            policy = policies.get(checkpoint.corpus)
            if policy and not isinstance(policy.keep_best, KeepBest):
                checkpoints_by_task[checkpoint.task].append(checkpoint)
    for task_checkpoints in checkpoints_by_task.values():
        has_eligible = any(map(_is_eligible_or_pending, task_checkpoints))
        if has_eligible and (warning := _check_best_checkpoints(task_checkpoints)):
            yield warning


def _is_eligible_or_pending(checkpoint: CheckpointSummary) -> bool:
    return checkpoint.verdict.eligible or checkpoint.verdict.code is DetailCode.GRACE_PERIOD


def _check_best_checkpoints(checkpoints: Sequence[CheckpointSummary]) -> RunWarning | None:
    """Warn of the first metric whose best checkpoints are all eligible. Its name must imply min or max."""
    scores: defaultdict[str, list[tuple[float, CheckpointSummary]]] = defaultdict(list)
    for checkpoint in checkpoints:
        for metric, score in checkpoint.metrics.items():
            if score == score and infer_modes(metric):  # NaN is not equal to itself
                scores[metric].append((score, checkpoint))
    for metric in sorted(filter(is_validation_metric, scores)) or sorted(scores):
        mode = infer_modes(metric)[0]
        select_best = min if mode == "min" else max
        best_score = select_best(score for score, _ in scores[metric])
        best_checkpoints = [checkpoint for score, checkpoint in scores[metric] if score == best_score]
        if all(map(_is_eligible_or_pending, best_checkpoints)):
            return RunWarning(
                WarningCode.BEST_CHECKPOINT_ELIGIBLE,
                checkpoint=best_checkpoints[0].id,
                metric=metric,
                score=best_score,
                mode=mode,
            )
    return None
