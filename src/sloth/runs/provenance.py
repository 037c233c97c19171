"""What, beside its config, it takes to repeat a run."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import sloth
from sloth.data.examples import Dataset
from sloth.data.pretrained import locate
from sloth.errors import SlothError
from sloth.runs.reading import Run
from sloth.settings import Settings, fingerprint, parse_settings

LIBRARIES = ("torch", "pytorch-lightning", "scikit-learn", "tokenizers", "numpy")


def provenance(settings: Settings, datasets: list[Dataset]) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "sloth": sloth.__version__}
    record: dict[str, Any] = {
        "versions": versions | {name: metadata.version(name) for name in LIBRARIES},
        "commit": _commit(),
        "data": {name: digest for each in datasets for name, digest in each.checksums().items()},
    }
    if settings.init_from:
        record["init_from_setting"] = _setting(Path(settings.init_from))
    elif (folder := locate(settings.backbone.name)).parent.name == "snapshots":
        record["backbone_revision"] = folder.name
    return record


def _setting(path: Path) -> str:
    """Equal for first stages that differ only in seed, so that `sloth compare` groups what follows."""
    with suppress(SlothError):
        config = Run.around(path).config
        earlier = config.pop("provenance", {}).get("init_from_setting")
        return fingerprint(parse_settings(config).recipe() | {"seed": None, "init_from": earlier})
    return fingerprint(str(path))


def _commit() -> str | None:
    checkout = Path(sloth.__file__).parents[2]
    with suppress(OSError, subprocess.CalledProcessError, KeyError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists() and (checkout / "src" / "sloth").is_dir():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        installed_from = json.loads(metadata.distribution("sloth-nlp").read_text("direct_url.json") or "{}")
        return installed_from["vcs_info"]["commit_id"]
    return None
