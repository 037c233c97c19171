"""The Hydra callback that starts a sweep. Saved configs name it as `sloth.sweep.OpenLedger`."""

import math
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from sloth.training.ledger import Ledger
from sloth.training.parallel import share_machine


class OpenLedger(Callback):
    """A Hydra callback that prepares a sweep: the folder that tracks its jobs, and their share of cores."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Prepare the sweep. Hydra calls this in the process that launches it.

        Args:
            config: The config that the sweep's jobs share, with Hydra's own.
        """
        sweeps = _sweep_overrides(config)
        sweep_dir = Path(config.hydra.sweep.dir)
        ledger = Ledger.current()
        is_later_round = ledger and ledger.round not in (None, 1) and ledger.path.parent == sweep_dir
        if ledger is None or not is_later_round:
            ledger = Ledger.create(sweep_dir, [sweep.key_or_group for sweep in sweeps])
            if _is_grid(config.hydra.sweeper):
                ledger.start_round(1)

        launcher = config.hydra.launcher
        if launcher["_target_"].endswith(".JoblibLauncher"):
            jobs_at_once = share_machine(
                ledger,
                requested_jobs=launcher.n_jobs,
                waiting_jobs=_jobs_in_one_batch(config.hydra.sweeper, sweeps),
                accelerator=config.trainer.accelerator,
                devices=config.trainer.devices,
            )
            with read_write(launcher):
                launcher.n_jobs = jobs_at_once
                launcher.batch_size = "1"  # or joblib would hand several jobs to one worker while others idle


def _sweep_overrides(config: DictConfig) -> list[Override]:
    """Return the overrides that have several values, from the command line and from the sweeper's config."""
    params = config.hydra.sweeper.get("params") or {}
    typed = [*(f"{key}={value}" for key, value in params.items()), *config.hydra.overrides.task]
    overrides = OverridesParser.create().parse_overrides(typed)
    last_of_each_key = {override.key_or_group: override for override in overrides}
    return [override for override in last_of_each_key.values() if override.is_sweep_override()]


def _is_grid(sweeper: DictConfig) -> bool:
    return sweeper["_target_"].endswith(".BasicSweeper")


def _jobs_in_one_batch(sweeper: DictConfig, sweeps: list[Override]) -> int | None:
    """Return how many jobs the sweeper hands to the launcher at a time, or None if that is not known."""
    if "n_jobs" in sweeper:  # Optuna's
        return sweeper.n_jobs
    if not _is_grid(sweeper):
        return None
    sizes = []
    for sweep in sweeps:
        if not sweep.is_discrete_sweep():  # the sweeper will refuse it
            return None
        sizes.append(len(list(sweep.sweep_string_iterator())))
    return math.prod(sizes)
