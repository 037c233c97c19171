"""Fine-tune BERT on sentences and sentence pairs."""

import importlib
from typing import TYPE_CHECKING, Any

from sloth import telemetry
from sloth.errors import SlothError, SlothWarning

if TYPE_CHECKING:
    from sloth.analysis.frame import read_runs
    from sloth.api import fit
    from sloth.model import Model, load

__all__ = ["Model", "SlothError", "SlothWarning", "fit", "load", "read_runs"]
__version__ = "0.1.0"

telemetry.switch_off()

# Imported on first use: torch takes seconds, and prediction needs neither Lightning nor Hydra.
_HOMES = {
    "fit": "sloth.api",
    "load": "sloth.model",
    "Model": "sloth.model",
    "read_runs": "sloth.analysis.frame",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return importlib.import_module("sloth.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'sloth' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
