"""Finding the settings that `--baseline` and `--name` refer to, and giving rows their baselines and names."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sloth.config.keys import show
from sloth.errors import SlothError, suggest
from sloth.reports.comparison.groups import Group
from sloth.reports.comparison.table import ComparisonTable, Row
from sloth.reports.runs.reading import find_runs
from sloth.reports.runs.settings import (
    describe,
    global_groups,
    identity,
    keys_of,
    setting_of,
    shorten_paths,
    value_order,
)

# Values that turn something off, or choose its simplest form. 0 stands for false too.
PLAIN_VALUES: tuple[object, ...] = (None, 0, [], "none", "cross", "linear", "labels", "plain", "baseline")


class Label(NamedTuple):
    """A display name that the user gave to some groups of runs with `--name`."""

    text: str
    groups: list[Group]


def baseline_folders(choices: Sequence[str]) -> list[str]:
    """Return those values of `--baseline` that are folders, whose runs must be read too.

    Args:
        choices: The values of `--baseline`. A folder's name may hold `=`, as Hydra's can.

    Raises:
        SlothError: If one is neither a folder nor `KEY=VALUE`.
    """
    folders = [choice for choice in choices if Path(choice).is_dir()]
    for choice in choices:
        if choice not in folders and "=" not in choice:
            raise SlothError(f"The baseline {choice} is not a folder. Give one, or a value such as reg=none.")
    return folders


def select_baselines(groups: Sequence[Group], choices: Sequence[str]) -> list[Group]:
    """Return the settings that fit every value of `--baseline`, or none if it was not given.

    Args:
        groups: All settings.
        choices: `KEY=VALUE` pairs and folders.

    Raises:
        SlothError: If no setting fits.
    """
    if not choices:
        return []
    baseline_folders(choices)
    matches = _matching_all(groups, choices)
    if not matches:
        raise SlothError(
            f"No finished run fits the baseline {' '.join(choices)}. "
            "Run sloth compare without --baseline to see the settings."
        )
    return matches


def assign_baselines(table: ComparisonTable, chosen: Sequence[Group]) -> None:
    """Give each row of a table the baseline that is most like it.

    Args:
        table: The table, whose rows are changed.
        chosen: The settings that the user chose as baselines. If the table has none of them, its plainest
            setting is the baseline.
    """
    baselines = [row for row in table.rows if row.group in chosen]
    if not baselines:
        baselines = [min(table.rows, key=_complexity)]
    for row in table.rows:
        if all(row.values != baseline.values for baseline in baselines):
            row.baseline = _most_similar(row, baselines)


def assign_labels(groups: Sequence[Group], tables: Sequence[ComparisonTable], names: Sequence[str]) -> None:
    """Give rows the names that the user chose with `--name`.

    A row that several names fit gets them all. Where rows of one table would share a name, the values that
    tell them apart are added to it.

    Args:
        groups: All settings.
        tables: The tables, whose rows are changed.
        names: Each is `SETTING: NAME`, where SETTING is a folder or one or more `KEY=VALUE` pairs.

    Raises:
        SlothError: If a name is not in that form, or no setting fits it.
    """
    labels = [_parse_label(groups, name) for name in names]
    labels_of = {group: [label for label in labels if group in label.groups] for group in groups}
    texts = {group: ", ".join(label.text for label in labels_of[group]) for group in groups}

    # A setting must have one name in all tables, so the keys that tell namesakes apart are gathered first.
    extra_keys: dict[str, list[str]] = {}
    for table in tables:
        counts = Counter(texts[row.group] for row in table.rows)
        for text in (text for text, count in counts.items() if text and count > 1):
            namesakes = [row.values for row in table.rows if texts[row.group] == text]
            for key in keys_of(namesakes):
                if len({identity(values.get(key)) for values in namesakes}) > 1:
                    extra_keys.setdefault(text, []).append(key)

    settings = dict(zip(groups, shorten_paths([group.setting for group in groups]), strict=True))
    for row in (row for table in tables for row in table.rows):
        text = texts[row.group]
        if text:
            setting = settings[row.group]
            extra_values = {key: setting[key] for key in extra_keys.get(text, ()) if key in setting}
            row.label = f"{text} {describe(extra_values)}".strip()
            row.label_rank = labels.index(labels_of[row.group][0])


def _parse_label(groups: Sequence[Group], name: str) -> Label:
    # A colon and a space is the safer separator, because a value or a name may hold a bare colon.
    if ": " in name:
        selector, _, text = name.partition(": ")
    else:
        selector, _, text = name.rpartition(":")
    selector = selector.strip()
    if selector and Path(selector).is_dir():
        choices = [selector]
    else:
        choices = re.split(r"\s+(?=[\w.+/-]+=)", selector)
        if not all("=" in choice for choice in choices):
            choices = []
    if not (choices and text.strip()):
        raise SlothError(
            f"--name {name} does not say which row gets which name. Give KEY=VALUE or a folder, a colon "
            "and the name, as in --name 'reg=smart: SMART'."
        )

    matches = _matching_all(groups, choices)
    if not matches:
        raise SlothError(
            f"No finished run fits the name {name}. Run sloth compare without --name to see the settings."
        )
    return Label(text.strip(), matches)


def _matching_all(groups: Sequence[Group], choices: Sequence[str]) -> list[Group]:
    matches = list(groups)
    for choice in choices:
        if Path(choice).is_dir():
            fitting = _in_folder(groups, choice)
        else:
            fitting = _with_value(groups, choice)
        matches = [group for group in matches if group in fitting]
    return matches


def _in_folder(groups: Sequence[Group], folder: str) -> list[Group]:
    wanted = {identity(setting_of(run)) for run in find_runs([folder])}
    return [group for group in groups if identity(group.setting) in wanted]


def _with_value(groups: Sequence[Group], choice: str) -> list[Group]:
    key, _, typed = choice.lstrip("+").partition("=")  # a user's own group is typed as +method=plain
    settings = [group.setting for group in groups]
    if key == "seed":
        raise SlothError("A row is a setting over all of its seeds. Name another key, such as reg=none.")
    if key not in keys_of(settings):
        raise SlothError(f"No finished run has the key {key}. {suggest(key, keys_of(settings))}")

    spellings = {typed}
    with suppress(ValueError):
        spellings.add(show(float(typed)))  # 1e-3 is 0.001
    matches = []
    known_values = []
    for group, setting, shortened in zip(groups, settings, shorten_paths(settings), strict=True):
        # A run that did not choose from a config group has no such key, and fits `method=null`.
        if spellings & {show(setting.get(key)), show(shortened.get(key))}:
            matches.append(group)
        if key in setting:
            known_values.append(show(shortened[key]))
    if not matches:
        raise SlothError(
            f"No finished run has {choice}. Choose from: {', '.join(dict.fromkeys(known_values))}."
        )
    return matches


def _complexity(row: Row) -> tuple[bool, int, int, list[tuple[float, str]]]:
    """Return a sort key that puts first the config with the fewest options turned on.

    Scores play no part.
    """
    is_ensemble = "models" in row.values
    turned_on = [value for value in row.values.values() if value not in PLAIN_VALUES]
    # The name of a user's preset says nothing about how plain it is, so count the keys that are in use.
    in_use = []
    if (global_groups([row.group.run]) - {"experiment"}) & row.values.keys():
        in_use = [value for value in row.group.setting.values() if value not in PLAIN_VALUES]
    values = [value_order(show(value)) for value in row.values.values()]
    return is_ensemble, len(turned_on), len(in_use), values


def _most_similar(row: Row, baselines: Sequence[Row]) -> Row:
    """Return the baseline that differs from a row in the fewest keys, and among those the plainest."""

    def count_differences(baseline: Row) -> int:
        return len([item for item in row.values.items() if item not in baseline.values.items()])

    return min(baselines, key=lambda baseline: (count_differences(baseline), _complexity(baseline)))
