"""A version's tags: a list of plain names, or a mapping from names to values."""

from collections.abc import Iterable, Mapping

from asyncret.artifacts.named_data.validation import validate_text, validate_texts
from asyncret.sources.scopes.records import VersionRecord

MAX_TAGS = 100
TagsArgument = Iterable[str] | Mapping[str, str]
Tags = tuple[str, ...] | Mapping[str, str]  # iterating over either yields the names, sorted


def parse_tags(tags: TagsArgument) -> Tags:
    """Validate the `tags` argument of `put` or `search`. A non-empty mapping is returned as a mapping."""
    names = tuple(sorted(validate_texts("tags", tags, MAX_TAGS)))
    if not (names and isinstance(tags, Mapping)):
        return names
    return {name: "" if tags[name] == "" else validate_text(f"tags[{name!r}]", tags[name]) for name in names}


def parse_tag_options(options: list[str]) -> TagsArgument:
    """Convert `KEY[=VALUE]` options to a mapping, if any has a value and the keys are valid and distinct."""
    values = {key: value for key, _, value in (option.partition("=") for option in options)}
    is_mapping = any(values.values()) and len(values) == len(set(options)) and all(map(str.strip, values))
    return values if is_mapping else options


def get_stored_tags(record: VersionRecord) -> Tags:
    """Return the tags of `record`, in the form in which they were given."""
    return dict(record.tag_values) or tuple(record.tags)


def has_all_tags(tags: Tags, required: Tags) -> bool:
    """Whether each of `required` is in `tags`. A name alone matches any value, and `name=value` only that."""
    return {*tags, *_format_pairs(tags)}.issuperset(_format_pairs(required))


def format_tags(tags: Tags) -> list[str]:
    """Format each tag for display: as `name=value`, or as `name` if its value is empty or it has none."""
    if not isinstance(tags, Mapping):
        return list(tags)
    return [f"{name}={value}" if value else name for name, value in tags.items()]


def _format_pairs(tags: Tags) -> list[str]:
    return [f"{name}={value}" for name, value in tags.items()] if isinstance(tags, Mapping) else list(tags)
