"""Making a run's `Plan` from its settings, its data and the model that it starts from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sloth.config.legacy.fields import fields_chosen_earlier
from sloth.config.legacy.plans import PLAN_VERSION, drop_unused_newer_keys, plan_version_of
from sloth.config.settings import DatasetSettings, Settings, parse_settings
from sloth.console import silenced
from sloth.data.datasets.from_settings import read_datasets
from sloth.data.examples import Dataset
from sloth.data.scores import METRIC_ALIASES, QUERY_METRICS
from sloth.data.splits.trained_on import TrainedOn
from sloth.models.planning import budget
from sloth.models.planning.cost import Cost, fit_to_budget
from sloth.models.planning.draft import Choice, Draft
from sloth.models.planning.idle_keys import check_ask_for_nothing, check_have_defaults, unread_keys
from sloth.models.planning.recipes import data, model, one_fit, optimization
from sloth.models.planning.recipes.context import Context
from sloth.models.planning.recipes.work import estimate_cost
from sloth.models.planning.speed import GPU_SPEED, machine_speed
from sloth.models.planning.start import Start, choose_start
from sloth.models.planning.updates import describe_earlier_models
from sloth.models.store.hub import AUTO
from sloth.models.store.lineage import inherited_rows
from sloth.models.store.pretrained import starting_spec


@dataclass(frozen=True)
class Plan:
    """Everything that is decided about a run before it trains. Nothing changes it afterwards.

    Attributes:
        settings: The settings, with no key left open.
        datasets: The data sets, split and cut to size.
        choices: Each automatic choice, with its reason.
        cross_validates: Whether the run is scored by cross-validation, in place of a dev set.
        folds: How many folds it expects to train, beside its own fit.
        cost: An estimate of its work.
        inherited: The rows that earlier models trained on, which are never scored.
        version: The version of the automatic choices. A resumed run keeps the one that it began with.
        withheld: With `one_fit`, the train rows that the fit leaves out until it has scored them.
    """

    settings: Settings
    datasets: list[Dataset]
    choices: list[Choice]
    cross_validates: bool
    folds: int
    cost: Cost
    inherited: TrainedOn
    version: int = PLAN_VERSION
    withheld: tuple[int, ...] = ()

    def seconds(self, has_gpu: bool = False) -> float:
        """Estimate roughly how long the whole run takes. Regularisers and teachers add to that."""
        settings = self.settings
        epochs = settings.trainer.max_epochs or math.inf
        if settings.trainer.max_steps:
            epochs = min(epochs, settings.trainer.max_steps / max(self.cost.steps, 1))

        cost = replace(self.cost, speed=GPU_SPEED) if has_gpu else self.cost
        return min(cost.seconds(epochs, self.folds), settings.budget_seconds or math.inf)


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
    """Make every automatic choice for a run. It reads no file and changes no argument.

    Args:
        settings: The settings as the user gave them.
        datasets: The data sets as their files have them.
        start: The backbone or model that the run starts from.
        inherited: The rows that earlier models trained on.
        earlier: The stored config of a run that is resumed.
        can_cross_validate: Whether the caller is able to train folds.
        speed: The operations a second of a training step on this machine, which matters to a budget.
    """
    draft = Draft(settings, earlier)
    context = Context(settings, datasets, start, draft)

    # The order matters, since each choice may go by those before it.
    model.take_budget_choices(context)
    model.choose_model(context)
    model.choose_backbone_settings(context)
    model.choose_prompts(context)
    model.choose_update(context)
    model.choose_baselines(context)
    model.choose_windows(context)
    _drop_idle_defaults(settings, draft)
    if not settings.repeats:  # a stored config has its defaults written out, and any others are the user's
        draft.keep_moved_defaults()
    data.choose_metric(context)
    data.choose_few_shot(context)
    data.choose_dev_set(context, inherited, can_cross_validate)
    one_fit.choose_one_fit(context)
    model.choose_rows_in_use(context)
    model.choose_head(context)
    data.choose_oversampling(context)
    optimization.choose_learning_rates(context)
    model.choose_train_windows(context)
    model.choose_frozen_dropout(context)
    optimization.choose_epochs(context, estimate_cost(context, speed))
    cost = estimate_cost(context, speed)  # again, since the batch size and the evaluations go with the epochs
    fit_to_budget(settings, draft, cost, context.folds, may_add_epochs=not start.keys)

    return Plan(
        settings=parse_settings(draft.config),
        datasets=context.datasets,
        choices=draft.choices,
        cross_validates=context.cross_validates,
        folds=context.folds,
        cost=cost,
        inherited=inherited or TrainedOn(),
        version=draft.version,
        withheld=tuple(context.withheld),
    )


def read_and_plan(
    settings: Settings,
    in_memory: dict[str, Any],
    *,
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = True,
    in_sweep: bool = False,
) -> Plan:
    """Read a run's data, find its backbone, and plan it.

    Args:
        settings: The settings as the user gave them.
        in_memory: Lists or DataFrames that stand in for the files of some splits.
        earlier: The stored config of a run that is resumed.
        can_cross_validate: Whether the caller is able to train folds.
        in_sweep: Whether the run is one job of a sweep.

    Raises:
        SlothError: If the data or the backbone cannot be read, or a key that the user set has no effect.
            In a sweep, the latter is an `IdleKeysError`.
    """
    if settings.backbone.name != AUTO or settings.init_from:  # so that a mistake does not wait for the data
        starting_spec(settings.backbone.name, settings.init_from)
    earlier_models = describe_earlier_models(settings, earlier)
    keys = _dataset_settings(settings, earlier)
    has_labels = settings.objective == "labels"
    datasets = read_datasets(keys, in_memory, has_labels, plan_version_of(earlier), earlier_models)

    speed = machine_speed(settings)
    make_plan = partial(
        plan,
        datasets=datasets,
        inherited=inherited_rows(settings),
        earlier=earlier,
        can_cross_validate=can_cross_validate,
        speed=speed,
    )
    choice = _choose_for_budget(settings, datasets, earlier, speed, make_plan)
    if choice:
        start = choose_start(settings, datasets, earlier, speed, choice.recipe.preset)
        start = replace(start, keys=choice.keys(settings, datasets))
    else:
        start = choose_start(settings, datasets, earlier, speed)
    run_plan = make_plan(settings, start=start)

    if not earlier:
        unread = unread_keys(settings, run_plan.settings, datasets, run_plan.cross_validates)
        if in_sweep:
            check_have_defaults(settings, unread)  # they are no mistake, since other jobs may read them
        else:
            check_ask_for_nothing(settings, unread)
    return run_plan


def without_data(settings: Settings) -> Settings:
    """Fill in the automatic settings that the backbone alone decides, for a module built with no data."""
    return plan(settings, [], choose_start(settings, [], None, GPU_SPEED)).settings


def _dataset_settings(settings: Settings, earlier: Mapping[str, Any] | None) -> DatasetSettings:
    """Complete the `dataset` settings: a resumed run's input columns, and the kind that a metric implies."""
    keys = settings.dataset
    if earlier and keys.fields == "auto":
        fields: str | list[str] | None = None
        if earlier["dataset"].get("fields"):
            folder = Path(settings.output_dir).expanduser()
            if settings.repeats:
                folder = Path(settings.repeats).parent
            fields = fields_chosen_earlier(earlier, folder) or "auto"
        keys = keys.model_copy(update={"fields": fields})

    metric = METRIC_ALIASES.get(settings.metric, settings.metric)
    if not keys.kind and metric in QUERY_METRICS:
        keys = keys.model_copy(update={"kind": "ranking"})
    return keys


def _choose_for_budget(
    settings: Settings,
    datasets: list[Dataset],
    earlier: Mapping[str, Any] | None,
    speed: float,
    make_plan: Callable[..., Plan],
) -> budget.BudgetChoice | None:
    """Choose the model that a budget allows, by planning each candidate as if there were no budget."""
    recipes = budget.suitable_recipes(settings, datasets)
    if not recipes:
        return None
    if earlier:
        return budget.choice_of_earlier_run(recipes, earlier)

    unlimited = settings.model_copy(update={"budget": None})

    def estimate(start: Start) -> tuple[Cost, int]:
        candidate = make_plan(unlimited, start=start)
        return candidate.cost, candidate.folds

    with silenced(warnings_too=True):  # the run's own plan gives the same messages
        default_start = choose_start(unlimited, datasets, None, speed)
        return budget.first_that_fits(recipes, settings, datasets, default_start, estimate)


def _drop_idle_defaults(settings: Settings, draft: Draft) -> None:
    """Reset the keys that have no effect, so that runs which come to the same model have the same config."""
    if not settings.head.has_layers:
        draft.config["head"] |= {"layernorm": False, "width": None}
    if set(settings.dataset.weights.values()) <= {1}:
        del draft.config["dataset"]["weigh_by"]
    drop_unused_newer_keys(draft.config)
