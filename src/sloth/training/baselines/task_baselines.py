"""The baselines of one task: fitted on the run's split, scored on its held-out rows, and blended."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.examples import Dataset, Examples
from sloth.data.scores import Scores, normalized_score
from sloth.data.splits.folds import rows_to_train_on
from sloth.data.splits.subsets import sample_rows
from sloth.models.backbones.weights import Weights
from sloth.models.heads import PrototypeHead
from sloth.models.sharing import shared_result
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import Task
from sloth.models.tasks.calibration import fit_calibration
from sloth.models.tasks.weighting import label_weights
from sloth.reports.wording import PART_NAMES
from sloth.runtime.baselines import BASELINES, EARLIER, Arrays, Baseline
from sloth.runtime.calibration import ENCODER, Blend
from sloth.runtime.predictor import Reading
from sloth.runtime.rows import cells_of
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines import LEARNERS
from sloth.training.baselines.blending import Blender, ScoredBlend
from sloth.training.baselines.frozen import fit_head
from sloth.training.baselines.held_out import HeldOutPredictions, held_out_scores
from sloth.training.cached_reading import with_cached_layers

FROZEN = "frozen"
MOST_FROZEN_ROWS = 20_000
BASELINE_SPEEDUP = 8  # n-grams and trees cost an eighth of the frozen encoder per row


class TaskBaselines:
    """Fits every baseline that suits a task, and keeps its outputs for the held-out rows.

    Args:
        dataset: The task's rows.
        task: The task, with any metrics that the user added.
        folds: The train rows that each fold holds out. Empty if the dev set is used.
        frozen: The untouched encoder. Its head for this task is fitted in place.
        row_share: The share of the train rows that the time budget lets the frozen encoder read.

    Attributes:
        splits: Each fold's train rows and held-out rows, or else the one pair of train and dev.
        held_out: The held-out rows of all splits, in their order.
        outputs: Each baseline's outputs for those rows, from a fit that did not see them.
        scores: The scores of those outputs, and of the frozen encoder's.
        frozen_predictions: The frozen encoder's outputs for the held-out rows.
        frozen_head: The weights of its head, fitted on all train rows.
    """

    def __init__(
        self, dataset: Dataset, task: Task, folds: Sequence[list[int]], frozen: SavedModel, row_share: float
    ) -> None:
        self.task = task
        self.train = dataset.train
        self.row_share = row_share
        self.held_out = dataset.dev or self.train.take([row for fold in folds for row in fold])
        self.splits = [(rows_to_train_on(dataset, fold), self.train.take(fold)) for fold in folds]
        if not folds:
            self.splits = [(self.train, self.held_out)]

        self._fitted_on_all: dict[str, Baseline] = {}
        self._earlier_spec: TaskSpec | None = None
        self.outputs: dict[str, Tensor] = {}
        for name in (name for name, learner in LEARNERS.items() if learner.suits(task)):
            fitted = [self._fit(name, train) for train, _ in self.splits]
            by_split = zip(fitted, self.splits, strict=True)
            outputs = [torch.from_numpy(baseline.outputs(rows.texts)) for baseline, (_, rows) in by_split]
            self.outputs[name] = torch.cat(outputs)
            if not folds:
                self._fitted_on_all[name] = fitted[0]

        # The frozen encoder may be the one that is saved, so it reads a dev set without the cache.
        train_reader = with_cached_layers(frozen)
        held_out_reader = train_reader if folds else frozen
        predictions = []
        for train, held_out in self.splits:
            self.frozen_head = self._fit_frozen_head(train_reader, train)
            predictions.append(HeldOutPredictions.of(held_out_reader, task.spec.name, held_out))
        if folds:
            self.frozen_head = self._fit_frozen_head(train_reader, self.train)
        self.frozen_predictions = HeldOutPredictions.concatenate(predictions)

        all_outputs = self.outputs | {FROZEN: self.frozen_predictions.logits}
        self.scores = {name: self.score(all_outputs[name]) for name in PART_NAMES if name in all_outputs}

    def add_earlier(self, baseline: Baseline, earlier_spec: TaskSpec) -> None:
        """Make the baselines of the model that is being updated a candidate for the blend.

        Args:
            baseline: Those baselines, combined and answering in this task's terms.
            earlier_spec: Their task, which says what columns they read.
        """
        self._fitted_on_all[EARLIER] = baseline
        self._earlier_spec = earlier_spec
        self.outputs[EARLIER] = torch.from_numpy(baseline.outputs(self.held_out.texts))
        self.scores[EARLIER] = self.score(self.outputs[EARLIER])

    def score(self, outputs: Tensor) -> Scores:
        """Score [rows, task.size] outputs for the held-out rows."""
        return held_out_scores(self.task, outputs, self.held_out.labels or [])

    def fitted_on_all(self, name: str) -> Baseline:
        """Return the named baseline, fitted on every row that the saved encoder has learnt from."""
        if name not in self._fitted_on_all:
            self._fitted_on_all[name] = self._fit(name, self.train)
        return self._fitted_on_all[name]

    def best_blend(
        self, encoder: HeldOutPredictions, tuned: HeldOutPredictions, allowed: Collection[str]
    ) -> ScoredBlend:
        """Blend an encoder with the baselines, to do no worse than any of them or the fine-tuned encoder.

        Args:
            encoder: The predictions of the encoder to blend: the fine-tuned one or the frozen one.
            tuned: Those of the fine-tuned encoder.
            allowed: The names of the baselines that may be blended, and must be matched.

        Returns:
            The best blend on the held-out rows.
        """
        outputs = {ENCODER: encoder.logits}
        outputs |= {name: logits for name, logits in self.outputs.items() if name in allowed}
        rivals = {name: scores for name, scores in self.scores.items() if name in allowed}
        rivals[ENCODER] = self.score(tuned.logits)
        scores_to_reach = {name: normalized_score(scores) for name, scores in rivals.items()}
        return Blender(self.task, self.held_out, outputs).best(scores_to_reach)

    def install(self, saved: SavedModel, blend: Blend, encoder: HeldOutPredictions) -> Reading:
        """Store a blend's weights, and the fitted baselines that it mixes in, in the model to be saved.

        Args:
            saved: The model, which is changed in place. It keeps only the columns that the blend reads.
            blend: The weights.
            encoder: The held-out predictions of the model's encoder.

        Returns:
            The whole model's reading of the held-out rows.
        """
        spec = self.task.spec
        outputs = encoder.logits
        if blend.baselines:
            has_cells = [self.task.spec.has_cells(row) for row in self.held_out.texts]
            outputs = torch.from_numpy(blend.mix({ENCODER: outputs} | self.outputs, has_cells))
            saved.baselines[spec.name] = {name: self.fitted_on_all(name) for name in blend.baselines}
        saved.spec.blends[spec.name] = self.with_scores(blend, saved, outputs, encoder.truncated_logits)

        table_fields: tuple[str, ...] = ()
        if "trees" in blend.weights:
            table_fields = spec.table_fields
        elif EARLIER in blend.weights and self._earlier_spec:
            table_fields = self._earlier_spec.table_fields
        saved_task = saved.encoder.tasks[spec.name]
        saved_task.spec = replace(saved_task.spec, table_fields=table_fields, typed_fields=spec.typed_fields)
        saved.spec.tasks = [task.spec for task in saved.encoder.tasks.values()]
        return encoder.reading._replace(outputs=outputs.numpy())

    def with_scores(self, blend: Blend, saved: SavedModel, outputs: Tensor, export_logits: Tensor) -> Blend:
        """Return a blend with its held-out score, and the score and calibration of its encoder alone.

        Args:
            blend: The weights.
            saved: The model that the blend belongs to.
            outputs: The whole model's outputs for the held-out rows.
            export_logits: Its encoder's outputs for them, with long texts cut.

        Returns:
            A copy of the blend with the scores and the export's calibration.
        """
        are_cosines = isinstance(saved.encoder.head(self.task.spec.name), PrototypeHead)
        recorded = {
            "score": self.score(outputs)[self.task.metric],
            "export_calibration": fit_calibration(
                self.task, export_logits, self.held_out.labels or [], are_cosines
            ),
            "export_score": self.score(export_logits)[self.task.metric],
        }
        return blend.model_copy(update=recorded)

    def log_unread_columns(self, saved: SavedModel) -> None:
        """Name the columns that were tried, and that the saved model does not read."""
        spec = self.task.spec
        read = saved.encoder.tasks[spec.name].spec.table_fields
        unread = [name for name in spec.table_fields if name not in read]
        if unread:
            log.info(f"{spec.name}: the saved model does without {', '.join(unread)}.")

    def _fit(self, name: str, rows: Examples) -> Baseline:
        rows = self._sample(rows, BASELINE_SPEEDUP * self.row_share * len(rows))
        weights = label_weights(self.task, rows)

        def fit() -> Arrays:
            return LEARNERS[name].fit(self.task, rows.texts, rows.labels or [], weights).arrays

        arrays = shared_result(fit, _inputs_of_fit(name, self.task, rows, weights))  # once in a sweep
        return BASELINES[name](self.task.spec, arrays)

    def _fit_frozen_head(self, frozen: SavedModel, rows: Examples) -> Weights:
        rows = self._sample(rows, min(self.row_share * len(rows), MOST_FROZEN_ROWS))
        return fit_head(frozen, self.task, rows)

    def _sample(self, rows: Examples, count: float) -> Examples:
        """Sample `count` rows, but at least 50, and at least 10 for each output."""
        return sample_rows(rows, int(max(count, 10 * self.task.size, 50)))


def _inputs_of_fit(
    name: str, task: Task, rows: Examples, weights: np.ndarray | None
) -> Iterator[str | np.ndarray]:
    """Yield everything that a fitted baseline depends on."""
    yield repr(["baseline", name, task.spec, task.metric, rows.labels])
    for row in rows.texts:
        yield repr([row, cells_of(row)])
    if weights is not None:
        yield weights
