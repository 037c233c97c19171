"""Reading the config.yaml that a run has stored."""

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
