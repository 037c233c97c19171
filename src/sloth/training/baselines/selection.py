"""Fitting the baselines of a run, and selecting a model that is no worse than any of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sloth.console import log
from sloth.data.examples import Dataset
from sloth.lightning.own_parts import add_metrics
from sloth.models.backbones.weights import load_parameters
from sloth.models.planning.plan import Plan
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import make_task
from sloth.reports.wording import PART_NAMES, describe_blend
from sloth.runtime.baselines import EARLIER
from sloth.runtime.calibration import ENCODER
from sloth.runtime.predictor import Reading
from sloth.training.baselines.blending import LEAST_GAIN, ScoredBlend
from sloth.training.baselines.frozen import untouched_encoder
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.baselines.learner import baselines_suit
from sloth.training.baselines.task_baselines import FROZEN, TaskBaselines

BUDGET_SHARE = 0.12  # for the frozen encoder's pass over train, which takes fewer rows if it must


@dataclass
class Selection:
    """The model that a run has chosen to save, with its outputs for the held-out rows.

    Attributes:
        saved: The whole model.
        readings: For each task, its outputs for the held-out rows. They come from parts that never saw
            those rows, although the saved parts may have learnt from them since.
        shares: For each blended task, the share of each part.
        is_earlier_model: Whether an update kept the model that it started from, with its calibration.
        has_learnt: False if that model took nothing from the run's rows, not even a new class.
    """

    saved: SavedModel
    readings: dict[str, Reading]
    shares: dict[str, dict[str, float]]
    is_earlier_model: bool = False
    has_learnt: bool = True


class Baselines:
    """Fits simple baselines for a run's tasks, and blends them with the encoder into the model to save.

    They are fitted before the encoder trains, so that a time budget knows their cost. Afterwards,
    `select_model` chooses the blend.

    Args:
        plan: The run's plan.
        datasets: The data sets as training sees them. Empty in a process that does not write the results.
        folds: The train rows that each fold holds out, where the run has no dev set.
        device: Where the frozen encoder runs.

    Attributes:
        tasks: The baselines of each task that has any.
    """

    def __init__(self, plan: Plan, datasets: list[Dataset], folds: Sequence[list[int]], device: str) -> None:
        self.plan = plan
        self.settings = plan.settings
        self.tasks: dict[str, TaskBaselines] = {}

        scored = [dataset for dataset in datasets if dataset.dev or folds]
        scored = [dataset for dataset in scored if baselines_suit(make_task(dataset.task))]
        if scored and self._are_wanted():
            self._fit(scored, folds, device)
            return
        unread = dict.fromkeys(name for dataset in datasets for name in dataset.task.table_fields)
        if unread and not self.settings.update:
            log.warning(
                f"With no baselines or no rows to score, the model does not read {', '.join(unread)}."
            )

    @property
    def allowed(self) -> Collection[str]:
        """The names of the baselines that the saved model may have."""
        if self.settings.baselines == "blend":
            return PART_NAMES.keys()
        return {"trees", "similarities", EARLIER}  # which dataset.fields, records and an update ask for

    def select_model(self, tuned: SavedModel, held_out: Mapping[str, HeldOutPredictions]) -> Selection:
        """Blend the fine-tuned encoder with the baselines, or the frozen encoder where that does better.

        Args:
            tuned: The fine-tuned encoder, with no blends. It is changed in place if it is selected.
            held_out: Its predictions for each task's held-out rows.

        Returns:
            The selected model, which is not calibrated or written yet.
        """
        tasks = {name: self.tasks[name] for name in self.tasks if baselines_suit(tuned.encoder.tasks[name])}
        blends = {
            name: tasks[name].best_blend(held_out[name], held_out[name], self.allowed) for name in tasks
        }
        saved = tuned
        encoder_name = ENCODER
        predictions = held_out

        if self.settings.baselines == "blend" and tasks.keys() == tuned.encoder.tasks.keys():
            frozen = {name: tasks[name].frozen_predictions for name in tasks}
            frozen_blends = {
                name: tasks[name].best_blend(frozen[name], held_out[name], self.allowed) for name in tasks
            }
            if _is_better(frozen_blends, blends, was_scored_early=bool(self.plan.withheld)):
                saved = self._frozen_model(tuned)
                encoder_name = FROZEN
                predictions = frozen
                blends = frozen_blends

        selection = Selection(saved, {name: predictions[name].reading for name in predictions}, {})
        for name, best in blends.items():
            shares = {encoder_name if part == ENCODER else part: best.shares[part] for part in best.shares}
            blend = best.blend.model_copy(update={"reason": describe_blend(shares)})
            selection.readings[name] = tasks[name].install(saved, blend, predictions[name])
            selection.shares[name] = shares
        return selection

    def report(self, selection: Selection, held_out: Mapping[str, HeldOutPredictions]) -> dict[str, Any]:
        """Describe the chosen blend for metrics.json, and log the input columns that it does not use.

        Args:
            selection: The model that is saved.
            held_out: The fine-tuned encoder's predictions.

        Returns:
            Each task's shares and encoder scores under `blend`, and each baseline's scores under `baselines`.
        """
        record: dict[str, Any] = {}
        for name, shares in selection.shares.items():
            baselines = self.tasks[name]
            baselines.log_unread_columns(selection.saved)
            encoder_scores = baselines.score(held_out[name].logits)
            record.setdefault("blend", {})[name] = {"shares": shares, ENCODER: encoder_scores}
            for baseline, scores in baselines.scores.items():
                record.setdefault("baselines", {}).setdefault(baseline, {})[name] = scores
        return record

    def _are_wanted(self) -> bool:
        settings = self.settings
        if settings.objective != "labels" or settings.trainer.fast_dev_run:
            return False
        if settings.update:
            return True
        if settings.baselines == "auto":
            return settings.dataset.is_users
        return settings.baselines != "none"

    def _fit(self, datasets: list[Dataset], folds: Sequence[list[int]], device: str) -> None:
        log.info("Fitting the baselines.")
        settings = self.settings
        seconds_to_read = self.plan.cost.reading
        row_share = 1.0
        if settings.budget_seconds:
            row_share = min(BUDGET_SHARE * settings.budget_seconds / max(seconds_to_read, 1e-3), 1.0)

        encoder = untouched_encoder(settings, [dataset.task for dataset in datasets]).to(device)
        frozen = SavedModel.of(encoder, Path(), settings.backbone.name)
        frozen.share_vectors()

        tasks = {dataset.task.name: make_task(dataset.task) for dataset in datasets}
        add_metrics(tasks, settings, False)
        for dataset in datasets:
            name = dataset.task.name
            self.tasks[name] = TaskBaselines(dataset, tasks[name], folds, frozen, row_share)

    def _frozen_model(self, tuned: SavedModel) -> SavedModel:
        encoder = untouched_encoder(self.settings, tuned.spec.tasks).to(tuned.device)
        for name, baselines in self.tasks.items():
            load_parameters(encoder.head(name), baselines.frozen_head, "The frozen head")
        saved = SavedModel.of(encoder, tuned.folder, tuned.spec.backbone)
        saved.trained_on = tuned.trained_on
        return saved


def _is_better(
    frozen: Mapping[str, ScoredBlend], tuned: Mapping[str, ScoredBlend], was_scored_early: bool
) -> bool:
    """Whether blends with the frozen encoder beat those with the fine-tuned one, by score and then loss.

    The loss is not compared if the fine-tuned encoder was scored before the end of its fit, and is blended.
    """
    frozen_shortfall = sum(blend.shortfall for blend in frozen.values())
    tuned_shortfall = sum(blend.shortfall for blend in tuned.values())
    if frozen_shortfall != tuned_shortfall:
        return frozen_shortfall < tuned_shortfall
    is_in_blends = any(ENCODER in blend.shares for blend in tuned.values())
    if was_scored_early and is_in_blends:  # the fine-tuned encoder has trained on since, so it wins a tie
        return False
    loss_ratios = [frozen[name].loss / max(tuned[name].loss, 1e-9) for name in tuned]
    return (1 + LEAST_GAIN) * sum(loss_ratios) < len(loss_ratios)
