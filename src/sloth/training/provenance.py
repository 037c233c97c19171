"""What, beside its config, it takes to repeat a run."""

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
    """`earlier` is the config of a run that is resumed."""
    versions = {"python": platform.python_version(), "sloth": __version__}
    record: dict[str, Any] = {
        "versions": versions | {name: metadata.version(name) for name in LIBRARIES},
        "commit": _commit(),
        "data": {name: digest for each in datasets for name, digest in each.checksums().items()},
        "code": code_checksums(settings),
        "models": _model_checksums(settings),
        "plan": plan_version_of(earlier),
    }
    if settings.init_from:
        record["init_from_setting"] = _setting(Path(settings.init_from))
    elif (folder := locate(settings.backbone.name)).parent.name == "snapshots":
        record["backbone_revision"] = folder.name
    return record


def _model_checksums(settings: Settings) -> dict[str, str]:
    """Of the weights that it starts from or is taught by, where a later run may replace them."""
    names = ("model.safetensors", "model/model.safetensors")
    files = {
        model: Path(model, name).expanduser()
        for model in settings.ancestors
        for name in names
        if Path(model, name).expanduser().is_file()
    }
    return {model: checksum(file) for model, file in files.items()}


def _setting(path: Path) -> str:
    """Equal for first stages that differ only in seed, so that `sloth compare` groups what follows."""
    with suppress(SlothError):
        config = Run.around(path).config
        origin = config.pop("provenance", {})
        own = {"seed": None, "init_from": origin.get("init_from_setting")} | origin.get("code", {})
        return fingerprint(parse_settings(config).recipe() | own)
    return fingerprint(str(path))


def _commit() -> str | None:
    checkout = Path(__file__).parents[3]
    with suppress(OSError, subprocess.CalledProcessError, KeyError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists() and (checkout / "src" / "sloth").is_dir():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        installed_from = json.loads(metadata.distribution("sloth-nlp").read_text("direct_url.json") or "{}")
        return installed_from["vcs_info"]["commit_id"]
    return None
