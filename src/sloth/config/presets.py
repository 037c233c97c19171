"""Reading the presets in conf/ without Hydra."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sloth.errors import SlothError, suggest
from sloth.files import conf_dir

# The groups that every run has a preset of. Each fills the config section of the same name.
SECTION_GROUPS = ("model", "backbone", "dataset", "head", "reg", "aux")


def preset_files(group: str) -> dict[str, Path]:
    """Return the file of each preset in a group, by the preset's name.

    Args:
        group: The name of a folder in conf/.
    """
    return {file.stem: file for file in sorted((conf_dir() / group).glob("*.yaml"))}


def read_yaml(file: Path) -> dict[str, Any]:
    """Read a config file as plain data, without resolving its interpolations.

    Args:
        file: The YAML file.
    """
    content: Any = OmegaConf.to_container(OmegaConf.load(file))
    return content


def read_preset(group: str, name: str) -> dict[str, Any]:
    """Read a preset, merged over the presets that its `defaults` list names.

    Args:
        group: The preset's group.
        name: The preset's name.

    Raises:
        SlothError: If there is no such preset.
    """
    files = preset_files(group)
    if name not in files:
        raise SlothError(f"There is no {group} named {name}. {suggest(str(name), files)}")
    preset = read_yaml(files[name])
    parents = [read_preset(group, parent) for parent in preset.pop("defaults", []) if parent != "_self_"]
    merged: Any = OmegaConf.to_container(OmegaConf.merge(*parents, preset))
    return merged


def default_config(presets: Mapping[str, str | Sequence[str]]) -> dict[str, Any]:
    """Return config.yaml with one or more presets merged into each group's section.

    Args:
        presets: The preset, or list of presets, for some groups. The others get their default.

    Raises:
        SlothError: If a preset does not exist.
    """
    root = read_yaml(conf_dir() / "config.yaml")
    del root["hydra"]
    chosen: dict[str, Any] = {}
    for entry in root.pop("defaults"):
        if isinstance(entry, dict):
            chosen |= {group: name for group, name in entry.items() if group in SECTION_GROUPS}
    chosen |= presets

    root["presets"] = {}
    for group, names in chosen.items():
        if isinstance(names, str):
            names = [names]
        root[group] = OmegaConf.merge(root.get(group, {}), *(read_preset(group, name) for name in names))
        root[group].pop("_target_", None)  # the caller has chosen its class already
        root["presets"][group] = "+".join(names)
    config: Any = OmegaConf.to_container(OmegaConf.create(root), resolve=True)
    return config


def is_checkpoint(name: str) -> bool:
    """Return whether a backbone's name is a folder or a hub id, rather than a preset or a misspelt one.

    Args:
        name: What the user gave as `backbone`.
    """
    if name in preset_files("backbone"):
        return False
    return "/" in name or Path(name).is_dir()
