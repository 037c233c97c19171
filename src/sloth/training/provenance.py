"""Recording what it takes to repeat a run, beside its config: versions, and checksums of its inputs."""

import json
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from sloth.config.legacy.plans import plan_version_of
from sloth.config.own_code import code_checksums
from sloth.config.settings import Settings, fingerprint, parse_settings
from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.files import checksum
from sloth.models.store.hub import locate
from sloth.reports.runs.reading import Run
from sloth.version import __version__

LIBRARIES = ("torch", "pytorch-lightning", "torchmetrics", "scikit-learn", "tokenizers", "numpy")


def provenance(
    settings: Settings, datasets: list[Dataset], earlier: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Build the `provenance` section of a run's config.yaml.

    Args:
        settings: The run's planned settings.
        datasets: The data that it trains on.
        earlier: The stored config of the run that it resumes or repeats, whose plan version it keeps.
    """
    versions = {"python": platform.python_version(), "sloth": __version__}
    versions |= {name: metadata.version(name) for name in LIBRARIES}
    data_checksums = {}
    for dataset in datasets:
        data_checksums.update(dataset.checksums())

    record: dict[str, Any] = {
        "versions": versions,
        "commit": _sloth_commit(),
        "data": data_checksums,
        "code": code_checksums(settings),
        "models": _model_checksums(settings),
        "plan": plan_version_of(earlier),
    }
    if settings.init_from:
        record["init_from_setting"] = _setting_fingerprint(Path(settings.init_from))
    else:
        backbone_folder = locate(settings.backbone.name)
        if backbone_folder.parent.name == "snapshots":  # the hub's cache names these folders by revision
            record["backbone_revision"] = backbone_folder.name
    return record


def _model_checksums(settings: Settings) -> dict[str, str]:
    """Compute checksums of the local starting model and teachers, which a later run could replace."""
    checksums = {}
    for model in settings.ancestors:
        for name in ("model/model.safetensors", "model.safetensors"):
            file = Path(model, name).expanduser()
            if file.is_file():
                checksums[model] = checksum(file)
                break
    return checksums


def _setting_fingerprint(model_folder: Path) -> str:
    """Hash the settings that trained a model, apart from the seed.

    `sloth compare` can then group the second stages whose first stages differ only in their seed.
    """
    with suppress(SlothError):
        config = Run.around(model_folder).config
        recorded = config.pop("provenance", {})
        recipe = parse_settings(config).recipe()
        recipe |= {"seed": None, "init_from": recorded.get("init_from_setting")}
        return fingerprint(recipe | recorded.get("code", {}))
    return fingerprint(str(model_folder))


def _sloth_commit() -> str | None:
    """Return sloth's git commit, if it runs from a checkout or was installed from a repository."""
    checkout = Path(__file__).parents[3]
    with suppress(OSError, subprocess.CalledProcessError, KeyError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists() and (checkout / "src" / "sloth").is_dir():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        installed_from = json.loads(metadata.distribution("sloth-nlp").read_text("direct_url.json") or "{}")
        return installed_from["vcs_info"]["commit_id"]
    return None
