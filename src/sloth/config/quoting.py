"""Escaping a user's text, so that neither Hydra's override grammar nor OmegaConf reads anything into it."""

import re


def quote(text: str) -> str:
    """Return text as a quoted string of Hydra's override grammar.

    Args:
        text: Any text. A `${...}` in it is still interpolated, unless `escape_interpolations` comes first.
    """

    def escape(match: re.Match[str]) -> str:
        backslashes, quote_mark = match.groups()
        if quote_mark:
            return backslashes * 2 + "\\'"
        return backslashes * 2

    # Backslashes are special only before a quote, and at the end.
    escaped = re.sub(r"(\\*)('|$)", escape, text)
    return f"'{escaped}'"


def escape_interpolations(text: str) -> str:
    """Return a config value that OmegaConf resolves to exactly this text.

    Args:
        text: Any text.
    """
    if text == "???":  # OmegaConf's mark of a missing value, which has no escape
        return "??${oc.select:no_such_key,?}"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quote_literally(text: str) -> str:
    """Return an override's value that stands for exactly this text.

    Args:
        text: Any text.
    """
    return quote(escape_interpolations(text))


def is_quoted(value: str) -> bool:
    """Return whether an override's value is in quotes already.

    Args:
        value: What follows the override's `=`.
    """
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
