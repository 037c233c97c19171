"""Fine-tune BERT on sentences and sentence pairs."""

import importlib
from typing import TYPE_CHECKING, Any

from sloth import telemetry
from sloth.errors import SlothError, SlothWarning
from sloth.version import __version__  # noqa: F401

if TYPE_CHECKING:
    from sloth.inference.model import Model, load
    from sloth.reports.frame import read_runs
    from sloth.training.api import fit

__all__ = ["Model", "SlothError", "SlothWarning", "fit", "load", "read_runs"]

telemetry.switch_off()

# Imported on first use: torch takes seconds, and prediction needs neither Lightning nor Hydra.
_HOMES = {
    "fit": "sloth.training.api",
    "load": "sloth.inference.model",
    "Model": "sloth.inference.model",
    "read_runs": "sloth.reports.frame",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return importlib.import_module("sloth.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'sloth' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
