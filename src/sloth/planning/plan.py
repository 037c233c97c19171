"""From settings, data and a starting point to a `Plan`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sloth.console import log
from sloth.data.examples import Dataset
from sloth.data.scores import METRIC_ALIASES, QUERY_METRICS
from sloth.datasets.from_settings import cut_down, read_datasets
from sloth.datasets.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.nn.spec import ModelSpec
from sloth.planning.draft import Choice, Draft
from sloth.planning.idle_keys import idle_keys
from sloth.planning.recipes import Recipes
from sloth.settings import Settings, parse_settings
from sloth.store.hub import presets
from sloth.store.lineage import inherited_rows
from sloth.store.pretrained import starting_spec


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with no key left open
    datasets: list[Dataset]  # split, and cut to size
    choices: list[Choice]
    cross_validates: bool  # in place of a dev set
    inherited: TrainedOn  # the rows that earlier models trained on, which are never scored


def plan(
    settings: Settings,
    datasets: list[Dataset],
    start: ModelSpec,
    *,
    inherited: TrainedOn | None = None,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
) -> Plan:
    """Make every automatic choice. It reads no file and changes no argument.

    `earlier` is the config of a run that is resumed.
    """
    draft = Draft(settings, earlier)
    recipes = Recipes(settings, datasets, start, draft)
    recipes.choose_model()
    _drop_idle_defaults(settings, draft)
    draft.keep_moved_defaults()
    recipes.choose_metric()
    recipes.choose_few_shot()

    keys = parse_settings(draft.config).dataset
    needs_dev = keys.shots or keys.limit or keys.dev_fraction or settings.watches_dev
    holds_out = bool(needs_dev) or not (can_cross_validate and recipes.is_few_shot)
    is_current = not draft.is_outdated
    given, recipes.datasets = (
        recipes.datasets,
        [
            cut_down(each, keys, settings.seed, holds_out, inherited if is_current else None, is_current)
            for each in recipes.datasets
        ],
    )
    split = recipes.datasets
    has_folds = recipes.is_few_shot and not (
        any(each.dev for each in split) or settings.trainer.is_distributed
    )
    if has_folds:
        draft.explain("dev", "cross-validation", "so that none of the few rows is lost to training")
    elif split and (dev := split[0].dev) and given[0].dev is None:
        draft.explain("dev", f"{len(dev):,} rows held out", "no dev set was given")
    if recipes.is_few_shot:
        log.info(
            f"Few-shot, for {sum(len(each.train) for each in split):,} rows: the head starts at each class's "
            "mean, and a class's name counts as one more row of it. For the usual recipe, set few_shot=false."
        )

    recipes.choose_head()
    recipes.choose_oversampling()
    recipes.choose_rates()
    recipes.choose_epochs()
    return Plan(parse_settings(draft.config), split, draft.choices, has_folds, inherited or TrainedOn())


def read_and_plan(
    settings: Settings,
    in_memory: dict[str, Any],
    *,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
    in_sweep: bool = False,
) -> Plan:
    """`in_memory` holds lists or DataFrames that stand in for files."""
    start, keys, has_labels = (
        starting_spec(settings.backbone.name, settings.init_from),
        settings.dataset,
        settings.objective == "labels",
    )
    if settings.backbone.name not in (start.backbone, presets()["minilm"]):
        log.info(f"init_from brings {start.backbone}, so {settings.backbone.name} is not used.")
    if not keys.kind and METRIC_ALIASES.get(settings.metric, settings.metric) in QUERY_METRICS:
        keys = keys.model_copy(update={"kind": "ranking"})
    datasets = read_datasets(keys, in_memory, needs_labels=has_labels)
    inherited = inherited_rows(settings) if has_labels else None

    made = plan(
        settings, datasets, start, inherited=inherited, earlier=earlier, can_cross_validate=can_cross_validate
    )
    if not earlier and (
        idle := "\n".join(idle_keys(settings, made.settings, datasets, made.cross_validates))
    ):
        if not in_sweep:  # whose other jobs may read the key
            raise SlothError(idle)
        log.info(idle)
    return made


def without_data(settings: Settings) -> Settings:
    """With the choices that the starting point alone decides."""
    return plan(settings, [], starting_spec(settings.backbone.name, settings.init_from)).settings


def _drop_idle_defaults(settings: Settings, draft: Draft) -> None:
    """So that runs which come to the same model have the same config."""
    if not settings.head.has_layers:
        draft.config["head"] |= {"layernorm": False, "width": None}
    if set(settings.dataset.weights.values()) <= {1}:
        del draft.config["dataset"]["weigh_by"]
    if not settings.compile:
        del draft.config["compile"]
