"""The baselines of a run: fitting them on its split, and keeping a model that is no worse than any."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from sloth.console import log
from sloth.data.datasets.from_settings import sample_rows
from sloth.data.examples import Dataset, Examples
from sloth.data.scores import Scores, normalized_score
from sloth.inference.predictor import Predictor, Reading
from sloth.lightning.own_parts import add_metrics
from sloth.models.backbones.weights import Weights, load_parameters
from sloth.models.heads import PrototypeHead
from sloth.models.planning.plan import Plan
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import Task, make_task
from sloth.reports.wording import PART_NAMES, describe_blend
from sloth.runtime.calibration import ENCODER, Blend
from sloth.training.baselines import BASELINES, Baseline
from sloth.training.baselines.blending import LEAST_GAIN, Blender, Weighed, held_out_scores
from sloth.training.baselines.frozen import fit_head, untouched_encoder

FROZEN = "frozen"
MOST_FROZEN_ROWS = 20_000
BUDGET_SHARE = 0.12  # for the frozen backbone's pass over train, which takes fewer rows if it must
CHEAPER = 8  # the other baselines are, for a row


class HeldOutPredictions(NamedTuple):
    """What an encoder makes of rows that it was not trained on."""

    reading: Reading
    truncated_logits: Tensor  # its outputs if it cuts long texts, as an export does

    @classmethod
    def of(cls, predictor: Predictor, task: str, rows: Examples) -> Self:
        reading, has_windows = predictor.read(task, rows.texts), predictor.encoder.has_windows
        return cls(reading, (predictor.read(task, rows.texts, False) if has_windows else reading).outputs)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        outputs = torch.cat([each.reading.outputs for each in parts])
        truncated = [row for each in parts for row in each.reading.truncated]
        return cls(Reading(outputs, truncated), torch.cat([each.truncated_logits for each in parts]))


class TaskBaselines:
    """One task's baselines, scored on its dev rows, or else on the `folds` of train."""

    def __init__(
        self, dataset: Dataset, task: Task, folds: Sequence[list[int]], frozen: Predictor, share: float
    ) -> None:
        self.task, self.train, self.share, self.folds = task, dataset.train, share, folds
        self.held = dataset.dev or self.train.take([row for fold in folds for row in fold])
        splits = [(self.train.without(fold), self.train.take(fold)) for fold in folds]
        names = [name for name, kind in BASELINES.items() if kind.suits(self.task)]
        outputs, readings = {name: list[Tensor]() for name in names}, []
        for rows, held in splits or [(self.train, self.held)]:
            self.fitted = {name: self._fit(name, rows) for name in names}
            self.head = self._fit_head(frozen, rows)
            readings.append(HeldOutPredictions.of(frozen, dataset.task.name, held))
            for name, baseline in self.fitted.items():
                outputs[name].append(torch.from_numpy(baseline.outputs(held.texts)))
        self.head = self._fit_head(frozen, self.train) if folds else self.head
        self.frozen = HeldOutPredictions.joined(readings)
        self.outputs = {name: torch.cat(own) for name, own in outputs.items()}
        everyones = self.outputs | {FROZEN: self.frozen.reading.outputs}
        self.scores = {name: self.score(everyones[name]) for name in PART_NAMES if name in everyones}

    def score(self, outputs: Tensor) -> Scores:
        return held_out_scores(self.task, outputs, self.held.labels or [])

    def weigh(
        self, encoder: HeldOutPredictions, tuned: HeldOutPredictions, allowed: Collection[str]
    ) -> Weighed:
        """A blend of `encoder` that is no worse than the tuned one alone, or than an allowed baseline."""
        outputs = {name: own for name, own in self.outputs.items() if name in allowed}
        rivals = {name: own for name, own in self.scores.items() if name in allowed}
        rivals[ENCODER] = self.score(tuned.reading.outputs)
        to_reach = {name: normalized_score(own) for name, own in rivals.items()}
        return Blender(self.task, self.held, {ENCODER: encoder.reading.outputs} | outputs).best(to_reach)

    def install(self, saved: SavedModel, blend: Blend, encoder: HeldOutPredictions, reason: str) -> Reading:
        """Put the blend in the model, with baselines that have learnt from every row that its encoder has."""
        task, name, outputs = self.task, self.task.spec.name, encoder.reading.outputs
        if blend.baselines:
            outputs = blend.mix({ENCODER: outputs} | self.outputs, task.with_cells(self.held.texts))
            saved.baselines[name] = {
                each: self._fit(each, self.train) if self.folds else self.fitted[each]
                for each in blend.baselines
            }
        are_cosines = isinstance(saved.encoder.head(name), PrototypeHead)
        record = {
            "reason": reason,
            "score": self.score(outputs)[task.metric],
            "export_calibration": task.calibrate(
                encoder.truncated_logits, self.held.labels or [], are_cosines
            ),
            "export_score": self.score(encoder.truncated_logits)[task.metric],
        }
        saved.spec.blends[name] = blend.model_copy(update=record)
        if task.spec.table_fields and "trees" not in blend.weights:
            log.info(f"{name}: the saved model does without {', '.join(task.spec.table_fields)}.")
        own = saved.encoder.tasks[name]
        table_fields = task.spec.table_fields if "trees" in blend.weights else ()
        own.spec = replace(own.spec, table_fields=table_fields, typed_fields=task.spec.typed_fields)
        saved.spec.tasks = [each.spec for each in saved.encoder.tasks.values()]
        return encoder.reading._replace(outputs=outputs)

    def _fit(self, name: str, rows: Examples) -> Baseline:
        rows = self._sample(rows, CHEAPER * self.share * len(rows))
        return BASELINES[name].fit(self.task, rows.texts, rows.labels or [])

    def _fit_head(self, frozen: Predictor, rows: Examples) -> Weights:
        return fit_head(frozen, self.task, self._sample(rows, min(self.share * len(rows), MOST_FROZEN_ROWS)))

    def _sample(self, rows: Examples, count: float) -> Examples:
        return sample_rows(rows, int(max(count, 10 * self.task.size, 50)))


class Baselines:
    """Made before the fit, so that a budget knows what time is left."""

    def __init__(self, plan: Plan, datasets: list[Dataset], folds: Sequence[list[int]], device: str) -> None:
        self.settings = settings = plan.settings
        self.tasks: dict[str, TaskBaselines] = {}
        is_wanted = settings.baselines != "none" and (
            settings.baselines != "auto" or settings.dataset.is_users
        )
        scored = [each for each in datasets if (each.dev or folds) and Baseline.suits(make_task(each.task))]
        if not (is_wanted and scored) or settings.objective != "labels" or settings.trainer.fast_dev_run:
            if unread := ", ".join(
                dict.fromkeys(name for each in datasets for name in each.task.table_fields)
            ):
                log.warning(f"With no baselines or no rows to score, the model does not read {unread}.")
            return
        log.info("Fitting the baselines.")
        share = BUDGET_SHARE * (settings.budget_seconds or 1e9) / max(plan.cost.reading, 1e-3)
        encoder = untouched_encoder(settings, [each.task for each in scored]).to(device)
        frozen = Predictor(SavedModel.of(encoder, Path(), settings.backbone.name))
        if plan.cost.reading < 1:
            frozen.expect_few_rows()
        add_metrics(tasks := {each.task.name: make_task(each.task) for each in scored}, settings, False)
        self.tasks = {
            name: TaskBaselines(each, task, folds, frozen, min(share, 1))
            for each, (name, task) in zip(scored, tasks.items(), strict=True)
        }

    def select_model(
        self, tuned: SavedModel, held: Mapping[str, HeldOutPredictions]
    ) -> tuple[SavedModel, dict[str, Reading], dict[str, Any]]:
        """The model to keep, its reading of the held-out rows, and what metrics.json says of the choice.

        That reading is by parts that never saw the rows. The saved ones may have learnt from them since.
        """
        tasks = {name: own for name, own in self.tasks.items() if Baseline.suits(tuned.encoder.tasks[name])}
        blends_all = self.settings.baselines == "blend"
        allowed = PART_NAMES.keys() if blends_all else {"trees"}  # which dataset.fields asks for
        saved, encoders = tuned, held
        weighed = {name: own.weigh(held[name], held[name], allowed) for name, own in tasks.items()}
        if blends_all and tasks.keys() == tuned.encoder.tasks.keys():
            others = {name: own.weigh(own.frozen, held[name], allowed) for name, own in tasks.items()}
            if _rank(others, weighed, 1 + LEAST_GAIN) < _rank(weighed, weighed, 1):
                saved, weighed = self._frozen_model(tuned), others
                encoders = {name: own.frozen for name, own in tasks.items()}
        readings = {name: each.reading for name, each in encoders.items()}
        record = defaultdict[str, dict[str, Any]](dict)
        for name, own in tasks.items():
            renamed = {} if saved is tuned else {ENCODER: FROZEN}
            shares = {renamed.get(part, part): share for part, share in weighed[name].shares.items()}
            readings[name] = own.install(saved, weighed[name].blend, encoders[name], describe_blend(shares))
            record["blend"][name] = {"shares": shares, ENCODER: own.score(held[name].reading.outputs)}
            for baseline, scores in own.scores.items():
                record["baselines"].setdefault(baseline, {})[name] = scores
        return saved, readings, record

    def _frozen_model(self, tuned: SavedModel) -> SavedModel:
        encoder = untouched_encoder(self.settings, tuned.spec.tasks).to(tuned.encoder.device)
        for name, own in self.tasks.items():
            load_parameters(encoder.head(name), own.head, "The frozen head")
        saved = SavedModel.of(encoder, tuned.folder, tuned.spec.backbone)
        saved.trained_on = tuned.trained_on
        return saved


def _rank(ours: Mapping[str, Weighed], usual: Mapping[str, Weighed], handicap: float) -> tuple[float, float]:
    losses = (handicap * own.loss / max(usual[name].loss, 1e-9) for name, own in ours.items())
    return sum(own.shortfall for own in ours.values()), sum(losses)
