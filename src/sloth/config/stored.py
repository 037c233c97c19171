"""Where a new run is stored, and reading the config.yaml that a run has stored."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from sloth.config.legacy.configs import upgrade_config
from sloth.files import damage_explained


def read_run_config(path: Path) -> dict[str, Any]:
    """Read a run's config in today's form, whichever release wrote it.

    Args:
        path: The run's config.yaml.

    Raises:
        SlothError: If the file is missing or damaged.
    """
    with damage_explained(path, TypeError, yaml.YAMLError):
        config = dict(yaml.safe_load(path.read_text(encoding="utf-8")))
    upgrade_config(config)
    return config


def new_run_folder(dataset_name: str) -> str:
    """Return the path of a folder under runs/ that does not exist yet, named by the time and the data set.

    Args:
        dataset_name: The run's `dataset.name`.
    """
    path = f"runs/{datetime.now():%Y%m%d-%H%M%S}-{dataset_name}"
    if Path(path).exists():
        return f"{path}-{os.urandom(2).hex()}"
    return path
