"""Spending a time budget. The clock has the last word: a fit shortens its schedule if it runs late."""

from sloth.datasets.few_rows import FOLDS
from sloth.planning.cost import Cost
from sloth.planning.draft import Draft
from sloth.settings import Settings

MOST_EPOCHS = 2  # times the usual number. More would only overfit


def fit_to_budget(asked: Settings, draft: Draft, cost: Cost, folds: int) -> None:
    """Time that is left goes to every fold, which chooses a blend better, and then to more epochs."""
    if not (budget := asked.budget_seconds) or not cost.tokens:
        return
    if draft.earlier:  # whatever this machine's speed is now
        for key in {"dataset.folds", "trainer.max_epochs"} & draft.earlier.keys():
            draft[key] = draft.earlier[key]
        return
    if asked.trainer.max_epochs or asked.trainer.max_steps:
        return
    usual, reason = draft["trainer.max_epochs"], f"for a budget of {asked.budget}"
    if (
        folds
        and asked.dataset.folds is None
        and cost.seconds(usual, FOLDS) <= budget
        and asked.dataset.is_users
    ):
        draft.set("dataset.folds", folds := FOLDS, reason)
    fitting = (
        epochs for epochs in range(1, MOST_EPOCHS * usual + 1) if cost.seconds(epochs, folds) <= budget
    )
    # One more than fits, if that is no more than usual: the clock then ends it at the right step.
    epochs = max(fitting, default=0)
    draft.set("trainer.max_epochs", epochs + (epochs < usual), reason)
