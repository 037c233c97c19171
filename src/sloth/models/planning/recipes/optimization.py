"""The automatic choices about optimisation: the learning rates and the number of epochs."""

from math import ceil
from typing import Any

from sloth.data.splits.folds import folds_to_run
from sloth.errors import SlothError
from sloth.models.planning.cost import Cost
from sloth.models.planning.recipes.context import Context
from sloth.models.planning.start import has_few_classes

# The rates for backbones narrower than BERT-base were chosen on one of six layers.
BASE_WIDTH = 768
SHALLOW_LAYERS = 6

MANY_ROWS = 30_000
EPOCHS_FOR_MANY_ROWS = 2
MIN_BATCH_SIZE = 8
MAX_FROZEN_EPOCHS = 200
FROZEN_EVALUATIONS = 8


def choose_learning_rates(context: Context) -> None:
    """Choose the learning rates of the backbone and of the head."""
    asked = context.asked
    draft = context.draft
    optimizer_lr = getattr(asked.optimizer, "lr", None)
    if optimizer_lr:
        if "optim.lr" in asked.typed and asked.optim.lr != optimizer_lr:
            raise SlothError("optimizer.lr and optim.lr are the same rate. Set only one of them.")
        draft.set("optim.lr", optimizer_lr, "it is optimizer.lr")
    lr, reason = _backbone_lr(context)
    draft.choose("optim.lr", lr, reason)

    if context.is_few_shot:
        draft.choose("optim.head_lr", asked.recipes["few_shot"]["head_lr"], "for few rows")
    elif asked.backbone.freeze or asked.backbone.lora.rank or context.is_static:
        draft.choose("optim.head_lr", draft["optim.lr"], "all that learns is new")
    else:
        head_lr = float(draft["optim.lr"]) * asked.recipes["head_lr_factor"]
        head_lr = float(f"{head_lr:.6g}")  # without the rounding error of the product
        draft.choose("optim.head_lr", head_lr, "the head is new, so it learns faster than the backbone")


def _backbone_lr(context: Context) -> tuple[float, str]:
    asked = context.asked
    recipes = asked.recipes
    architecture = context.start.architecture
    width = architecture.hidden_size

    if asked.backbone.freeze:
        is_linear = not asked.head.has_layers and asked.objective == "labels"
        return recipes["frozen"]["linear_lr" if is_linear else "lr"], "only a head learns"
    if asked.backbone.lora.rank:
        return recipes["lora_lr"], "only LoRA's matrices learn"
    if context.is_static:
        return recipes["static"]["lr"], "for a static table"
    if context.is_few_shot:
        lr = _recipe_for_width(context)["few_shot_lr"]
        if context.uses_few_classes_recipe:
            lr *= recipes["gentler"]
        return lr, f"for few rows and hidden size {width}"

    is_deep_and_narrow = width < BASE_WIDTH and architecture.num_hidden_layers > SHALLOW_LAYERS
    if is_deep_and_narrow and context.chose_backbone:
        return _recipe_for_model(context)["lr"] * recipes["gentler"], "for a deep, narrow backbone"
    if architecture.model_type in recipes["lr_by_type"]:
        return recipes["lr_by_type"][architecture.model_type], f"for a {architecture.model_type} model"
    return _recipe_for_model(context)["lr"], f"for a backbone of hidden size {width}"


def choose_epochs(context: Context, cost: Cost) -> None:
    """Choose the number of epochs, unless the user has set it or the number of steps."""
    asked = context.asked
    if asked.trainer.max_epochs or asked.trainer.max_steps:
        return

    if context.is_static:
        epochs, reason = _static_epochs(context)
    elif context.uses_few_classes_recipe:
        epochs, reason = _few_classes_epochs(context, cost)
        _choose_small_batches(context, epochs)
    elif context.is_few_shot:
        epochs, reason = _few_shot_epochs(context)
    elif context.is_automatic and context.datasets[0].task.reads_records:
        epochs, reason = _records_epochs(context, cost)
    elif _has_more_rows_of_few_classes(context):
        epochs, reason = _choose_fewer_epochs_of_smaller_batches(context)
    else:
        epochs, reason = _usual_epochs(context)

    trains_only_a_head = asked.backbone.freeze and context.has_labels
    if trains_only_a_head and not context.is_search and not context.draft["head.prototypes"]:
        _choose_frozen_epochs(context, epochs)
    else:
        context.draft.choose("trainer.max_epochs", epochs, reason)


def _usual_epochs(context: Context) -> tuple[int, str]:
    epochs = _recipe_for_model(context)["epochs"]
    reason = f"for a backbone of hidden size {context.start.architecture.hidden_size}"

    dataset_name = context.asked.dataset.name
    dataset_limit = context.asked.recipes["most_epochs"].get(dataset_name, epochs)
    if dataset_limit < epochs:
        epochs = dataset_limit
        reason = f"enough for {dataset_name}"

    has_many_rows = context.is_users and len(context.datasets[0].train) >= MANY_ROWS
    if has_many_rows and epochs > EPOCHS_FOR_MANY_ROWS:
        epochs = EPOCHS_FOR_MANY_ROWS
        reason = f"enough for {MANY_ROWS:,} rows or more"
    return epochs, reason


def _records_epochs(context: Context, cost: Cost) -> tuple[int, str]:
    usual_epochs, reason = _usual_epochs(context)
    affordable_epochs = max(round(context.asked.recipes["records"]["work"] / cost.work(context.folds)), 1)
    if affordable_epochs >= usual_epochs:
        return usual_epochs, reason
    return affordable_epochs, "the trees on the records' similarities do most of the work"


def _static_epochs(context: Context) -> tuple[int, str]:
    recipe = context.asked.recipes["static"]
    steps_per_epoch = max(ceil(context.train_rows / context.asked.batch_size), 1)
    affordable_epochs = max(recipe["most_steps"] // steps_per_epoch, 2)
    return min(recipe["epochs"], affordable_epochs), "for a static table"


def _few_classes_epochs(context: Context, cost: Cost) -> tuple[int, str]:
    folds = context.folds
    if context.withheld:  # one fit gets the epochs that it would get with cross-validation
        folds = folds_to_run(None, context.train_rows)
    work = cost.work(folds)
    limits_kept = [limit for limit in context.asked.recipes["few_classes"]["work_limits"] if work <= limit]
    return 1 + len(limits_kept), "for few rows of this length"


def _choose_small_batches(context: Context, epochs: int) -> None:
    if "batch_size" in context.asked.typed:
        return
    recipe = context.asked.recipes["few_classes"]
    batch_size = epochs * len(context.datasets[0].train) // recipe["least_steps"]
    batch_size = min(max(batch_size, MIN_BATCH_SIZE), recipe["batch_size"])
    context.draft.set("batch_size", batch_size, "so that few rows give enough steps")


def _has_more_rows_of_few_classes(context: Context) -> bool:
    """Whether sloth chooses the recipe, and each of a moderate number of rows has one of a few classes."""
    if not context.uses_quick_recipes or len(context.datasets) != 1 or context.is_static:
        return False
    if context.asked.few_shot is False or not context.can_use_prototypes:  # then the rows may be few
        return False
    if context.label_kind.has_sets or "batch_size" in context.asked.typed:
        return False
    return has_few_classes(context.datasets[0]) and context.train_rows < MANY_ROWS


def _choose_fewer_epochs_of_smaller_batches(context: Context) -> tuple[int, str]:
    recipe = context.asked.recipes["more_rows"]
    context.draft.set("batch_size", recipe["batch_size"], "so that fewer epochs give as many steps")
    return recipe["epochs"], "for a few classes with many rows each"


def _few_shot_epochs(context: Context) -> tuple[int, str]:
    recipe = context.asked.recipes["few_shot"]
    rows = context.train_rows
    if context.asked.teachers:  # which turn the unlabelled rows into training rows
        rows += sum(len(dataset.unlabelled or ()) for dataset in context.datasets)
    steps_per_epoch = ceil(rows / context.asked.batch_size)
    epochs = max(recipe["epochs"], ceil(recipe["least_steps"] / steps_per_epoch))
    return epochs, f"for few rows, and at least {recipe['least_steps']} steps"


def _choose_frozen_epochs(context: Context, min_epochs: int) -> None:
    """Give a head on a frozen backbone many epochs, which are cheap, and few evaluations, which are not."""
    asked = context.asked
    draft = context.draft
    steps_per_epoch = sum(ceil(len(dataset.train) / asked.batch_size) for dataset in context.datasets)
    min_steps = asked.recipes["frozen"]["least_steps"]
    epochs = max(min_epochs, min(ceil(min_steps / steps_per_epoch), MAX_FROZEN_EPOCHS))

    is_chosen = draft.choose("trainer.max_epochs", epochs, f"a head alone needs about {min_steps:,} steps")
    if is_chosen and asked.trainer.check_val_every_n_epoch == 1 and not draft.is_outdated:
        interval = ceil(epochs / FROZEN_EVALUATIONS)
        draft.set("trainer.check_val_every_n_epoch", interval, "an evaluation costs more than an epoch")


def _recipe_for_width(context: Context) -> dict[str, Any]:
    recipes = context.asked.recipes["by_width"]
    width = context.start.architecture.hidden_size
    return next((recipe for recipe in recipes if width <= recipe["up_to"]), recipes[-1])


def _recipe_for_model(context: Context) -> dict[str, Any]:
    model = context.draft["model.name"]
    if context.is_search and context.start.trained_as == model:
        model = "sbert"  # a model that ranks already gets the gentler of the two recipes
    return _recipe_for_width(context)[model]
