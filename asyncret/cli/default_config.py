"""The rules for ./asyncret.toml, which commands use when `--config` is not given."""

from pathlib import Path

DEFAULT_CONFIG_PATH = Path("asyncret.toml")
PROTECTING_KEYWORDS = (b"retain-until-deleted", b"keep_if", b"protect", b'"keep"', b"'keep'")
SAFEGUARD_NAMES = ("grace", "archive_to")  # policy settings without which a deletion is immediate and final


def find_default_config(target: str | None) -> Path | None:
    """Return the default file if it exists, unless `target` is a document, which has its own policies."""
    from asyncret.config.location import is_document, parse_location

    if not DEFAULT_CONFIG_PATH.exists() or (target is not None and is_document(parse_location(target))):
        return None
    return DEFAULT_CONFIG_PATH


def find_covering_config(target: str | None) -> Path | None:
    """As `find_default_config`, but return None if `target` is outside the one that the file names."""
    from asyncret.config.loader import read_configured_target
    from asyncret.config.subtarget import find_relative_prefix
    from asyncret.core.errors import InvalidInput

    path = find_default_config(target)
    if path is None or target is None:
        return path
    try:
        configured_target = read_configured_target(path)
    except InvalidInput:
        return path  # loading it reports the error, with the file's name
    is_outside = configured_target is not None and find_relative_prefix(configured_target, target) is None
    return None if is_outside else path


def check_protection_not_bypassed(target: str) -> None:
    """Flags replace the default file, but must not silently drop its protections or safeguards for `target`.

    Raises:
        InvalidInput: The file has one, or is invalid and may have one.
    """
    from asyncret.config.loader import load_settings
    from asyncret.config.location import is_document, parse_location
    from asyncret.config.subtarget import find_relative_prefix, list_keeping_rules, rebase_settings
    from asyncret.core.errors import InvalidInput

    try:
        settings = load_settings(DEFAULT_CONFIG_PATH, None, None, {})
    except InvalidInput:
        if _has_protecting_keyword():
            raise
        return
    configured_target = settings.target
    if configured_target is None:
        if is_document(parse_location(target)):
            return
    elif find_relative_prefix(configured_target, target) is not None:
        settings = rebase_settings(settings, target)
    elif find_relative_prefix(target, configured_target) is None:
        return  # the two targets are disjoint
    if settings.protection or list_keeping_rules(settings):
        raise InvalidInput(
            f"./{DEFAULT_CONFIG_PATH} retains objects in {target}, which --layout would ignore; "
            "leave the options out, or run this from another directory"
        )
    for name in SAFEGUARD_NAMES:
        if any(getattr(policy, name) for policy in settings.policies or ()):
            raise InvalidInput(
                f"./{DEFAULT_CONFIG_PATH} sets {name} for {target}, which --layout would ignore; "
                "leave the options out, or run this from another directory"
            )


def _has_protecting_keyword() -> bool:
    try:
        content = DEFAULT_CONFIG_PATH.read_bytes()
    except OSError:
        return False
    return any(keyword in content for keyword in (*PROTECTING_KEYWORDS, *map(str.encode, SAFEGUARD_NAMES)))
