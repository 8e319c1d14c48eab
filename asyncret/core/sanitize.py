"""Makes text from a store safe to print."""


def escape_control_characters(text: str) -> str:
    """Replace each unprintable character by its escape sequence, so that a key cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def quote_toml(text: str) -> str:
    """Return `text` as a TOML string."""
    return f'"{"".join(map(_escape_toml_character, text))}"'


def _escape_toml_character(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    # TOML cannot contain the surrogate that stands for a byte that is not UTF-8. In a glob, `?` matches it.
    if "\ud800" <= character <= "\udfff":
        return "?"
    return character if character.isprintable() else f"\\U{ord(character):08X}"
