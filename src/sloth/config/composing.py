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
from sloth.console import log
from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.nn.architecture import read_architecture
from sloth.runs.reading import flatten
from sloth.settings import Settings, parse_settings
from sloth.store import hub as pretrained
from sloth.store.hf_config import Whole, read_whole
from sloth.store.spec import find_model, read_spec

_HYDRA_IS_GLOBAL = threading.Lock()
NEUTRAL = (None, False, "auto", "proportional", "draws", "norm")  # values that ask for nothing
# What differs once the data turns out to be a ranking.
RANKING_KEYS = {
    "presets": ["model"],
    "model": ["name"],
    "backbone": ["whole"],
    "head": ["pooling"],
    "optim": ["lr", "head_lr"],
    "trainer": ["max_epochs"],
}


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
    for group in ("reg", "aux"):  # Hydra records no choice for a list, such as reg=[noise,l2]
        plain[group] = plain.get(group) or {}
        if presets[group] in (None, "none") and plain[group]:
            presets[group] = "+".join(plain[group])
    typed = {override.lstrip("+").partition("=")[0] for override in hydra.overrides.task}
    plain["recipes"]["chose_model"] = not typed.isdisjoint({"model", "model.name", "experiment"})
    values = flatten(plain)
    plain["recipes"]["typed"] = sorted(key for key in typed if values.get(key) not in NEUTRAL)
    mention_overruled_presets(plain, hydra.overrides.task)
    return {"presets": presets, **plain}


def make_settings(plain: Mapping[str, Any]) -> Settings:
    """Fill in what depends on the backbone, drop what has no effect, and check the rest."""
    config, ranker = (_filled(plain, ranks) for ranks in (False, True))
    config["data_recipe"]["for_ranking"] = {
        section: {key: ranker[section][key] for key in keys} for section, keys in RANKING_KEYS.items()
    }
    return parse_settings(config)


def _filled(plain: Mapping[str, Any], ranks: bool) -> dict[str, Any]:
    config = {key: dict(value) if isinstance(value, dict) else value for key, value in plain.items()}
    recipes = config.pop("recipes")
    # Stand-ins first, so that a bad value is reported before anything is downloaded.
    pooling, config["head"]["pooling"] = config["head"]["pooling"], config["head"]["pooling"] or "mean"
    checked = parse_settings(_with_recipe(config, lr=1.0, head_lr=1.0, epochs=1))

    vector_pooling: str | None  # of a starting point that makes sentence vectors
    if checked.init_from:
        manifest = read_spec(find_model(checked.init_from))
        if not ranks and checked.backbone.name not in (manifest.backbone, pretrained.presets()["minilm"]):
            log.info(f"init_from brings {manifest.backbone}, so {checked.backbone.name} is not used.")
        config["backbone"]["name"], architecture = manifest.backbone, manifest.architecture
        whole = Whole(manifest.model, manifest.head.pooling) if manifest.pipeline else Whole()
        vector_pooling = manifest.head.pooling if manifest.head.prototypes else None
    else:
        folder = pretrained.locate(checked.backbone.name)
        architecture, whole = read_architecture(folder), read_whole(folder)
        vector_pooling = whole.pooling if whole.model == "sbert" else None
    start, model = manifest.model if checked.init_from else whole.model, checked.model.name
    if ranks and not recipes.get("chose_model") and start != "cross":  # only a siamese model can search
        model = config["model"]["name"] = config["presets"]["model"] = "sbert"
    if checked.backbone.whole and whole.model == model and not whole.lost:
        config["head"]["pooling"] = pooling or whole.pooling
    else:  # there is nothing to keep
        config["backbone"]["whole"] = False
    # Comparisons and reports show the preset, so it must be the one that is really trained.
    preset_of = {name: preset for preset, name in pretrained.presets().items()}
    config["presets"]["backbone"] = preset_of.get(config["backbone"]["name"])
    row = next(
        (row for row in recipes["by_width"] if architecture.hidden_size <= row["up_to"]),
        recipes["by_width"][-1],
    )
    recipe = row["sbert" if ranks and start == model else model]  # the gentler, for what ranks already
    is_linear = not checked.head.has_layers and checked.objective == "labels"
    frozen_lr = recipes["frozen"]["linear_lr" if is_linear else "lr"]
    partial_lr = frozen_lr if checked.backbone.freeze else checked.backbone.lora.rank and recipes["lora_lr"]
    lr = (
        config["optim"]["lr"]
        or partial_lr
        or recipes["lr_by_type"].get(architecture.model_type, recipe["lr"])
    )
    head_lr = lr if partial_lr else float(f"{float(lr) * recipes['head_lr_factor']:.6g}")
    # So that runs which come to the same model have the same config.
    if not checked.head.has_layers:
        config["head"] |= {"layernorm": False, "width": None}
    if set(checked.dataset.weights.values()) <= {1}:
        del config["dataset"]["weigh_by"]
    if not checked.compile:
        del config["compile"]
    epochs = min(recipe["epochs"], recipes["most_epochs"].get(checked.dataset.name, recipe["epochs"]))
    few_shot = recipes["few_shot"]
    allows_prototypes = not checked.head.has_layers and checked.head.prototypes is not False
    few_shot_lr = lr if config["optim"]["lr"] or partial_lr else row["few_shot_lr"]
    has_an_end = config["trainer"]["max_epochs"] or config["trainer"]["max_steps"] not in (None, -1)
    config["data_recipe"] = {
        "is_default": bool(vector_pooling) and allows_prototypes and pooling in (None, vector_pooling),
        "lr": few_shot_lr,
        "head_lr": config["optim"]["head_lr"] or few_shot["head_lr"],
        "epochs": None if has_an_end else few_shot["epochs"],
        "least_steps": few_shot["least_steps"],
        "frozen_steps": recipes["frozen"]["least_steps"],
        "typed": recipes["typed"],
        "pooling": pooling or vector_pooling or config["head"]["pooling"],
    }
    return _with_recipe(config, lr=lr, head_lr=head_lr, epochs=epochs)


def _with_recipe(config: dict[str, Any], lr: float, head_lr: float, epochs: int) -> dict[str, Any]:
    optim, trainer = dict(config["optim"]), dict(config["trainer"])
    optim |= {key: value for key, value in (("lr", lr), ("head_lr", head_lr)) if optim[key] is None}
    if trainer["max_epochs"] is None and trainer["max_steps"] in (None, -1):
        trainer["max_epochs"] = epochs
    if config["output_dir"] is None and config["resume"]:
        raise SlothError("resume=true needs the run's folder: output_dir=FOLDER.")
    output_dir = config["output_dir"] or _new_folder(config["dataset"]["name"])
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
    with _HYDRA_IS_GLOBAL:
        instance = GlobalHydra.instance()
        theirs, instance.hydra = instance.hydra, None
        try:
            with initialize_config_dir(str(conf_dir()), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = theirs
