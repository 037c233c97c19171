"""The automatic choice between one fit that withholds a fold, and training again for each fold."""

from sloth.console import log
from sloth.data.datasets.cutting import split_options
from sloth.data.splits.folds import ENOUGH_ROWS, FOLDS, make_folds
from sloth.models.planning.recipes.context import Context

# With fewer folds, the scored weights would have seen too little of what the saved ones have.
LEAST_FOLDS = 3


def choose_one_fit(context: Context) -> None:
    """Choose the rows that the run's fit withholds until it has scored them, if one fit is enough."""
    draft = context.draft
    is_asked = draft["one_fit"]
    if is_asked is None and not _suits_one_fit(context):
        draft.config.pop("one_fit", None)
        return
    if is_asked is False:
        return

    obstacle = _obstacle(context)
    if obstacle is None:
        fold = _first_fold(context)
        if _is_usable(len(fold), context.train_rows):
            context.withheld = fold
            draft.choose("one_fit", True, "one fold is enough to score, and the last steps can train on it")
            draft.explain("dev set", f"{len(fold):,} rows held out", "until the last steps of the fit")
            return
        obstacle = "the rows do not divide into even folds"

    if is_asked:
        log.info(f"This run does without one_fit, because {obstacle}.")
    draft.config.pop("one_fit", None)


def _suits_one_fit(context: Context) -> bool:
    if not (context.uses_quick_recipes and context.uses_few_classes_recipe):
        return False
    return context.train_rows >= LEAST_FOLDS * ENOUGH_ROWS


def _obstacle(context: Context) -> str | None:
    """Return why the run cannot withhold a fold, or None if it can."""
    asked = context.asked
    if not context.cross_validates:
        return "it is not cross-validated"
    if asked.dataset.folds is not None:
        return "dataset.folds is set"
    if asked.init_from:
        return "the model in init_from may have trained on its rows"
    if asked.reg or asked.aux or asked.module or asked.datamodule:
        return "reg, aux, module and datamodule may read the rows that it would withhold"
    if context.datasets[0].train.times:
        return "its folds are periods of time"
    return None


def _first_fold(context: Context) -> list[int]:
    """Choose a fifth of the rows, or up to a third where that is needed to score enough of them."""
    count = min(max(context.train_rows // ENOUGH_ROWS, LEAST_FOLDS), FOLDS)
    options = split_options(context.asked.dataset, context.draft.version)
    folds = make_folds(context.datasets[0], count, options)
    if len(folds) < count:
        return []
    return folds[0]


def _is_usable(fold_rows: int, train_rows: int) -> bool:
    """Whether a fold is near the usual size. Large groups of linked rows can make it far off."""
    return train_rows / (FOLDS + 1) <= fold_rows <= train_rows / (LEAST_FOLDS - 0.5)
