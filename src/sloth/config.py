"""From Hydra's overrides to checked settings. Nothing here imports torch, so mistakes show at once."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sloth.analysis.runs import flatten
from sloth.backbones import locate, read_architecture
from sloth.errors import SlothError, suggest
from sloth.files import conf_dir
from sloth.manifest import find_model, read_manifest
from sloth.settings import Settings, parse_settings

GROUPS = ("model", "backbone", "dataset", "head", "reg", "aux", "experiment")
# Their values are users' own text, in which Hydra's grammar must not see anything.
TEXT_KEYS = {
    *("output_dir", "init_from", "backbone.name", "aux.distill.teacher", "hydra.sweep.dir", "hydra.run.dir"),
    *(f"dataset.{key}" for key in ("train", "dev", "test", "path", "text", "label", "sheet")),
    *(f"wandb.{key}" for key in ("project", "entity", "group", "name", "tags")),
}
CHARACTER_KEYS = {"dataset.separator", "dataset.decimal"}  # in which even a comma is text
# They take new keys without Hydra's `+`, and known ones with it.
OPEN_SECTIONS = ("optim.task_lr.", "dataset.weights.")


def protect(override: str, *, is_sweep: bool = False) -> str:
    """Rewrite an override as the user meant it."""
    key, equals, value = override.partition("=")
    if not equals or key.startswith(("-", "~")):
        return override
    name = key.lstrip("+")
    if name == "hydra.run.dir" or (name == "output_dir" and is_sweep):
        key = name = "hydra.sweep.dir" if is_sweep else "output_dir"
    if name.startswith(OPEN_SECTIONS) or key.startswith("+trainer."):  # a habit from other Lightning apps
        key = f"++{name}"
    if name in TEXT_KEYS | CHARACTER_KEYS and value != "null" and not _is_hydra_syntax(value):
        if name in TEXT_KEYS and value.startswith("[") and value.endswith("]"):
            items = [item.strip() for item in value[1:-1].split(",") if item.strip()]
            value = f"[{','.join(item if _is_hydra_syntax(item) else quote(item) for item in items)}]"
        elif name in TEXT_KEYS and is_sweep and not name.startswith("hydra."):
            value = ",".join(item if item == "null" else quote(item) for item in value.split(","))
        else:
            value = quote(value)
    return f"{key}={value}"


def quote(text: str) -> str:
    # Backslashes are special only before a quote, and at the end.
    escaped = re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + ("\\'" if found[2] else ""), text)
    return f"'{escaped}'"


def _is_hydra_syntax(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def compose_settings(overrides: Sequence[str]) -> Settings:
    overrides = [protect(override) for override in overrides]
    with hydra_errors(), _own_hydra():
        config = compose("config", overrides, return_hydra_config=True)
        return make_settings(to_plain(config, config.hydra))


def to_plain(config: DictConfig, hydra: Any) -> dict[str, Any]:
    """The composed config as plain data, with the presets that it came from."""
    ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    plain: Any = OmegaConf.to_container(ours, resolve=True, throw_on_missing=True)
    presets = {group: hydra.runtime.choices.get(group) for group in GROUPS}
    for group in ("reg", "aux"):  # Hydra records no choice for a list, such as reg=[noise,l2]
        plain[group] = plain.get(group) or {}
        if presets[group] in (None, "none") and plain[group]:
            presets[group] = "+".join(plain[group])
    return {"presets": presets, **plain}


def make_settings(plain: Mapping[str, Any]) -> Settings:
    """Fill in what depends on the backbone, drop what has no effect, and check the rest."""
    config = {key: dict(value) if isinstance(value, dict) else value for key, value in plain.items()}
    recipes = config.pop("recipes")
    # Stand-ins first, so that a bad value is reported before anything is downloaded.
    checked = parse_settings(_with_recipe(config, lr=1.0, head_lr=1.0, epochs=1))

    if checked.init_from:
        manifest = read_manifest(find_model(checked.init_from))
        config["backbone"]["name"], architecture = manifest.backbone, manifest.architecture
    else:
        architecture = read_architecture(locate(checked.backbone.name))
    row = next(
        (row for row in recipes["by_width"] if architecture.hidden_size <= row["up_to"]),
        recipes["by_width"][-1],
    )
    recipe = row[checked.model.name]
    lr = config["optim"]["lr"] or (recipes["frozen_lr"] if checked.backbone.freeze else recipe["lr"])
    head_lr = lr if checked.backbone.freeze else float(f"{float(lr) * recipes['head_lr_factor']:.6g}")
    if checked.head.layers == 0:  # so that runs which come to the same model have the same config
        config["head"] |= {"layernorm": False, "width": None}
    return parse_settings(_with_recipe(config, lr=lr, head_lr=head_lr, epochs=recipe["epochs"]))


def _with_recipe(config: dict[str, Any], lr: float, head_lr: float, epochs: int) -> dict[str, Any]:
    optim, trainer = dict(config["optim"]), dict(config["trainer"])
    optim |= {key: value for key, value in (("lr", lr), ("head_lr", head_lr)) if optim[key] is None}
    if trainer["max_epochs"] is None and trainer["max_steps"] in (None, -1):
        trainer["max_epochs"] = epochs
    if config["output_dir"] is None and config["resume"]:
        raise SlothError("resume=true needs the run's folder: output_dir=FOLDER.")
    output_dir = config["output_dir"] or _new_folder(f"{config['dataset']['name']}-{config['model']['name']}")
    return config | {
        "optim": optim,
        "trainer": trainer,
        "output_dir": str(Path(str(output_dir)).expanduser()),
    }


def _new_folder(name: str) -> str:
    stem = f"runs/{datetime.now():%Y%m%d-%H%M%S}-{name}"
    return stem if not Path(stem).exists() else f"{stem}-{os.urandom(2).hex()}"


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Works inside a user's own Hydra app too."""
    instance = GlobalHydra.instance()
    theirs, instance.hydra = instance.hydra, None
    try:
        with initialize_config_dir(str(conf_dir()), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Put Hydra's and OmegaConf's complaints in our words."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(option, error.options) if error.options else ""
        raise SlothError(f"There is no {group or 'config'} named {option}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([\w.]+)'", str(error)):
            raise SlothError(_unknown_key(unknown[1])) from None
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise SlothError(f"Bad override: {str(error).strip().split('See https')[0].strip()}{cause}") from None


def _unknown_key(key: str) -> str:
    owners: dict[str, str | None] = dict.fromkeys(GROUPS)
    for file in [conf_dir() / "config.yaml", *sorted(conf_dir().glob("*/*.yaml"))]:
        group = file.parent.name if file.parent.name in GROUPS[:-1] else None
        content: Any = OmegaConf.to_container(OmegaConf.load(file))
        for name in flatten({group: content} if group else content):
            owners.setdefault(name, group and f"{group}={file.stem}")
    if owners.get(key):
        return f"The key {key} belongs to a preset that this run does not use. Add {owners[key]}."
    close = suggest(key, owners)
    return f"There is no key {key}. {close if close.startswith('Did') else 'See them all with --help.'}"
