"""Choosing the model, the backbone and the layers to tune that make the most of a time `budget`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sloth.config.settings import Settings
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import make_label_kind
from sloth.models.planning.cost import Cost
from sloth.models.planning.start import Start, has_few_classes, names_a_model
from sloth.models.store.hub import presets

# Whoever sets one of these has a model in mind that they suit.
RECIPE_KEYS = {"optim.lr", "optim.head_lr", "optimizer", "trainer.max_epochs", "trainer.max_steps"}


def _are_labelled_pairs(dataset: Dataset) -> bool:
    return dataset.task.is_pair and not make_label_kind(dataset.task).has_queries


def _are_similarities(dataset: Dataset) -> bool:
    return _are_labelled_pairs(dataset) and dataset.task.symmetric and not dataset.task.classes


@dataclass(frozen=True)
class BudgetRecipe:
    """A model that beats the default one on some kind of data, if there is time to train it.

    Attributes:
        preset: The backbone's preset.
        suits: Tells whether a data set is of that kind.
        rates: The learning rate for each number of top layers, starting with the best and slowest.
        least_epochs: With fewer than this, the next choice does better.
        most_epochs: More than this do not help.
        least_rows: The fewest training rows. A model that is no sentence encoder needs thousands.
        model: "cross" or "sbert". It matters only for pairs.
        width: The backbone's hidden size, which must be known before it is downloaded.
        layers: Its number of layers.
        is_multilingual: Whether it is for texts that are not English.
    """

    preset: str
    suits: Callable[[Dataset], bool]
    rates: Mapping[int, float]
    least_epochs: float
    most_epochs: int
    least_rows: int = 0
    model: str = "cross"
    width: int = 768
    layers: int = 12
    is_multilingual: bool = False


BASE_RATES = {8: 6e-5, 6: 8e-5, 4: 1.2e-4, 3: 1.5e-4}
# The first that suits the data and fits the budget is taken.
RECIPES = [
    # A cross-encoder learns to compare two texts in its lower layers, so few of them can stay frozen.
    BudgetRecipe("roberta-base", _are_labelled_pairs, {12: 5e-5, 10: 6e-5}, 1.5, 4, least_rows=3000),
    BudgetRecipe("mpnet", _are_similarities, {6: 7e-5, 4: 1e-4}, 1, 2, model="sbert"),
    BudgetRecipe("minilm", _are_similarities, {6: 6e-5}, 1, 3, model="sbert", width=384, layers=6),
    BudgetRecipe("roberta-base", has_few_classes, {12: 3e-5, 8: 5e-5, 6: 6e-5}, 2, 3, least_rows=4000),
    BudgetRecipe("e5-base", has_few_classes, BASE_RATES, 1, 2, least_rows=4000),
    BudgetRecipe("e5-base", has_few_classes, BASE_RATES, 2, 3),
    BudgetRecipe("multilingual-base", has_few_classes, BASE_RATES, 2, 3, is_multilingual=True),
]


@dataclass(frozen=True)
class BudgetChoice:
    """A recipe, with the number of layers that the budget allows."""

    recipe: BudgetRecipe
    top_layers: int

    def keys(self, settings: Settings, datasets: Sequence[Dataset]) -> dict[str, Any]:
        """Return the config keys that go with the backbone, except for those that the user has set."""
        recipe = self.recipe
        keys: dict[str, Any] = {
            "backbone.top_layers": self.top_layers,
            "optim.lr": recipe.rates[self.top_layers],
            "trainer.max_epochs": recipe.most_epochs,
        }
        if recipe.model == "sbert":
            keys["model.name"] = "sbert"
        elif all(dataset.task.symmetric for dataset in datasets):
            keys["pairs.swap"] = True
        return {key: value for key, value in keys.items() if key not in settings.typed}


def suitable_recipes(settings: Settings, datasets: Sequence[Dataset]) -> list[BudgetRecipe]:
    """List the recipes that suit a run's data. There are none without a budget, or if it has a model."""
    if not settings.budget or settings.objective != "labels" or settings.repeats:
        return []
    if names_a_model(settings) or settings.init_from or settings.dataset.shots:
        return []
    if not RECIPE_KEYS.isdisjoint(settings.typed):
        return []

    rows = sum(min(len(dataset.train), settings.dataset.limit or math.inf) for dataset in datasets)
    return [recipe for recipe in RECIPES if rows >= recipe.least_rows and all(map(recipe.suits, datasets))]


def first_that_fits(
    recipes: Sequence[BudgetRecipe],
    settings: Settings,
    datasets: Sequence[Dataset],
    default_start: Start,
    estimate: Callable[[Start], tuple[Cost, int]],
) -> BudgetChoice | None:
    """Find the first recipe that fits the budget, with as many layers as it allows.

    Args:
        recipes: The result of `suitable_recipes`.
        settings: The settings as the user gave them.
        datasets: The data sets as their files have them.
        default_start: What the run would start from without a budget.
        estimate: Plans the run from some start, and gives its cost and its number of folds.

    Returns:
        The choice, or None if the default model is the best that the time allows.
    """
    is_multilingual = default_start.spec.backbone == presets()["multilingual"]
    for recipe in recipes:
        if recipe.is_multilingual != is_multilingual:
            continue
        # The default backbone stands in for the recipe's, so that only the one that is chosen is downloaded.
        size = {"hidden_size": recipe.width, "num_hidden_layers": recipe.layers}
        spec = default_start.spec.replace(
            architecture=default_start.spec.architecture.model_copy(update=size)
        )
        keys = BudgetChoice(recipe, min(recipe.rates)).keys(settings, datasets)
        cost, folds = estimate(replace(default_start, spec=spec, keys=keys))

        for top_layers in recipe.rates:
            seconds = replace(cost, tuned_share=top_layers / recipe.layers).seconds(
                recipe.least_epochs, folds
            )
            if seconds <= (settings.budget_seconds or 0):
                return BudgetChoice(recipe, top_layers)
    return None


def choice_of_earlier_run(recipes: Sequence[BudgetRecipe], earlier: Mapping[str, Any]) -> BudgetChoice | None:
    """Find what a resumed run's budget chose when it began, whatever this machine's speed is now."""
    backbone = earlier["backbone"]
    for recipe in recipes:
        if presets()[recipe.preset] == backbone["name"] and backbone.get("top_layers") in recipe.rates:
            return BudgetChoice(recipe, backbone["top_layers"])
    return None
