"""Adapting Hydra's tab completion to a command with subcommands.

Hydra's shell scripts assume that the program is the Hydra app. So they call `sloth -sc query=SHELL`, without
`train`, and pass the line that is being typed in the variable COMP_LINE.
"""

import re

from sloth.config.overrides import protect

COMPLETION_FLAGS = ("-sc", "--shell-completion")


def line_for_hydra(line: str) -> str | None:
    """Rewrite a half-typed `sloth train` command as Hydra's completion expects it.

    Args:
        line: The command line so far.

    Returns:
        The line without its subcommand, and with the finished overrides protected. None if the line is not
        a `sloth train` command.
    """
    match = re.fullmatch(r"\s*\S+\s+train\s(.*)", line, re.DOTALL)
    if not match:
        return None
    finished, _, current = match[1].rpartition(" ")
    words = finished.split()
    is_sweep = "-m" in words or "--multirun" in words
    return " ".join(["sloth", *protect(words, is_sweep=is_sweep), current])
