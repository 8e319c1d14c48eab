"""Infers from a metric's name whether it was measured on held-out data, and which direction is better."""

import re
from functools import lru_cache
from typing import Literal

Mode = Literal["min", "max"]
MODE_WORDS: dict[Mode, frozenset[str]] = {
    "min": frozenset(
        {"loss", "error", "err", "perplexity", "ppl", "nll", "bpb", "bpc", "wer", "cer", "eer"}
        | {"mse", "mae", "rmse", "mape", "losses", "errors", "fid", "lpips"}
    ),
    "max": frozenset(
        {"acc", "accuracy", "score", "f1", "auc", "auroc", "precision", "recall", "reward", "match"}
        | {"bleu", "sacrebleu", "rouge", "rougel", "rougelsum", "map", "iou", "miou", "dice", "psnr", "ssim"}
        | {"mrr", "ndcg", "accuracies", "scores", "pearson", "spearman", "spearmanr", "correlation"}
    ),
}
VALIDATION_WORDS = frozenset({"val", "valid", "validation", "eval", "evaluation", "dev", "test"})


def _split_words(metric: str) -> set[str]:
    """`valLoss` gives val and loss, and `rouge2` gives rouge as well."""
    words = re.split(r"[\W_]+", f"{metric} {re.sub('(?<=[a-z])(?=[A-Z])', ' ', metric)}".lower())
    return {*words, *(word.rstrip("0123456789") for word in words)}


@lru_cache(1024)
def infer_modes(metric: str) -> tuple[Mode, ...]:
    """The better direction: none if the name shows none, and both if its words disagree (`reward_loss`)."""
    words = _split_words(metric)
    return tuple(mode for mode, words_of_mode in MODE_WORDS.items() if not words.isdisjoint(words_of_mode))


@lru_cache(1024)
def is_validation_metric(metric: str) -> bool:
    return not _split_words(metric).isdisjoint(VALIDATION_WORDS)
