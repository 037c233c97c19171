"""Explaining a mistake on the command line, and naming the key that was probably meant."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from sloth.config.keys import flatten
from sloth.config.overrides import OPTIONAL_GROUPS
from sloth.config.presets import SECTION_GROUPS, preset_files, read_yaml
from sloth.console import shell_word
from sloth.errors import SlothError, suggest
from sloth.files import conf_dir


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Turn the errors that Hydra and OmegaConf raise in the block into a `SlothError` with a hint."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(option, error.options) if error.options else ""
        raise SlothError(f"There is no {group or 'config'} named {option}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise SlothError(_explain_bad_override(error)) from None


def explain_unknown_flag(word: str, arguments: Sequence[str]) -> str:
    """Return a message for a flag such as `--epochs 3`, with the override to type in its place.

    Args:
        word: The flag, with its `=VALUE` if it has one.
        arguments: The whole command line, in which the flag's value may follow it.
    """
    flag, _, value = word.partition("=")
    if not value:
        following = [*arguments[arguments.index(word) + 1 :], "-"][0]
        has_value = not following.startswith("-") and "=" not in following
        value = following if has_value else "true"

    key = _closest_key(flag.lstrip("-").replace("-", "_"))
    hint = "See the keys with --help."
    if key:
        hint = f"Did you mean {shell_word(f'{key}={value}')}?"
    return f"Training takes KEY=VALUE, and has no flag {flag}. {hint}"


def explain_unknown_key(key: str) -> str:
    """Return a message that names the preset with this key, or else the key that was probably meant.

    Args:
        key: A dotted key that the config does not have.
    """
    preset = _presets_by_key().get(key)
    if preset:
        message = f"The key {key} belongs to a preset that this run does not use. Add {preset}."
        if preset == "dataset=file":
            message += f" In a mix, set {key.replace('.', '.files.NAME.', 1)}."
        return message

    closest = _closest_key(key)
    if closest:
        return f"There is no key {key}. Did you mean {closest}?"
    return f"There is no key {key}. See them all with --help."


def _explain_bad_override(error: Exception) -> str:
    message = str(error)
    unknown_key = re.match(r"Could not override '([\w.]+)'", message)
    if unknown_key:
        return explain_unknown_key(unknown_key[1])
    if re.search(r"Could not override '\w+@experiment\.", message):
        return "An experiment's file must start with the line: # @package _global_"
    if "missing EQUAL" in message:
        return "Bad override: each is KEY=VALUE. For a file, use dataset=file dataset.train=FILE."

    message = message.split("See https")[0].strip()
    if error.__cause__:
        message += f" ({str(error.__cause__).splitlines()[0]})"
    return f"Bad override: {message}"


def _closest_key(key: str) -> str | None:
    known = list(_presets_by_key())
    if key in known:
        return key
    last_name = key.rpartition(".")[2].replace("learning_rate", "lr")
    same_ending = [name for name in known if re.search(rf"\.(max_)?{re.escape(last_name)}$", name)]
    candidates = same_ending or difflib.get_close_matches(key, known)
    return next(iter(candidates), None)


def _presets_by_key() -> dict[str, str | None]:
    """Map every key to the override that adds it to the config, or to None if it is always there."""
    always_there = [*SECTION_GROUPS, *OPTIONAL_GROUPS, *flatten(read_yaml(conf_dir() / "config.yaml"))]
    presets: dict[str, str | None] = dict.fromkeys(always_there)
    presets["dataset.path"] = "dataset=hub or dataset=beir"

    files = [preset_files("dataset")["file"]]  # first, since it is the likeliest of those that share a key
    for group in SECTION_GROUPS:
        files += preset_files(group).values()
    for file in files:
        group = file.parent.name
        for key in flatten({group: read_yaml(file)}):
            presets.setdefault(key, f"{group}={file.stem}")
    return presets
