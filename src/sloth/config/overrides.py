"""Rewriting the overrides that a user types into ones that Hydra reads as they were meant.

File and column names may hold spaces, commas, brackets or `${`, all of which mean something to Hydra.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from sloth.config.quoting import escape_interpolations, is_quoted, quote, quote_literally

# Lists the columns and sheets of a file, given its path, separator and encoding.
ColumnLister = Callable[[str, str | None, str | None], set[str]]

# The keys whose values are the user's own text. `general_key` maps further keys to these.
PATH_KEYS = {
    "output_dir",
    "init_from",
    "backbone.name",
    "aux.distill.teacher",
    "dataset.train",
    "dataset.dev",
    "dataset.test",
    "dataset.eval",
    "dataset.unlabelled",
    "dataset.path",
    "hydra.sweep.dir",
    "hydra.run.dir",
}
COLUMN_KEYS = {
    "dataset.text",
    "dataset.label",
    "dataset.fields",
    "dataset.left",
    "dataset.right",
    "dataset.negatives",
    "dataset.sheet",
    "dataset.id",
    "dataset.group",
    "dataset.time",
    "dataset.split",
    "dataset.row_weights",
}
TEXT_KEYS = {
    *PATH_KEYS,
    *COLUMN_KEYS,
    "dataset.missing",
    "dataset.where",
    "wandb.project",
    "wandb.entity",
    "wandb.group",
    "wandb.name",
    "wandb.tags",
}
# In these, even a comma or a bracket is text, so they are never lists or sweeps.
VERBATIM_KEYS = {"dataset.separator", "dataset.decimal", "ranking.query_prompt", "ranking.document_prompt"}

# The sections that take new keys without Hydra's `+`, and existing ones with it.
OPEN_SECTIONS = (
    "optim.task_lr.",
    "dataset.weights.",
    "dataset.files.",
    "dataset.eval.",
    "dataset.where.",
    "callbacks.",
    "loggers.",
    "metrics.",
)
# The groups that are off by default. Many Hydra apps switch such a group on with `+GROUP=NAME`.
OPTIONAL_GROUPS = ("experiment", "trainer", "debug", "search")
# submitit ends a job after an hour. Under SLURM it should then be requeued, and elsewhere have no limit.
LAUNCHER_DEFAULTS = {
    "submitit_slurm": ["hydra.launcher.max_num_timeout=1000"],
    "submitit_local": ["hydra.launcher.timeout_min=525600"],
}
# An item of a list is in quotes, or else runs up to the next comma.
LIST_ITEM = re.compile(r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,]+)\s*(?:,|$)""")


def protect(
    overrides: Sequence[str], *, is_sweep: bool = False, list_columns: ColumnLister | None = None
) -> list[str]:
    """Add the quotes and `+` signs that Hydra needs to read overrides as the user meant them.

    Paths and column names are quoted, and a `+` is added or removed where only Hydra would insist on it.

    Args:
        overrides: The overrides as they were typed.
        is_sweep: Whether a comma separates the values of a sweep.
        list_columns: Finds a file's column names. A column whose name holds `${` is then not interpolated.

    Returns:
        The overrides to give to Hydra.
    """
    rewriter = _Rewriter(overrides, is_sweep, list_columns)
    launcher = rewriter.typed.get("hydra/launcher", "")
    return [*LAUNCHER_DEFAULTS.get(launcher, []), *map(rewriter.rewrite, overrides)]


def typed_values(overrides: Sequence[str]) -> dict[str, str]:
    """Return the unparsed value of each override, by its key without any `+`.

    Args:
        overrides: Strings of the form `KEY=VALUE`.
    """
    values = {}
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        values[key] = value
    return values


def general_key(key: str) -> str:
    """Drop the name that a user chose from a key, so that `dataset.files.mine.train` is `dataset.train`.

    Args:
        key: A dotted key.
    """
    if key.startswith("dataset.eval."):
        return "dataset.eval"
    key = re.sub(r"^dataset\.files\.[^.]+\.", "dataset.", key)
    if key.startswith("dataset.where."):
        return "dataset.where"
    return key


def open_sections(keys: Sequence[str]) -> tuple[str, ...]:
    """Return the prefixes under which any key may be set. A section with a class takes its arguments.

    Args:
        keys: The dotted keys that the user has set.
    """
    with_class = [key.removesuffix("_target_") for key in keys if key.endswith("._target_")]
    return (*OPEN_SECTIONS, *with_class)


class _Rewriter:
    """Fixes the quotes and the `+` of one Hydra override at a time, taking the others into account."""

    def __init__(self, overrides: Sequence[str], is_sweep: bool, list_columns: ColumnLister | None) -> None:
        self.typed = typed_values(overrides)
        self.open_sections = open_sections(list(self.typed))
        self.is_sweep = is_sweep
        self.list_columns = list_columns

    def rewrite(self, override: str) -> str:
        prefixed_key, equals, value = override.partition("=")
        if not equals or prefixed_key.startswith(("-", "~")):
            return override
        key = prefixed_key.lstrip("+")
        if key.startswith("dataset.rename."):
            return _rename_as_pair(key.removeprefix("dataset.rename."), value)

        if key.startswith("dataset.where."):
            # Hydra allows few characters in a key, and a column is found whatever its punctuation.
            key = re.sub(r"[^\w.]", "_", key)

        if key in ("hydra.run.dir", "output_dir"):
            key = "hydra.sweep.dir" if self.is_sweep else "output_dir"
            prefixed_key = key
        elif key in OPTIONAL_GROUPS:
            prefixed_key = key
        elif key.startswith(self.open_sections) or prefixed_key.startswith("+trainer."):
            prefixed_key = f"++{key}"  # other Lightning apps need the + for most of the Trainer's arguments
        return f"{prefixed_key}={self._protect_value(key, value)}"

    def _protect_value(self, key: str, value: str) -> str:
        if value == "null" or is_quoted(value):
            return value
        if general_key(key) in VERBATIM_KEYS:
            return quote(value)
        if general_key(key) not in TEXT_KEYS:
            return value

        if value.startswith("[") and value.endswith("]"):
            items = [item.strip() for item in LIST_ITEM.findall(value[1:-1]) if item.strip()]
            quoted = [item if is_quoted(item) else self._quote(key, item) for item in items]
            return f"[{','.join(quoted)}]"
        if self.is_sweep and not key.startswith("hydra."):
            return ",".join(item if item == "null" else self._quote(key, item) for item in value.split(","))
        return self._quote(key, value)

    def _quote(self, key: str, text: str) -> str:
        if "${" in text and self._exists(key, text):
            text = escape_interpolations(text)
        return quote(text)

    def _exists(self, key: str, name: str) -> bool:
        """Whether there is a file, column or sheet of exactly this name."""
        if general_key(key) in PATH_KEYS:
            return os.path.lexists(Path(name).expanduser())
        if general_key(key) not in COLUMN_KEYS or not self.list_columns:
            return False

        section = key.rpartition(".")[0]
        train = self._typed_text(f"{section}.train") or ""
        separator = self._typed_text(f"{section}.separator")
        encoding = self._typed_text(f"{section}.encoding")
        files = {train, *train.split(",")}  # a sweep may have several
        return any(name in self.list_columns(file, separator, encoding) for file in files)

    def _typed_text(self, key: str) -> str | None:
        value = self.typed.get(key)
        if value and is_quoted(value):
            return value[1:-1]
        return value


def _rename_as_pair(old_class: str, new_class: str) -> str:
    """Spell `dataset.rename.OLD=NEW` as a list of two texts, since a class's name may not be a valid key."""
    if not is_quoted(new_class):
        new_class = quote_literally(new_class)
    return f"++dataset.rename.x{old_class.encode().hex()}=[{quote_literally(old_class)},{new_class}]"
