"""From settings, data and a starting point to a `Plan`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sloth.config.settings import Settings, parse_settings
from sloth.console import log
from sloth.data.datasets.from_settings import read_datasets
from sloth.data.datasets.trained_on import TrainedOn
from sloth.data.examples import Dataset
from sloth.data.scores import METRIC_ALIASES, QUERY_METRICS
from sloth.errors import SlothError
from sloth.legacy.fields import fields_chosen_earlier
from sloth.legacy.plans import drop_unused_newer_keys, plan_version_of
from sloth.models.planning.cost import CPU_SPEED, GPU_SPEED, Cost, cpu_speed, fit_to_budget
from sloth.models.planning.draft import Choice, Draft
from sloth.models.planning.idle_keys import idle_keys
from sloth.models.planning.recipes import Recipes
from sloth.models.planning.start import Start, choose_start
from sloth.models.planning.updates import describe_earlier_models
from sloth.models.store.hub import AUTO
from sloth.models.store.lineage import inherited_rows
from sloth.models.store.pretrained import starting_spec


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with no key left open
    datasets: list[Dataset]  # split, and cut to size
    choices: list[Choice]
    cross_validates: bool  # in place of a dev set
    folds: int  # that it expects to run
    cost: Cost
    inherited: TrainedOn  # the rows that earlier models trained on, which are never scored
    version: int  # of the automatic choices. A resumed run keeps the one that it began with

    def seconds(self, has_gpu: bool = False) -> float:
        """A rough estimate for the whole run. Regularisers and teachers add to it."""
        settings, rows = self.settings, sum(len(each.train) for each in self.datasets)
        by_steps = (settings.trainer.max_steps or math.inf) * settings.batch_size / rows
        epochs = min(settings.trainer.max_epochs or math.inf, by_steps)
        cost = replace(self.cost, speed=GPU_SPEED) if has_gpu else self.cost
        estimate = cost.seconds(0 if settings.backbone.freeze else epochs, self.folds)
        return min(estimate, settings.budget_seconds or math.inf)


def plan(
    settings: Settings,
    datasets: list[Dataset],
    start: Start,
    *,
    inherited: TrainedOn | None = None,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
    speed: float = GPU_SPEED,
) -> Plan:
    """Make every automatic choice. It reads no file and changes no argument.

    `earlier` is the config of a run that is resumed. `speed`, in operations a second, matters to a budget.
    """
    draft = Draft(settings, earlier)
    recipes = Recipes(settings, datasets, start, draft)
    recipes.choose_model()
    recipes.choose_update()
    recipes.choose_baselines()
    recipes.choose_windows()
    _drop_idle_defaults(settings, draft)
    draft.keep_moved_defaults()
    recipes.choose_metric()
    recipes.choose_few_shot()
    recipes.choose_dev(inherited, can_cross_validate)
    recipes.choose_head()
    recipes.choose_oversampling()
    recipes.choose_rates()
    recipes.choose_train_windows()
    cost = recipes.cost(speed)
    recipes.choose_epochs(cost)
    fit_to_budget(settings, draft, cost, recipes.folds)
    chosen, inherited = parse_settings(draft.config), inherited or TrainedOn()
    return Plan(
        chosen,
        recipes.datasets,
        draft.choices,
        recipes.cross_validates,
        recipes.folds,
        cost,
        inherited,
        draft.version,
    )


def read_and_plan(
    settings: Settings,
    in_memory: dict[str, Any],
    *,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
    in_sweep: bool = False,
) -> Plan:
    """`in_memory` holds lists or DataFrames that stand in for files."""
    keys, has_labels = settings.dataset, settings.objective == "labels"
    if settings.backbone.name != AUTO or settings.init_from:  # so that a mistake does not wait for the data
        starting_spec(settings.backbone.name, settings.init_from)
    earlier_models = describe_earlier_models(settings, earlier)
    if earlier and keys.fields == "auto" and not earlier["dataset"].get("fields"):
        keys = keys.model_copy(update={"fields": None})
    elif earlier and keys.fields == "auto":
        fields = fields_chosen_earlier(earlier, Path(settings.output_dir).expanduser())
        keys = keys.model_copy(update={"fields": fields or "auto"})
    if not keys.kind and METRIC_ALIASES.get(settings.metric, settings.metric) in QUERY_METRICS:
        keys = keys.model_copy(update={"kind": "ranking"})
    datasets = read_datasets(keys, in_memory, has_labels, plan_version_of(earlier), earlier_models)
    speed = CPU_SPEED if settings.trainer.is_distributed else cpu_speed()  # all processes must plan alike
    speed = GPU_SPEED if settings.budget and _has_gpu(settings) else speed
    start = choose_start(settings, datasets, earlier, speed)
    made = plan(
        settings,
        datasets,
        start,
        inherited=inherited_rows(settings),
        earlier=earlier,
        can_cross_validate=can_cross_validate,
        speed=speed,
    )
    idle = "" if earlier else "\n".join(idle_keys(settings, made.settings, datasets, made.cross_validates))
    if idle and not in_sweep:  # whose other jobs may read the key
        raise SlothError(idle)
    if idle:
        log.info(idle)
    return made


def without_data(settings: Settings) -> Settings:
    """With the choices that the starting point alone decides."""
    return plan(settings, [], choose_start(settings, [], None, GPU_SPEED)).settings


def _has_gpu(settings: Settings) -> bool:
    import torch  # slow to import, and only a budget needs to know

    return settings.trainer.accelerator != "cpu" and torch.cuda.is_available()


def _drop_idle_defaults(settings: Settings, draft: Draft) -> None:
    """Reset the keys that have no effect, so that runs which come to the same model have the same config."""
    if not settings.head.has_layers:
        draft.config["head"] |= {"layernorm": False, "width": None}
    if set(settings.dataset.weights.values()) <= {1}:
        del draft.config["dataset"]["weigh_by"]
    drop_unused_newer_keys(draft.config)
