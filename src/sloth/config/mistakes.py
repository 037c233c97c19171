"""Explaining a mistake on the command line, and naming the key that was probably meant."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sloth.config.keys import flatten
from sloth.config.overrides import GROUPS
from sloth.console import shell_word
from sloth.errors import SlothError, suggest
from sloth.files import conf_dir


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Put Hydra's and OmegaConf's complaints in our words."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(option, error.options) if error.options else ""
        raise SlothError(f"There is no {group or 'config'} named {option}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([\w.]+)'", str(error)):
            raise SlothError(explain_unknown_key(unknown[1])) from None
        if re.search(r"Could not override '\w+@experiment\.", str(error)):
            raise SlothError("An experiment's file must start with the line: # @package _global_") from None
        if "missing EQUAL" in str(error):
            raise SlothError(
                "Bad override: each is KEY=VALUE. For a file, use dataset=file dataset.train=FILE."
            ) from None
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise SlothError(f"Bad override: {str(error).strip().split('See https')[0].strip()}{cause}") from None


def check_flags(arguments: Sequence[str]) -> None:
    """Refuse `--epochs 3`, as other programs take it, with the override to type in its place."""
    for word in get_args_parser().parse_known_args(arguments)[1]:
        if word.startswith("-"):
            flag, _, value = word.partition("=")
            after = [*arguments[arguments.index(word) + 1 :], "-"][0]
            value = value or ("true" if after.startswith("-") or "=" in after else after)
            key = _closest_key(flag.lstrip("-").replace("-", "_"))
            hint = f"Did you mean {shell_word(f'{key}={value}')}?" if key else "See the keys with --help."
            raise SlothError(f"Training takes KEY=VALUE, and has no flag {flag}. {hint}")


def explain_unknown_key(key: str) -> str:
    """Return a message that names the preset with this key, or else the key that was probably meant."""
    if owner := _owners().get(key):
        in_a_mix = f" In a mix, set {key.replace('.', '.files.NAME.', 1)}." * (owner == "dataset=file")
        return f"The key {key} belongs to a preset that this run does not use. Add {owner}.{in_a_mix}"
    closest = _closest_key(key)
    return f"There is no key {key}. {f'Did you mean {closest}?' if closest else 'See them all with --help.'}"


def _closest_key(key: str) -> str | None:
    known, word = list(_owners()), key.rpartition(".")[2].replace("learning_rate", "lr")
    alike = [name for name in known if re.search(rf"\.(max_)?{re.escape(word)}$", name)]
    return key if key in known else next(iter(alike or difflib.get_close_matches(key, known)), None)


def _owners() -> dict[str, str | None]:
    """Every key, with the preset that brings it if it needs one."""
    owners: dict[str, str | None] = dict.fromkeys(GROUPS)
    likeliest = [conf_dir() / "config.yaml", conf_dir() / "dataset" / "file.yaml"]
    for file in [*likeliest, *sorted(conf_dir().glob("*/*.yaml"))]:
        group = file.parent.name if file.parent.name in GROUPS[:-1] else None
        content: Any = OmegaConf.to_container(OmegaConf.load(file))
        for name in flatten({group: content} if group else content):
            owners.setdefault(name, group and f"{group}={file.stem}")
    owners["dataset.path"] = "dataset=hub or dataset=beir"
    return owners
