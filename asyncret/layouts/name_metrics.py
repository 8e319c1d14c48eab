"""Metrics that a checkpoint's name contains, as in `epoch=3-val_loss=0.25.ckpt`."""

import re
from collections.abc import Iterable
from contextlib import suppress

from asyncret.policy.metric_names import VALIDATION_WORDS, infer_modes, is_validation_metric

METRIC_IN_NAME = re.compile(r"([^\W\d][\w.@/]*)=(-?(?:[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?|nan|inf))")
_VALIDATION_WORD = f"(?<![a-z])(?:{'|'.join(sorted(VALIDATION_WORDS))})"
_HYPHENATED_PREFIX = re.compile(rf"{_VALIDATION_WORD}-\Z")
_VALIDATION_SUFFIX = re.compile(rf"{_VALIDATION_WORD}[_/].+")
_VALIDATION_DIRECTORY = re.compile(rf"{_VALIDATION_WORD}\Z")
_MODEL_ID_FIELD = re.compile(
    r"(?<![a-z])(?:seed|k?fold|split|trial|rank|run|job|id|version"
    r"|lr|learning_rate|bs|wd|decay|dropout|size|weight|scale|momentum|ratio|fraction|sparsity"
    r"|alpha|beta[12]?|gamma|lambda|lam|sigma|tau|eps|epsilon|temp|temperature|margin|smoothing|coeff?)\Z",
    re.IGNORECASE,
)
_BUDGET_FIELD = re.compile(
    r"(?<![a-z0-9])(?:max|num|n|warmup)_(?:epoch|step|iter|sample|token)s?\Z", re.IGNORECASE
)
_COUNTER_FIELD = re.compile("epoch|step|iter|batch|sample|token", re.IGNORECASE)


def parse_metrics_in_name(name: str) -> dict[str, float]:
    """Return each value under every name that its field may have, since separators are ambiguous.

    `val-loss=1` gives `loss` and `val-loss`, and `model_val_loss=1` gives `val_loss` too.
    """
    metrics = {}
    for match in METRIC_IN_NAME.finditer(name):
        field = match[1].lstrip("_")
        value = metrics[field] = float(match[2])
        if prefix := _HYPHENATED_PREFIX.search(name, 0, match.start()):
            metrics[prefix[0] + field] = value
        if suffix := _VALIDATION_SUFFIX.search(field):
            metrics.setdefault(suffix[0], value)
    return metrics


def find_metrics(regex: str, name: str) -> dict[str, float]:
    """Return the `value` group of each match in `name`, by its `name` group or as `metric_<position>`."""
    metrics = {}
    for position, match in enumerate(re.finditer(regex, name), start=1):
        with suppress(TypeError, ValueError):  # a user's group can be optional, or match any text
            metrics[match.groupdict().get("name") or f"metric_{position}"] = float(match["value"])
    return metrics


def parse_metrics_with_slash(checkpoint_id: str, file_names: Iterable[str]) -> dict[str, float]:
    """Return the metrics whose names span two segments of a path, as `val/loss=0.25` does.

    The first segment is the checkpoint's parent directory, or the checkpoint itself if `file_names` are
    paths in it. If several of those have one metric, the checkpoint ranks by its best file.
    """
    parent_path, _, name = checkpoint_id.rpartition("/")
    metrics: dict[str, float] = {}
    directory = _VALIDATION_DIRECTORY.search(parent_path)
    if directory and (first_field := METRIC_IN_NAME.match(name)):
        metrics[f"{directory[0]}/{first_field[1]}"] = float(first_field[2])
    for file_name in file_names:
        if "=" in file_name and not file_name.startswith(f"/{name}"):
            for field, value in parse_metrics_in_name(name + file_name).items():
                select_best = max if infer_modes(field) == ("max",) else min
                metrics[field] = select_best(metrics.get(field, value), value)
    return metrics


def mask_metric_values(text: str, *, is_prefix: bool = False) -> str:
    """Remove the values that change between saves, and keep those that distinguish models.

    `is_prefix` means that `text` precedes the step, where an unknown field is likelier a hyperparameter.
    """
    return METRIC_IN_NAME.sub(
        lambda match: match[1] if _changes_between_saves(match[1], match[2], is_prefix) else match[0], text
    )


def _changes_between_saves(field: str, value: str, is_prefix: bool) -> bool:
    if _MODEL_ID_FIELD.search(field) or _BUDGET_FIELD.search(field):
        return False
    has_metric_name = bool(infer_modes(field)) or is_validation_metric(field)
    is_float = not value.isdigit()
    if is_prefix:
        return has_metric_name and is_float
    return has_metric_name or is_float or _COUNTER_FIELD.search(field) is not None
