"""The configuration that `asyncret init` writes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from asyncret.core.errors import InvalidInput
from asyncret.core.globs import build_prefix_glob
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.core.sanitize import quote_toml
from asyncret.operations.discovery.detection import Region

DEFAULT_PURGE_AFTER = "7d"
HEADER_LINE = (
    "# Written by `asyncret init`. `asyncret plan` shows what it would delete; `asyncret collect` deletes."
)
POLICY_LINES = (
    'max_age = "30d"  # delete older checkpoints, except for the latest and those below',
    "keep_last = 3  # of each training run",
    "keep_weekly = 4  # the newest in each of the last 4 weeks that have one",
    "keep_monthly = 6",
    'keep_best = "auto"  # the best by each validation metric, such as eval_loss',
)
RULE_ORDER_LINE = "# The first rule that matches applies. What no rule recognises is never deleted."
SUGGESTION_LINE = "# Only common file names suggest these layouts. To delete by one, uncomment its rule."
# The settings that depend on the store: the value shown while one is commented out, and its explanation.
OPTIONAL_SETTINGS = {
    "guard": ("recheck", "accept that an object overwritten just before its delete is lost"),
    "purge_after": (DEFAULT_PURGE_AFTER, "with versioning: free deleted checkpoints after this long"),
}


def validate_config_path(path: Path, task_urls: Sequence[str] = ()) -> None:
    """Raise `InvalidInput` unless a new file can be written at `path`, outside all of `task_urls`."""
    if path.exists() or path.is_symlink():
        raise build_exists_error(path)
    if not path.parent.is_dir():
        raise InvalidInput(f"the directory {path.parent} does not exist")
    if str(path.resolve()).startswith(tuple(task_urls)):
        raise InvalidInput(
            f"{path} would be in a task's directory, where an unexpected file can break a resume; "
            "give another path with --config"
        )


def write_new_file(path: Path, text: str) -> None:
    """Create the file at `path`. Raise `InvalidInput` if it exists."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise build_exists_error(path) from None


def build_exists_error(path: Path) -> InvalidInput:
    return InvalidInput(f"{path} exists, and is left as it is; name a new file with --config")


def render_configuration(
    target: str,
    regions: Sequence[Region],
    optional_settings: Mapping[str, str | None],
    request_options: Mapping[str, object],
) -> str:
    """Return a configuration with a rule for each region, and a last one for every other key.

    `optional_settings` has those of `OPTIONAL_SETTINGS` to write. One that is None is commented out.
    """
    if target != target.strip():
        target += "/"  # the loader strips settings, which must not change a directory's name
    header = [HEADER_LINE, f"target = {quote_toml(target)}"]
    for name, option in request_options.items():
        header.append(
            f"{name} = {str(option).lower() if isinstance(option, bool) else quote_toml(str(option))}"
        )
    policy = list(POLICY_LINES)
    for name, value in optional_settings.items():
        (header if name == "guard" else policy).append(_render_setting(name, value))
    last_rule = [RULE_ORDER_LINE, "[[rules]]", 'match = "**"  # any framework, also in new directories']
    if not regions:
        return _join_sections([header, last_rule + policy])
    # Keys at the top of the file are defaults, so the policy is written once for all the rules.
    native_rules = [_render_rule(region) for region in regions if not region.has_suggested_layout]
    suggestions = [
        [f"# {line}" for line in _render_rule(region)] for region in regions if region.has_suggested_layout
    ]
    if suggestions:
        suggestions[0].insert(0, SUGGESTION_LINE)
    return _join_sections([header + policy, *native_rules, *suggestions, last_rule])


def uncomment_setting(text: str, name: str, value: str) -> str:
    """Set `name` where `render_configuration` commented it out. Other text is returned unchanged."""
    placeholder = re.compile(rf"^{re.escape(_render_setting(name, None))}(?=\r?$)", re.MULTILINE)
    return placeholder.sub(lambda _: _render_setting(name, value), text, count=1)


def _join_sections(sections: Sequence[Sequence[str]]) -> str:
    return "\n\n".join(map("\n".join, sections)) + "\n"


def _render_setting(name: str, value: str | None) -> str:
    example, explanation = OPTIONAL_SETTINGS[name]
    line = f"{name} = {quote_toml(value or example)}  # {explanation}"
    return line if value else f"# {line}"


def _render_rule(region: Region) -> list[str]:
    glob = build_prefix_glob(region.prefix)
    if region.prefix.startswith("/"):
        glob = "**" + glob  # a key can start with "/", but a glob cannot
    lines = ["[[rules]]", f"match = {quote_toml(glob)}", f"layout = {quote_toml(region.layout)}"]
    if region.corpus and region.corpus not in BUILT_IN_CORPORA:
        lines.append(f"corpus = {quote_toml(region.corpus)}")
    return lines
