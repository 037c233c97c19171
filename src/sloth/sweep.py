"""The Hydra callback that starts a sweep. Saved configs name it as `sloth.sweep.OpenLedger`."""

import os
from pathlib import Path
from secrets import token_hex
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from sloth.training.sweep import LEDGER, SWEPT


class OpenLedger(Callback):
    """Hydra calls this in the process that launches the sweep. Every launcher passes the environment on."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        os.environ[LEDGER] = str(Path(config.hydra.sweep.dir) / f".jobs-{token_hex(4)}")
        params = config.hydra.sweeper.get("params") or {}
        typed = [*config.hydra.overrides.task, *(f"{key}={value}" for key, value in params.items())]
        swept = (each for each in OverridesParser.create().parse_overrides(typed) if each.is_sweep_override())
        os.environ[SWEPT] = " ".join(each.key_or_group for each in swept)
