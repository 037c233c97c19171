"""The Hydra app behind `sloth train` and `python -m sloth.train`."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from sloth.config.command_line import hydra_arguments
from sloth.config.completion import COMPLETION_FLAGS, line_for_hydra
from sloth.config.composing import make_settings, to_plain
from sloth.config.mistakes import hydra_errors
from sloth.config.quoting import quote_literally
from sloth.console import speak_as_a_command
from sloth.data.tables import ReadOptions, names_in
from sloth.errors import SlothError, user_errors
from sloth.files import conf_dir
from sloth.reports.runs.folder import RunFolder
from sloth.reports.summary import print_summary
from sloth.training.process import reuse_freed_memory
from sloth.training.run import Job
from sloth.training.sweep import drop_shared_results, finish_sweep, later_rounds, run_job
from sloth.training.worker import launch


def train(config: DictConfig) -> float | None:
    """Train one run, or one job of a sweep. This is the function that Hydra calls.

    Args:
        config: The composed config.

    Returns:
        In a sweep, the job's overall dev score, which a sweeper such as Optuna maximises.
    """
    hydra_config = HydraConfig.get()
    plain = to_plain(config, hydra_config)
    if hydra_config.mode == RunMode.MULTIRUN:
        return run_job(plain, Path(hydra_config.sweep.dir), hydra_config.overrides.task)

    with user_errors():  # here as well as in `main`, or Hydra would add a line of its own
        settings = make_settings(plain)
        reuse_freed_memory()
        is_first_process = launch(Job(settings))
    if is_first_process:
        print_summary(RunFolder(settings.output_dir).path)
    return None


def main(arguments: Sequence[str]) -> None:
    """Run `sloth train`. A user's mistake ends the process with a short message.

    Args:
        arguments: Overrides and Hydra's flags.
    """
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, in its own words
    with user_errors(), hydra_errors():
        if any(flag in arguments for flag in COMPLETION_FLAGS):
            _complete(arguments)
            return
        try:
            _run_hydra(hydra_arguments(arguments, _list_columns))
            for sweep_dir in later_rounds():
                same_folder = f"hydra.sweep.dir={quote_literally(str(sweep_dir))}"
                _run_hydra(hydra_arguments([*arguments, same_folder], _list_columns))
        finally:
            drop_shared_results()
        finish_sweep()


def _run_hydra(arguments: Sequence[str]) -> None:
    sys.argv[1:] = arguments
    hydra.main(str(conf_dir()), "config", version_base="1.3")(train)()


def _complete(arguments: Sequence[str]) -> None:
    """Print a shell's script for tab completion, or the completions of a half-typed line."""
    sys.argv[0] = "sloth"  # the command that the script is installed for
    if not any(word.startswith("query=") for word in arguments):
        _run_hydra(arguments)
        return

    line = line_for_hydra(os.environ.get("COMP_LINE", ""))
    if line is None:
        return
    os.environ["COMP_LINE"] = line
    # A half-typed line is often invalid, and a message would land in the middle of it.
    with suppress(SlothError, SystemExit), redirect_stderr(io.StringIO()), hydra_errors():
        _run_hydra(arguments)


def _list_columns(file: str, separator: str | None, encoding: str | None) -> set[str]:
    return names_in(file, ReadOptions(separator, encoding, header=True))


if __name__ == "__main__":
    speak_as_a_command()
    main(sys.argv[1:])
