"""Which setting each one is measured against. Scores play no part in the choice."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sloth.analysis.groups import Group
from sloth.analysis.settings import Setting, by_value, identity, keys_of, setting_of, shorten_paths, show
from sloth.errors import SlothError, suggest
from sloth.runs.reading import find_runs

PLAIN_VALUES: tuple[object, ...] = (
    None,
    0,
    [],
    "none",
    "cross",
    "linear",
    "labels",
)  # 0 stands for false too


def baseline_folders(choices: Sequence[str]) -> list[str]:
    """The choices that are folders. Hydra can name one after its overrides, so an `=` does not settle it."""
    folders = [choice for choice in choices if Path(choice).is_dir()]
    for choice in choices:
        if choice not in folders and "=" not in choice:
            raise SlothError(f"The baseline {choice} is not a folder. Give one, or a value such as reg=none.")
    return folders


def matching(groups: Sequence[Group], choices: Sequence[str]) -> list[Group]:
    """The groups that fit every choice: key=value, or a folder."""
    candidates, folders = list(groups), baseline_folders(choices)
    for choice in choices:
        fitting = _in_folder(groups, choice) if choice in folders else _with_value(groups, choice)
        candidates = [group for group in candidates if group in fitting]
    if not candidates:
        raise SlothError(
            f"No finished run fits the baseline {' '.join(choices)}. "
            "Run sloth compare without --baseline to see the settings."
        )
    return candidates


def plainest(settings: Sequence[Setting]) -> Setting:
    """The setting with the most turned off, and among equals the one with the lowest values."""

    def fanciness(setting: Setting) -> tuple[bool, int, list[tuple[float, str]]]:
        turned_off = sum(value in PLAIN_VALUES for value in setting.values())
        return "models" in setting, -turned_off, [by_value(show(value)) for value in setting.values()]

    return min(settings, key=fanciness)


def nearest(setting: Setting, candidates: Sequence[Setting]) -> Setting:
    """The candidate that agrees on the most keys, so that like is compared with like."""
    agreement = [sum(key in other and other[key] == setting[key] for key in setting) for other in candidates]
    return plainest([other for other, n in zip(candidates, agreement, strict=True) if n == max(agreement)])


def _in_folder(groups: Sequence[Group], folder: str) -> list[Group]:
    wanted = {identity(setting_of(run)) for run in find_runs([folder])}
    return [group for group in groups if identity(group.setting) in wanted]


def _with_value(groups: Sequence[Group], choice: str) -> list[Group]:
    key, _, typed = choice.partition("=")
    settings = [group.setting for group in groups]
    if key == "seed":
        raise SlothError("A baseline is a setting over all of its seeds. Name another key, such as reg=none.")
    if key not in keys_of(settings):
        raise SlothError(f"No finished run has the key {key}. {suggest(key, keys_of(settings))}")
    spellings = {typed}
    with suppress(ValueError):
        spellings.add(show(float(typed)))  # 1e-3 is 0.001
    values = {
        group: (show(group.setting[key]), show(short[key]))
        for group, short in zip(groups, shorten_paths(settings), strict=True)
        if key in short
    }
    if fitting := [group for group, written in values.items() if spellings.intersection(written)]:
        return fitting
    known = ", ".join(dict.fromkeys(short for _, short in values.values()))
    raise SlothError(f"No finished run has {choice}. Choose from: {known}.")
