"""Composing Hydra's presets and overrides into validated settings.

Nothing here imports torch, so that a mistake in the config shows at once.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from sloth.config.keys import flatten
from sloth.config.mistakes import hydra_errors
from sloth.config.overrides import protect, typed_values
from sloth.config.presets import SECTION_GROUPS, preset_files, read_yaml
from sloth.config.saved_runs import SAVED_RUN
from sloth.config.settings import Settings, parse_settings
from sloth.config.settings.targets import preset_targets
from sloth.config.stored import new_run_folder
from sloth.console import log
from sloth.errors import SlothError
from sloth.files import conf_dir

# A stored config holds the plan's choices already. These count as typed, so that the plan adds no others.
TYPED_IN_SAVED_RUN = ("model", "backbone", "head", "batch_size", "label_smoothing")

_HYDRA_LOCK = threading.Lock()  # Hydra's state is global


def compose_settings(overrides: Sequence[str]) -> Settings:
    """Compose the defaults in conf/ with overrides, and validate the result.

    Args:
        overrides: Presets and keys as they are typed, such as `["model=sbert", "optim.lr=3e-5"]`.

    Raises:
        SlothError: If a preset or a key is unknown, or a value is invalid.
    """
    return make_settings(compose_plain(overrides))


def compose_plain(overrides: Sequence[str]) -> dict[str, Any]:
    """Compose the defaults in conf/ with overrides, and return plain data that is not yet validated.

    Args:
        overrides: Presets and keys as they are typed.

    Raises:
        SlothError: If a preset or a key is unknown.
    """
    with hydra_errors(), _isolated_hydra():
        config = compose("config", protect(overrides), return_hydra_config=True)
        return to_plain(config, config.hydra)


def to_plain(config: DictConfig, hydra: Any) -> dict[str, Any]:
    """Resolve a composed config to plain data, and record its presets and the keys that the user set.

    Args:
        config: What Hydra composed.
        hydra: Hydra's own config, which knows the overrides and the chosen presets.
    """
    without_hydra = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    plain: Any = OmegaConf.to_container(without_hydra, resolve=True, throw_on_missing=True)
    for group in ("reg", "aux"):
        plain[group] = plain.get(group) or {}
    plain["presets"] = _chosen_presets(plain, hydra.runtime.choices)
    if plain["dataset"].get("rename"):
        plain["dataset"]["rename"] = _renamed_classes(plain["dataset"]["rename"])

    typed = typed_values(hydra.overrides.task)
    if "experiment" in typed:
        _mention_overruled_presets(plain, typed)
    is_saved_run = SAVED_RUN in typed
    for group in ("model", "dataset"):
        is_stored = hydra.runtime.choices.get(group) == SAVED_RUN
        _drop_default_class(plain[group], group, is_chosen=is_stored or f"{group}._target_" in typed)
    plain["typed"] = list(typed)
    if is_saved_run:
        plain["typed"] += TYPED_IN_SAVED_RUN
    return plain


def make_settings(plain: Mapping[str, Any]) -> Settings:
    """Validate a plain config, and give it a new `output_dir` if it has none.

    Args:
        plain: The nested keys of a run.

    Raises:
        SlothError: If a key is unknown or its value is invalid.
    """
    if plain["output_dir"] is None and plain["resume"]:
        raise SlothError("resume=true needs the run's folder: output_dir=FOLDER.")
    output_dir = plain["output_dir"] or new_run_folder(plain["dataset"]["name"])
    return parse_settings({**plain, "output_dir": str(Path(str(output_dir)).expanduser())})


def parsed_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the value of each override as Hydra parses it, by its key or group.

    Args:
        overrides: Overrides in Hydra's grammar, none of which is a sweep.
    """
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed}


def _chosen_presets(plain: Mapping[str, Any], choices: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the preset of each of sloth's main groups, and of any other group that has one chosen."""
    presets = dict.fromkeys([*SECTION_GROUPS, "experiment"])
    presets |= plain.get("presets", {})  # those of a saved run
    for group, name in choices.items():
        is_about_launching = group == "search" or group.startswith("hydra/")
        if name and name != SAVED_RUN and not is_about_launching:
            presets[group] = name

    for group in ("reg", "aux"):
        # Hydra records no choice for a list, such as reg=[noise,l2].
        if plain[group] and choices.get(group) in (None, "none"):
            presets[group] = "+".join(plain[group])
    return presets


def _renamed_classes(rename: Mapping[Any, Any]) -> dict[str, str]:
    """Read `dataset.rename` as a dict from old to new class names.

    `protect` has spelt each override as a list of the old and the new name.
    """
    renamed = {}
    for old, new in rename.items():
        if isinstance(new, list):
            old, new = new
        renamed[str(old)] = str(new)
    return renamed


def _mention_overruled_presets(plain: Mapping[str, Any], typed: Mapping[str, str]) -> None:
    """Tell the user where an experiment overrides the keys of a preset that they chose."""
    values = flatten(plain)
    for group in SECTION_GROUPS:
        file = preset_files(group).get(typed.get(group, ""))
        if file is None:
            continue
        overruled = []
        for key, preset_value in sorted(flatten({group: read_yaml(file)}).items()):
            is_interpolated = "$" in str(preset_value)
            if key in values and key not in typed and values[key] != preset_value and not is_interpolated:
                overruled.append(f"{key}={values[key]}")
        if overruled:
            log.info(
                f"The experiment sets {' '.join(overruled)} over {group}={typed[group]}. "
                "Name those keys to change them."
            )


def _drop_default_class(section: dict[str, Any], group: str, is_chosen: bool) -> None:
    """Remove a `_target_` that came from a preset, so that the class follows the section's `name`.

    The user or the plan may still change that name.
    """
    targets = preset_targets(group)
    target = section.get("_target_")
    is_default_for_name = target == targets.get(section.get("name", ""))
    if is_default_for_name or (target in targets.values() and not is_chosen):
        section.pop("_target_", None)


@contextmanager
def _isolated_hydra() -> Iterator[None]:
    """Point Hydra at sloth's conf/ for the block, even inside a user's own Hydra app."""
    with _HYDRA_LOCK:
        users_hydra = GlobalHydra.instance().hydra
        GlobalHydra.instance().hydra = None
        try:
            with initialize_config_dir(str(conf_dir()), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = users_hydra
