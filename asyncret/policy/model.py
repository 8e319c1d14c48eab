"""Policies: how long each corpus keeps each class of data, and which checkpoints it keeps longer."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from asyncret.core.errors import InvalidInput
from asyncret.core.model import BUILT_IN_CORPORA, StoredObject
from asyncret.core.notify_urls import parse_notify_urls
from asyncret.core.quantities import (
    HOUR,
    AmbiguousDurationError,
    parse_count,
    parse_duration,
    parse_retention_period,
    parse_size,
)
from asyncret.core.rule_corpus import is_qualified_corpus
from asyncret.core.validation import NonEmptyString, StrictModel, format_suggestion

DEFAULT_SETTLE_SECONDS = HOUR
_KEEP_HINT = 'to keep everything, write "keep" as the max age (null in JSON)'
_KEEP_NONCURRENT_HINT = "to keep them all, leave it out"
_SETTLE_HINT = 'settle cannot be disabled, and its default is "1h"'


def _build_validator(parse: Callable[[object], object], hint: str, schema_type: object) -> Any:
    """A pydantic validator that appends `hint` to the message of a `ValueError` from `parse`."""

    def validate(value: object) -> object:
        try:
            return parse(value)
        except AmbiguousDurationError:
            raise
        except ValueError as error:
            raise ValueError(f"{error}; {hint}") from None

    return PlainValidator(validate, json_schema_input_type=schema_type)


def _parse_max_age(value: object) -> float | None:
    return None if value is None or value == "keep" else parse_retention_period(value)


def _parse_grace(value: object) -> float:
    return 0.0 if value == "none" or (type(value) is float and not value) else parse_retention_period(value)


def _parse_cap(value: object) -> int | None:
    return None if value == "unbounded" else parse_count(value)


def _parse_location(value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not (isinstance(text, str) and text.strip()):
        raise ValueError("is not a location")
    return text


def _parse_storage_class(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", value)):
        raise ValueError(f"{value!r} is not the name of a storage class")
    return value.upper()


ArchiveLocation = Annotated[
    str, _build_validator(_parse_location, "give s3://bucket/prefix or a directory", str)
]
StorageClass = Annotated[str, _build_validator(_parse_storage_class, "give one such as GLACIER_IR", str)]
GraceDuration = Annotated[float, _build_validator(_parse_grace, 'for no grace, write "none"', float | str)]
NotifyUrls = Annotated[
    tuple[str, ...],
    _build_validator(parse_notify_urls, 'give Apprise URLs, such as "${SLACK_URL}"', list[str] | str),
]
MaxAge = Annotated[float | None, _build_validator(_parse_max_age, _KEEP_HINT, float | str | None)]
SettlePeriod = Annotated[float, _build_validator(parse_duration, _SETTLE_HINT, float | str)]
IdlePeriod = Annotated[float, _build_validator(parse_retention_period, _KEEP_HINT, float | str)]
PurgePeriod = Annotated[float, _build_validator(parse_retention_period, _KEEP_NONCURRENT_HINT, float | str)]
AbortPeriod = Annotated[float, _build_validator(parse_duration, _KEEP_NONCURRENT_HINT, float | str)]
KeepCount = Annotated[int, _build_validator(parse_count, _KEEP_HINT, int)]
IdleCount = Annotated[int, _build_validator(parse_count, "to keep them as before, leave it out", int)]
StripPeriod = Annotated[
    float, _build_validator(parse_retention_period, "to keep optimizer state, leave it out", float | str)
]
CountCap = Annotated[
    int | None, _build_validator(_parse_cap, 'for no cap, write "unbounded"', int | Literal["unbounded"])
]
SizeCap = Annotated[int, _build_validator(parse_size, "for no cap, leave it out", int | str)]


class MaxAges(StrictModel):
    raw_evidence: MaxAge
    native_resume: MaxAge
    preview: MaxAge
    vector: MaxAge
    operational_log: MaxAge


class KeepBest(StrictModel):
    metric: NonEmptyString
    mode: Literal["min", "max"]
    count: KeepCount = 1


def _parse_keep_best(value: object) -> object:
    """Validate a table by itself, so that an error names its field and not both forms of the setting."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(
            f'{value!r} is not "auto" or a table such as {{ metric = "eval_loss", mode = "min" }}'
        )
    return value if value in (None, "auto") else KeepBest.model_validate(value)


class PolicySettings(StrictModel):
    """The fields that a policy has in common with the policy flags."""

    keep_last: KeepCount | None = None
    keep_hourly: KeepCount | None = None
    keep_daily: KeepCount | None = None
    keep_weekly: KeepCount | None = None
    keep_monthly: KeepCount | None = None
    keep_every: KeepCount | None = None
    keep_best: Annotated[KeepBest | Literal["auto"] | None, BeforeValidator(_parse_keep_best)] = None
    max_checkpoints: CountCap = None
    max_bytes: SizeCap | None = None
    idle_after: IdlePeriod | None = None
    idle_keep_last: IdleCount | None = None
    drop_optimizer_after: StripPeriod | None = None
    settle: SettlePeriod = DEFAULT_SETTLE_SECONDS
    purge_after: PurgePeriod | None = None
    abort_uploads_after: AbortPeriod | None = None
    archive_to: ArchiveLocation | None = None
    archive_storage_class: StorageClass | None = None
    grace: GraceDuration | None = None
    # A URL can be a secret, so it is excluded from digests, versions and stored summaries.
    notify: NotifyUrls | None = Field(default=None, exclude=True, repr=False)


class Policy(PolicySettings):
    """The policy of one corpus."""

    corpus: NonEmptyString
    version: NonEmptyString
    max_age_seconds: MaxAges

    @property
    def has_cap(self) -> bool:
        return bool(self.max_checkpoints or self.max_bytes or self.idle_keep_last)


def iter_corpus_problems(
    policy_corpora: Sequence[str | None], rule_corpora: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Yield the index and a message for each of `policy_corpora` that is undeclared or repeated."""
    declared_corpora = sorted({*BUILT_IN_CORPORA, *rule_corpora})
    for index, corpus in enumerate(policy_corpora):
        if corpus is None:
            continue
        if corpus not in declared_corpora:
            hint = format_suggestion(corpus, declared_corpora)
            yield index, f"no rule declares the corpus {corpus!r}; {hint}"
        elif corpus in policy_corpora[:index]:
            yield index, f"{corpus!r} already has a policy; keep one"


class Policies:
    """A set of validated policies, at most one for each corpus. Create it with `Policies.parse`.

    Args:
        policies: The policies, which iteration yields again.

    Attributes:
        max_ages: The max age in seconds, by corpus and data class. None means that the class is kept.
        may_strip: Whether any policy has `drop_optimizer_after`.
        has_grace: Whether any policy has a grace period.
    """

    def __init__(self, policies: Iterable[Policy] = ()) -> None:
        self._by_corpus = {policy.corpus: policy for policy in policies}
        self.may_strip = any(policy.drop_optimizer_after for policy in self)
        self.has_grace = any(policy.grace for policy in self)
        self.max_ages: Mapping[str, Mapping[str, float | None]] = {
            policy.corpus: dict(policy.max_age_seconds) for policy in self
        }

    @classmethod
    def parse(cls, data: object, *, corpora: Collection[str] = ()) -> Self:
        """Validate policies as they are written in a configuration or an inventory document.

        Args:
            data: A list with one mapping for each policy.
            corpora: The corpora that may have a policy, in addition to `personal` and `swarm`.

        Raises:
            InvalidInput: A field is missing, unknown or invalid, or a corpus is undeclared or repeated.
        """
        try:
            policies = TypeAdapter(list[Policy]).validate_python(data)
        except ValidationError as error:
            raise InvalidInput.from_validation_error(error, "policies") from None
        if problem := next(iter_corpus_problems([policy.corpus for policy in policies], corpora), None):
            index, message = problem
            raise InvalidInput(f"policies[{index}].corpus: {message}")
        return cls(policies)

    def __iter__(self) -> Iterator[Policy]:
        return iter(self._by_corpus.values())

    def get(self, corpus: str) -> Policy | None:
        """Return the policy of a corpus, or None if it has none.

        Args:
            corpus: The corpus's name.
        """
        return self._by_corpus.get(corpus)

    def expires_at(self, stored: StoredObject) -> float | None:
        """Return the time at which an object reaches its max age, or None if it has no max age.

        Args:
            stored: The object.
        """
        max_age = self.max_ages.get(stored.corpus, {}).get(stored.data_class)
        return None if max_age is None else stored.created_at + max_age

    def can_expire(self, corpus: str) -> bool:
        """Return whether a corpus has a policy with a cap, or with a max age for some data class.

        Args:
            corpus: The corpus's name.
        """
        policy = self.get(corpus)
        return policy is not None and (policy.has_cap or any(self.max_ages[corpus].values()))

    def versions(self) -> dict[str, str]:
        """Return the `version` of each corpus's policy."""
        return {policy.corpus: policy.version for policy in self._iter_configured()}

    def describe(self) -> dict[str, Any]:
        """Return the input of a run's digest.

        Fields that are None are omitted. A new field must default to None, or it changes every digest.
        """
        return {policy.corpus: policy.model_dump(exclude_none=True) for policy in self._iter_configured()}

    def _iter_configured(self) -> Iterator[Policy]:
        """Omit the copies of a rule's own policy that serve its native keys."""
        return (policy for policy in self if not is_qualified_corpus(policy.corpus))
