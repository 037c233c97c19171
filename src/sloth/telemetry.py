"""Switching off what libraries report to their makers."""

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
    """The user's own values hold. Child processes inherit them all."""
    for name in SWITCHES.keys() - os.environ.keys():
        os.environ[name] = SWITCHES[name]
        if module := sys.modules.get(READ_INTO.get(name, "")):
            setattr(module, name, SWITCHES[name] == "1")
