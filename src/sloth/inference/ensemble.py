"""Answering one task with any number of saved models. A single model is an ensemble of one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.console import log
from sloth.errors import SlothError, flag, suggest
from sloth.inference.class_names import TASK, with_labels
from sloth.inference.predictor import Predictor, Reading, require_answers
from sloth.runtime.calibration import Threshold
from sloth.runtime.drift import Drift
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.schema import merge_columns
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow

Scale = tuple[float, float] | str  # the ends of a score's; or what a score with no ends is
# The ends are the lowest and highest label that a model met, so two samples of one data set differ a little.
# This share of the whole range must be common to both: 0-5 goes with 1-5, but 0-4 does not.
LEAST_OVERLAP = 0.75
CELLS_AT_ONCE = 2**17
KEPT = 0.01  # of what a model thinks of a row that it cannot read: enough to keep the order of its classes


class Answers(NamedTuple):
    estimates: np.ndarray  # [rows, classes] probabilities, or [rows, 1] scores on the user's scale
    truncated: list[bool]
    unreadable: np.ndarray


def task_names(predictors: Sequence[Predictor], texts: int | None = None) -> list[str]:
    """`texts` in a row, where that is known, picks the task of a model that reads a text or a pair."""
    names: list[str] = []
    for predictor in predictors:
        specs = [task.spec for task in predictor.encoder.tasks.values()]
        if predictor.saved.reads_either:
            specs = [spec for spec in specs if len(spec.text_columns) == texts] or specs[:1]
        names += [spec.name for spec in specs]
    return list(dict.fromkeys(names))


def _scale_of(predictor: Predictor, task: str) -> Scale:
    spec = predictor.encoder.tasks[task].spec
    if spec.classes:
        return "probabilities"
    if spec.activation != "identity":
        return spec.low, spec.high
    if not predictor.encoder.spec.is_siamese:
        return "logits"
    return (
        "cosines" if (similarity := predictor.saved.similarity) == "cosine" else f"{similarity} similarities"
    )


def same_scale(ours: Scale, theirs: Scale, overlap: float = LEAST_OVERLAP) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str):
        return ours == theirs
    lows, highs = zip(ours, theirs, strict=True)
    return min(highs) - max(lows) >= overlap * (max(highs) - min(lows))


def describe_scale(scale: Scale) -> str:
    return scale if isinstance(scale, str) else f"scores from {scale[0]:g} to {scale[1]:g}"


class Ensemble:
    """The models that know a task. Their calibrated estimates are averaged; one named twice counts twice."""

    def __init__(
        self,
        predictors: Sequence[Predictor],
        task: str | None,
        texts: int | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        for predictor in predictors:
            require_answers(predictor.saved)
        if labels is not None:
            named = {predictor: with_labels(predictor, labels) for predictor in dict.fromkeys(predictors)}
            predictors, task = [named[predictor] for predictor in predictors], TASK
        names = task_names(predictors, texts)
        if task is None and len(names) > 1:
            raise SlothError(
                f"There are several tasks: {', '.join(names)}. Name one with {flag('task', 'NAME')}."
            )
        name = task or names[0]
        if not any(name in predictor.encoder.tasks for predictor in predictors):
            raise SlothError(f"There is no task named {name}. {suggest(str(name), names)}")
        self.members = [predictor for predictor in predictors if name in predictor.encoder.tasks]
        self.name, self.task = name, self.members[0].encoder.tasks[name]
        for member in self.members[1:]:
            if not member.encoder.tasks[name].spec.answers_like(self.task.spec):
                raise SlothError(
                    f"{member.saved.folder} and {self.members[0].saved.folder} cannot answer {name} "
                    "together: they differ in their kind, their labels, or how many texts they read."
                )
        scales = {member: _scale_of(member, name) for member in self.members}
        self.scale = scales[self.members[0]]
        for (one, ours), (other, theirs) in combinations(scales.items(), 2):
            if not same_scale(ours, theirs):
                raise SlothError(
                    f"{one.saved.folder} gives {describe_scale(ours)} and {other.saved.folder} gives "
                    f"{describe_scale(theirs)}, so their mean would mean nothing. Use them one at a time, "
                    "or join models of one kind that were trained on one scale."
                )

    @property
    def threshold(self) -> Threshold:
        own = [member.saved.calibration(self.name).threshold for member in self.members]
        if len(own) == 1:
            return own[0]
        # The most accurate one for a single model says nothing about a mean of several.
        if not self.task.label_kind.is_scored_at_threshold:
            return 0.5
        return np.mean(np.broadcast_arrays(*own), axis=0).tolist()

    def estimate(self, texts: Sequence[Texts]) -> Answers:
        readings = {each: each.read(self.name, texts) for each in dict.fromkeys(self.members)}
        return self.answers(readings, texts)

    def answers(self, readings: Mapping[Predictor, Reading], texts: Sequence[Texts]) -> Answers:
        """From each member's `read`."""
        truncated = zip(*(reading.truncated for reading in readings.values()), strict=True)
        outputs = {member: reading.outputs for member, reading in readings.items()}
        return Answers(self.mean_estimate(outputs), list(map(any, truncated)), self.are_unreadable(texts))

    def are_unreadable(self, texts: Sequence[Texts]) -> np.ndarray:
        return np.all([member.are_unreadable(self.name, texts) for member in dict.fromkeys(self.members)], 0)

    def drift(self, texts: Sequence[Texts]) -> Drift | None:
        """From the training rows of the member that is nearest."""
        summaries = (member.saved.spec.word_counts.get(self.name) for member in self.members)
        drifts = filter(None, (summary.drift(texts) for summary in summaries if summary))
        return min(drifts, key=lambda drift: drift.distance, default=None)

    def warn_on_drift(self, texts: Sequence[Texts]) -> None:
        if (drift := self.drift(texts)) and drift.is_large:
            log.warning(str(drift))

    def top_classes(self, answers: Answers, count: int) -> dict[str, list]:
        """The columns `class1`, `probability1` and so on, the likeliest first."""
        if not (classes := self.task.spec.classes):
            raise SlothError("This model gives scores, so it has no top classes.")
        probabilities = self.probabilities(answers.estimates, answers.unreadable)
        top = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        top_probabilities = np.take_along_axis(probabilities, top, axis=1).round(6)
        columns: dict[str, list] = {}
        for rank, indices in enumerate(top.T.tolist()):
            columns[f"class{rank + 1}"] = [classes[index] for index in indices]
            columns[f"probability{rank + 1}"] = top_probabilities[:, rank].tolist()
        return columns

    def doubted(self, estimates: np.ndarray, unreadable: np.ndarray) -> np.ndarray:
        """Move the probabilities of the rows that cannot be read almost all the way to even odds."""
        if not (self.task.has_classes and unreadable.any()):
            return estimates
        even = self.task.decoder.predict_proba(np.zeros((1, self.task.size)))
        return np.where(unreadable[:, None], even + KEPT * (estimates - even), estimates)

    def probabilities(self, estimates: np.ndarray, unreadable: np.ndarray) -> np.ndarray:
        """For a user. A model with no lexicon, such as a checkpoint, keeps its own."""
        return self.doubted(estimates, unreadable & self.has_lexicon)

    @property
    def has_lexicon(self) -> bool:
        return any(member.saved.spec.lexicon for member in self.members)

    @property
    def spec(self) -> TaskSpec:
        """The task's spec, with every field that a member reads."""
        specs = [member.encoder.tasks[self.name].spec for member in self.members]
        text_fields = tuple(dict.fromkeys(name for spec in specs for name in spec.text_fields))
        table_fields = tuple(dict.fromkeys(name for spec in specs for name in spec.table_fields))
        typed_fields = merge_columns(column for spec in specs for column in spec.typed_fields)
        return replace(
            self.task.spec, text_fields=text_fields, table_fields=table_fields, typed_fields=typed_fields
        )

    def sequences(self, texts: Sequence[Texts], as_sides: bool) -> dict[Predictor, list[TokenRow]]:
        """What each member must read, for a caller that does the reading."""
        found = {}
        for member in dict.fromkeys(self.members):
            encoder = member.encoder
            if as_sides:
                rows = encoder.tokenize_sides(texts)
            else:
                rows = encoder.tokenize(self.name, member.without_placeholders(self.name, texts))
            found[member] = member.sequences(self.name, rows)
        return found

    def finish(self, vectors: Mapping[Predictor, Tensor], texts: Sequence[Texts]) -> tuple[Tensor, Tensor]:
        """From the vectors of `sequences`: the estimates, and in their shape the heads' mean outputs."""
        outputs = {member: member.answer(self.name, own, texts) for member, own in vectors.items()}
        estimates = torch.from_numpy(self.mean_estimate(outputs))
        raw = torch.stack([outputs[member] for member in self.members]).mean(0).to(estimates.dtype)
        return estimates, F.pad(raw, (estimates.shape[1] - raw.shape[1], 0))  # two classes share one logit

    def mean_estimate(self, outputs: Mapping[Predictor, Tensor]) -> np.ndarray:
        """Average the members' calibrated estimates, given each member's outputs for the same rows."""
        rows = len(next(iter(outputs.values())))
        estimates = np.zeros((rows, len(self.task.spec.classes) or 1))
        # A block at a time, since the steps in between are each as large as their result.
        block_size = max(CELLS_AT_ONCE // self.task.size, 1)
        for start in range(0, rows, block_size):
            block = slice(start, start + block_size)
            for member in self.members:
                task = member.encoder.tasks[self.name]
                estimates[block] += task.predict_proba(
                    outputs[member][block], member.saved.calibration(self.name)
                )
        estimates /= len(self.members)
        return estimates

    @property
    def squashes(self) -> bool:
        """Whether every member's outputs are logits, which its estimates are made from."""
        specs = (member.encoder.tasks[self.name].spec for member in self.members)
        return all(spec.classes or spec.activation == "sigmoid" for spec in specs)

    def decode(self, estimates: np.ndarray) -> list[Label]:
        """Turn estimates into a label or a score for each row, at the ensemble's threshold."""
        return self.task.decoder.predict_labels(estimates, self.threshold)

    def confidence(self, answers: Answers, y_pred: np.ndarray) -> np.ndarray | None:
        """Compute the probability that each answer is right, or return None for a model that gives scores."""
        estimates = answers.estimates
        if not all(member.saved.is_checkpoint for member in self.members):
            estimates = self.doubted(estimates, answers.unreadable)
        confidence = self.task.decoder.confidence(estimates, y_pred)
        if confidence is None:
            return None
        # Rounded as files hold it, so that a limit read from one keeps just the rows that it seems to.
        return confidence.round(6)

    def columns(
        self,
        answers: Answers,
        y_pred: np.ndarray | None = None,
        min_confidence: float | None = None,
        flags: bool = False,
    ) -> dict[str, list]:
        """The columns that a prediction file adds. Below `min_confidence`, the prediction is None.

        A model with no lexicon has the column `unreadable` only where a row needs it, or with `flags`.
        """
        self.check_min_confidence(min_confidence)
        if y_pred is None:
            y_pred = self.task.decoder.predict_indices(answers.estimates, self.threshold)
        columns: dict[str, list] = {"prediction": self.task.decoder.to_labels(y_pred)}
        confidence = self.confidence(answers, y_pred)
        if confidence is not None:
            columns["confidence"] = confidence.tolist()
            for row in np.flatnonzero(confidence < (min_confidence or 0)).tolist():
                columns["prediction"][row] = None
        columns["truncated"] = answers.truncated
        is_flagged = self.has_lexicon or flags or answers.unreadable.any()
        return columns | ({"unreadable": answers.unreadable.tolist()} if is_flagged else {})

    def check_min_confidence(self, limit: float | None) -> None:
        if limit is not None and not self.task.spec.classes:
            raise SlothError("This model gives scores, which have no confidence to decline by.")
        if limit is not None and not (isinstance(limit, Real) and 0 <= limit <= 1):
            raise SlothError(f"The least confidence is a probability from 0 to 1, not {limit!r}.")
