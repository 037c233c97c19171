"""Turning the arguments of `sloth train` into a command line for Hydra."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.utils import get_args_parser

from sloth.config.mistakes import explain_unknown_flag
from sloth.config.overrides import ColumnLister, protect, typed_values
from sloth.config.saved_runs import register_saved_run
from sloth.config.stored import read_run_config
from sloth.errors import SlothError


def hydra_arguments(arguments: Sequence[str], list_columns: ColumnLister) -> list[str]:
    """Check the user's arguments, and rewrite them for Hydra's own parser.

    Args:
        arguments: Overrides and Hydra's flags, in any order.
        list_columns: Finds the column names of a file.

    Returns:
        The protected overrides, followed by the flags.

    Raises:
        SlothError: If a flag is unknown, or `--config-path` leads to no usable config.
    """
    arguments = ["trust_code=true" if word == "--trust-code" else word for word in arguments]
    parsed, unknown = get_args_parser().parse_known_intermixed_args(arguments)
    if unknown:
        raise SlothError(explain_unknown_flag(unknown[0], arguments))

    is_sweep = parsed.multirun or "hydra.mode=MULTIRUN" in parsed.overrides
    overrides = protect(parsed.overrides, is_sweep=is_sweep, list_columns=list_columns)
    file = _named_config_file(parsed)
    if file and "defaults" not in read_run_config(file):
        overrides.insert(0, register_saved_run(file, typed_values(parsed.overrides)))
        parsed.config_path = None
        parsed.config_name = None
    elif parsed.config_path and file:  # an edited copy of conf/, which Hydra would look for beside sloth
        parsed.config_path = str(file.parent.resolve())
    return [*overrides, *_flags(parsed)]


def _named_config_file(parsed: Namespace) -> Path | None:
    """Return the file that the flags name in place of conf/config.yaml, if they name one."""
    name = (parsed.config_name or "config").removesuffix(".yaml") + ".yaml"
    if parsed.config_path and "://" not in parsed.config_path:
        file = Path(parsed.config_path, name).expanduser()
        if not file.is_file():
            raise SlothError(f"There is no {file}. --config-path takes a run's folder.")
        return file
    if parsed.config_dir and parsed.config_name and Path(parsed.config_dir, name).is_file():
        return Path(parsed.config_dir, name)
    return None


def _flags(parsed: Namespace) -> list[str]:
    """Turn parsed flags back into arguments, so that they can all be put after the overrides.

    Hydra's parser wants no override between or after them.
    """
    flags = []
    for name, value in vars(parsed).items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, str):
            flags.append(f"{flag}={value}")
    return flags
