"""Which numbers in names are training steps.

Seeds, folds, versions, ranks and job ids are numbered too, and rotating those would delete separate models.
"""

import re
from functools import lru_cache

# Singular only: `steps_1000` and `epochs_3` name a hyperparameter.
STEP_WORDS = "(?:global)?step|iter|iteration|epoch|checkpoint|ckpt|chkpt"
# After one of these words a step word names a hyperparameter too, as in `max_iter_1000`.
_HYPERPARAMETER_PREFIX = re.compile(
    r"(?<![a-z0-9])(?:max|min|num|n|per|total|warmup|decay|accum|accumulation)[-_. ]?\Z", re.IGNORECASE
)
_STEP_DIRECTORY = re.compile(
    rf"(?:(?:global|tmp)[-_])?(?:(?:{STEP_WORDS})[-_=.]?[0-9]+[-_]?)+(?:\.ckpt)?", re.IGNORECASE
)


@lru_cache(64)
def _compile_word_suffix(extra_words: str | None) -> re.Pattern[str]:
    words = f"{STEP_WORDS}|{extra_words}" if extra_words else STEP_WORDS
    word_start = "(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # so `jupiter` does not end in `iter`
    return re.compile(rf"{word_start}(?i:{words})[-_=. ]*\Z")


def ends_with_step_word(text: str, extra_words: str | None = None) -> bool:
    """Return whether a number that follows `text` is a step. `extra_words` is a framework's regex."""
    match = _compile_word_suffix(extra_words).search(text)
    return match is not None and _HYPERPARAMETER_PREFIX.search(text, 0, match.start()) is None


@lru_cache(1024)
def is_below_step_directory(prefix: str) -> bool:
    """Return whether a segment of `prefix` has only step words and numbers, as `global_step_10` has."""
    return any(map(_STEP_DIRECTORY.fullmatch, prefix.split("/")))


@lru_cache(1024)
def is_below_step_suffix(prefix: str) -> bool:
    """Return whether a segment of `prefix` ends in a step. It can be a run's name too: `llama-epoch3`."""
    return any(
        name[-1:].isdigit() and ends_with_step_word(name.rstrip("0123456789")) for name in prefix.split("/")
    )
