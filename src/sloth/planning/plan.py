"""From settings, data and a starting point to a `Plan`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sloth.console import log
from sloth.data.examples import Dataset
from sloth.data.scores import METRIC_ALIASES, QUERY_METRICS
from sloth.datasets.from_settings import read_datasets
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
    recipes.choose_dev(inherited, can_cross_validate)
    recipes.choose_head()
    recipes.choose_oversampling()
    recipes.choose_rates()
    recipes.choose_epochs()
    chosen = parse_settings(draft.config)
    return Plan(chosen, recipes.datasets, draft.choices, recipes.cross_validates, inherited or TrainedOn())


def read_and_plan(
    settings: Settings,
    in_memory: dict[str, Any],
    *,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
    in_sweep: bool = False,
) -> Plan:
    """`in_memory` holds lists or DataFrames that stand in for files."""
    start = starting_spec(settings.backbone.name, settings.init_from)
    keys, has_labels = settings.dataset, settings.objective == "labels"
    if settings.backbone.name not in (start.backbone, presets()["minilm"]):
        log.info(f"init_from brings {start.backbone}, so {settings.backbone.name} is not used.")
    if not keys.kind and METRIC_ALIASES.get(settings.metric, settings.metric) in QUERY_METRICS:
        keys = keys.model_copy(update={"kind": "ranking"})
    datasets = read_datasets(keys, in_memory, needs_labels=has_labels)
    inherited = inherited_rows(settings)

    made = plan(
        settings, datasets, start, inherited=inherited, earlier=earlier, can_cross_validate=can_cross_validate
    )
    idle = "" if earlier else "\n".join(idle_keys(settings, made.settings, datasets, made.cross_validates))
    if idle and not in_sweep:  # whose other jobs may read the key
        raise SlothError(idle)
    if idle:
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
