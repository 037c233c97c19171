"""Results go to stdout, progress to stderr. Markup is off: users' text stays text."""

import shlex
from pathlib import Path

from rich.console import Console

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def notice(message: str) -> None:
    stderr.print(message, soft_wrap=True)


def shell_word(value: str | Path) -> str:
    """For a command that the user may paste."""
    return shlex.quote(str(value))
