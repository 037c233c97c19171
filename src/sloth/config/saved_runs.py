"""Offering a run's stored config.yaml to Hydra, so that `--config-path RUN` trains it again.

The stored file cannot be Hydra's primary config. It has no defaults list, its text is not escaped, it lacks
the keys that sloth has gained since, and its `output_dir` is the original run. So it is registered as presets
on top of conf/config.yaml, where keys, presets and sweeps on the command line work as they always do.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from sloth.config.keys import flatten, with_values
from sloth.config.legacy.configs import add_implied_keys
from sloth.config.overrides import PATH_KEYS, general_key
from sloth.config.presets import SECTION_GROUPS, preset_files, read_preset, read_yaml
from sloth.config.quoting import escape_interpolations
from sloth.config.stored import new_run_folder, read_run_config
from sloth.errors import SlothError
from sloth.files import conf_dir

SAVED_RUN = "saved_run"  # the name of the group in config.yaml, and of the presets that are registered


def register_saved_run(file: Path, typed: Mapping[str, str]) -> str:
    """Register a run's config with Hydra.

    Args:
        file: The run's config.yaml, or a copy of it.
        typed: The keys and presets on the command line. With `resume=true` the run continues in its own
            folder, and otherwise a new folder is the default.

    Returns:
        The override that selects the config.

    Raises:
        SlothError: If the file is damaged or is not the config of a training run, or if a typed preset
            cannot replace the run's.
    """
    config = read_run_config(file)
    if not {"presets", "trainer", *SECTION_GROUPS} <= config.keys():
        raise SlothError(
            f"{file} is not the config of a training run. For a folder of your own presets, use --config-dir."
        )
    _check_presets_can_be_replaced(config["presets"], typed, file)
    add_implied_keys(config)
    config.pop("provenance", None)
    config = _with_paths_from_here(config, file.parent)

    original_folder = str(config.get("output_dir"))
    config = _escaped(config | {"repeats": str(file.resolve())})
    config["wandb"] |= {"name": None, "group": None}
    config |= {"output_dir": None, "resume": False, "overwrite": False}
    if typed.get("resume", "").lower() == "true":
        config["output_dir"] = escape_interpolations(str(file.parent))
    else:
        config = _with_logs_in_new_folder(config, escape_interpolations(original_folder))

    _store_as_presets(config)
    return f"{SAVED_RUN}={SAVED_RUN}"


def _check_presets_can_be_replaced(
    saved: Mapping[str, str | None], typed: Mapping[str, str], file: Path
) -> None:
    """Refuse another option of a group that may have set keys anywhere, as those keys would stay."""
    for group, option in saved.items():
        fills_one_section = group in (*SECTION_GROUPS, "trainer")
        if option and not fills_one_section and typed.get(group, option) != option:
            raise SlothError(
                f"{file} already holds the keys that {group}={option} set, and {group}={typed[group]} cannot "
                "take them back. Repeat the run's own command with that option, without --config-path."
            )


def _store_as_presets(config: dict[str, Any]) -> None:
    """Register a saved run's config sections as Hydra presets, so that `reg=none` can replace one."""
    store = ConfigStore.instance()
    common = read_yaml(conf_dir() / "config.yaml")
    for group in SECTION_GROUPS:
        section = config.pop(group)
        common_keys = common.get(group, {})
        preset = {key: value for key, value in section.items() if key not in common_keys}
        if group == "dataset":
            preset = _dataset_defaults(section["name"]) | preset
        store.store(name=SAVED_RUN, group=group, node=preset)
        config[group] = {key: value for key, value in section.items() if key in common_keys}

    defaults = [{f"override /{group}": SAVED_RUN} for group in SECTION_GROUPS]
    store.store(name=SAVED_RUN, group=SAVED_RUN, package="_global_", node={"defaults": defaults, **config})


def _dataset_defaults(name: str) -> dict[str, Any]:
    """Return the keys of a data set's preset, some of which a run does not store."""
    if name not in preset_files("dataset"):  # the user gave their file a name
        name = "file"
    return read_preset("dataset", name)


def _escaped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    if isinstance(value, str):
        return escape_interpolations(value)
    return value


def _with_logs_in_new_folder(config: dict[str, Any], original_folder: str) -> dict[str, Any]:
    """Point the loggers and callbacks that wrote into the original run's folder at the new run's."""
    moved = {}
    for key, value in flatten({name: config.get(name, {}) for name in ("loggers", "callbacks")}).items():
        if isinstance(value, str) and f"{value}/".startswith(f"{original_folder}/"):
            moved[key] = "${output_dir}" + value.removeprefix(original_folder)
    if moved:
        moved["output_dir"] = new_run_folder(config["dataset"]["name"])
    return with_values(config, moved)


def _with_paths_from_here(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make the run's relative input paths absolute, if it was started in another directory."""
    started_in = _original_working_directory(config, folder)
    if started_in is None or started_in == Path.cwd():
        return config

    def locate(path: Any) -> Any:
        if isinstance(path, list):
            return [locate(item) for item in path]
        if not isinstance(path, str):
            return path
        if path.startswith("static:"):
            return "static:" + locate(path.removeprefix("static:"))
        if (started_in / path).exists():
            return str(started_in / path)
        return path

    keys = PATH_KEYS - {"output_dir"}
    if config["dataset"]["name"] in ("hub", "beir"):  # whose splits are names, not files
        keys -= {"dataset.train", "dataset.dev", "dataset.test"}
    located = {key: locate(value) for key, value in flatten(config).items() if general_key(key) in keys}
    return with_values(config, located)


def _original_working_directory(config: Mapping[str, Any], folder: Path) -> Path | None:
    """Return the directory from which the run's relative `output_dir` leads to its folder, if any."""
    output_parts = Path(str(config.get("output_dir"))).parts
    folder = folder.resolve()
    if not output_parts or folder.parts[-len(output_parts) :] != output_parts:
        return None
    if len(output_parts) == len(folder.parts):  # output_dir is absolute
        return None
    return folder.parents[len(output_parts) - 1]
