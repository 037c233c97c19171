"""Switching off the telemetry of the libraries that sloth uses."""

import os
import sys

# Most are read once, as their library is imported.
SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",  # or importing ONNX Runtime makes a device id and starts an uploader
    "HF_HUB_DISABLE_TELEMETRY": "1",  # for Transformers, Xet and sentence-transformers too
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # datasets tells a counter each name that it loads
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
# Where a library that was imported before sloth keeps what it has read.
READ_INTO = {
    "HF_HUB_DISABLE_TELEMETRY": "huggingface_hub.constants",
    "HF_UPDATE_DOWNLOAD_COUNTS": "datasets.config",
}


def switch_off() -> None:
    """Set each library's opt-out variable, unless the user has set it. Child processes inherit them."""
    for name in SWITCHES.keys() - os.environ.keys():
        os.environ[name] = SWITCHES[name]
        imported_module = sys.modules.get(READ_INTO.get(name, ""))
        if imported_module is not None:
            setattr(imported_module, name, SWITCHES[name] == "1")
