"""From Hydra's overrides to checked settings. Nothing here imports torch, so mistakes show at once."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from sloth.config.mistakes import hydra_errors
from sloth.config.overrides import GROUPS, mention_overruled_presets, protect
from sloth.config.settings import Settings, parse_settings
from sloth.config.settings.targets import preset_targets
from sloth.errors import SlothError
from sloth.files import conf_dir

_HYDRA_IS_GLOBAL = threading.Lock()


def compose_settings(overrides: Sequence[str]) -> Settings:
    return make_settings(compose_plain(overrides))


def compose_plain(overrides: Sequence[str]) -> dict[str, Any]:
    with hydra_errors(), _own_hydra():
        config = compose("config", protect(overrides), return_hydra_config=True)
        return to_plain(config, config.hydra)


def to_plain(config: DictConfig, hydra: Any) -> dict[str, Any]:
    """The composed config as plain data, with the presets that it came from."""
    ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    plain: Any = OmegaConf.to_container(ours, resolve=True, throw_on_missing=True)
    presets = {group: hydra.runtime.choices.get(group) for group in GROUPS}
    for group, option in hydra.runtime.choices.items():  # such as a group of the user's own
        if option and not group.startswith(("hydra/", "search")):
            presets.setdefault(group, option)
    for group in ("reg", "aux"):  # Hydra records no choice for a list, such as reg=[noise,l2]
        plain[group] = plain.get(group) or {}
        if presets[group] in (None, "none") and plain[group]:
            presets[group] = "+".join(plain[group])
    if renamed := plain["dataset"].get("rename"):  # as pairs, since a class's name may be no key to Hydra
        plain["dataset"]["rename"] = {
            str(old): str(new)
            for old, new in (each if isinstance(each, list) else (key, each) for key, each in renamed.items())
        }
    mention_overruled_presets(plain, hydra.overrides.task)
    typed = [override.lstrip("+").partition("=")[0] for override in hydra.overrides.task]
    for group in ("model", "dataset"):
        _drop_default_class(plain[group], group, is_typed=f"{group}._target_" in typed)
    return {"presets": presets, **plain, "typed": typed}


def _drop_default_class(section: dict[str, Any], group: str, is_typed: bool) -> None:
    """Let a preset's own `_target_` follow the section's name, which the user or the plan may change."""
    targets = preset_targets(group)
    target = section.get("_target_")
    if target == targets.get(section.get("name", "")) or (target in targets.values() and not is_typed):
        section.pop("_target_", None)


def make_settings(plain: Mapping[str, Any]) -> Settings:
    if plain["output_dir"] is None and plain["resume"]:
        raise SlothError("resume=true needs the run's folder: output_dir=FOLDER.")
    output_dir = Path(str(plain["output_dir"] or _new_folder(plain["dataset"]["name"]))).expanduser()
    return parse_settings({**plain, "output_dir": str(output_dir)})


def _new_folder(name: str) -> str:
    stem = f"runs/{datetime.now():%Y%m%d-%H%M%S}-{name}"
    return stem if not Path(stem).exists() else f"{stem}-{os.urandom(2).hex()}"


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Works inside a user's own Hydra app too."""
    with _HYDRA_IS_GLOBAL:
        instance = GlobalHydra.instance()
        theirs, instance.hydra = instance.hydra, None
        try:
            with initialize_config_dir(str(conf_dir()), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = theirs
