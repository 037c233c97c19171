"""Answering one task with any number of saved models. A single model is an ensemble of one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sloth.console import log
from sloth.data.labels.kinds import LabelKind, make_label_kind
from sloth.errors import SlothError
from sloth.models.store.saved import SavedModel
from sloth.runtime.calibration import Threshold
from sloth.runtime.decoding import make_decoder
from sloth.runtime.drift import Drift
from sloth.runtime.labels import Label
from sloth.runtime.predictor import Reading
from sloth.runtime.rows import Texts
from sloth.runtime.schema import merge_columns
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow

if TYPE_CHECKING:
    from sloth.models.tasks import Task

Scale = tuple[float, float] | str  # the two ends of a score, or a name for answers that have no ends

# The ends of a scale are the lowest and highest label that a model met, so two samples of one data set differ
# a little. This share of the whole range must be common to both: 0-5 goes with 1-5, but 0-4 does not.
LEAST_OVERLAP = 0.75
CELLS_AT_ONCE = 2**17  # of the outputs that are calibrated together


class Answers(NamedTuple):
    """An ensemble's calibrated answers for some rows.

    Attributes:
        estimates: [rows, classes] probabilities, or [rows, 1] scores on the user's scale.
        truncated: For each row, whether any member left some of its text unread.
        unreadable: For each row, whether it is nonsense to every member.
    """

    estimates: np.ndarray
    truncated: list[bool]
    unreadable: np.ndarray


class Ensemble:
    """The models that answer one task, whose calibrated estimates are averaged.

    Args:
        members: Models that all have the task. One that is listed twice counts twice, and runs once.
        task: The task's name.

    Attributes:
        name: The task's name.
        spec: The task, with every column that any member reads.
        decoder: Turns the mean estimates into answers.
        scale: What the estimates are: probabilities, scores between two ends, logits or cosines.

    Raises:
        SlothError: If the members differ in their labels or their scale, or read a column differently.
    """

    def __init__(self, members: Sequence[SavedModel], task: str) -> None:
        self.members = members
        self.name = task
        self._distinct_members = list(dict.fromkeys(members))
        self._check_members_agree()
        self.spec = _with_all_fields([member.task_spec(task) for member in self._distinct_members])
        self.decoder = make_decoder(self.spec)
        self.scale = _scale_of(members[0], task)

    @property
    def only_member(self) -> SavedModel:
        """The model of an ensemble of one."""
        (member,) = self.members
        return member

    @cached_property
    def label_kind(self) -> LabelKind:
        """How the task's labels are read and scored."""
        return make_label_kind(self.spec)

    @property
    def task(self) -> "Task":
        """The task's losses and metrics. Predicting does not need them, and they import torch."""
        return self.members[0].tasks[self.name]

    @property
    def threshold(self) -> Threshold:
        """The mean of the members' thresholds, as `Decoder.predict_indices` takes it."""
        thresholds = [member.calibration(self.name).threshold for member in self.members]
        if len(thresholds) == 1:
            return thresholds[0]
        # The most accurate threshold for a single model says nothing about a mean of several.
        if self.label_kind.is_binary and not self.label_kind.always_tunes_threshold:
            return 0.5
        return np.mean(np.broadcast_arrays(*thresholds), axis=0).tolist()

    @property
    def has_lexicon(self) -> bool:
        """Whether any model has a record of its unusual training words, to detect nonsense with."""
        return any(member.spec.lexicon for member in self.members)

    @property
    def squashes(self) -> bool:
        """Whether every model's outputs are logits, to which a softmax or a sigmoid is applied."""
        specs = (member.task_spec(self.name) for member in self.members)
        return all(spec.classes or spec.activation == "sigmoid" for spec in specs)

    # Running the members

    def estimate(self, rows: Sequence[Texts]) -> Answers:
        """Run every model on the rows, and average their calibrated probabilities or scores.

        The rows must have been read through the task's schema.
        """
        return self.answers(self.read(rows), rows)

    def chunks(self, rows: Iterable[Texts]) -> Iterator[list[Texts]]:
        """Group a stream of rows into chunks that suit the slowest member."""
        return max(self.members, key=lambda member: member.cost_per_token).chunks(rows)

    def read(self, rows: Sequence[Texts]) -> dict[SavedModel, Reading]:
        """Run every model on the rows, and return each one's uncalibrated outputs."""
        return {member: member.read(self.name, rows) for member in self._distinct_members}

    def answers(self, readings: Mapping[SavedModel, Reading], rows: Sequence[Texts]) -> Answers:
        """Combine each model's uncalibrated outputs into the ensemble's calibrated answers."""
        truncated = zip(*(reading.truncated for reading in readings.values()), strict=True)
        outputs = {member: reading.outputs for member, reading in readings.items()}
        return Answers(self.mean_estimate(outputs), list(map(any, truncated)), self.are_unreadable(rows))

    def mean_estimate(self, outputs: Mapping[SavedModel, np.ndarray]) -> np.ndarray:
        """Average the members' calibrated estimates, given each member's outputs for the same rows."""
        row_count = len(outputs[self.members[0]])
        # A block at a time, since the steps in between are each as large as their result.
        block_size = max(CELLS_AT_ONCE // self.decoder.size, 1)
        if len(self.members) == 1 and row_count <= block_size:
            return self.only_member.estimate(self.name, outputs[self.only_member])

        estimates = np.zeros((row_count, len(self.spec.classes) or 1))
        for start in range(0, row_count, block_size):
            block = slice(start, start + block_size)
            for member in self.members:
                estimates[block] += member.estimate(self.name, outputs[member][block])
        estimates /= len(self.members)
        return estimates

    def sequences(self, rows: Sequence[Texts], as_sides: bool) -> dict[SavedModel, list[TokenRow]]:
        """Tokenise rows for each member, for a caller such as the server that encodes them itself."""
        return {member: member.sequences(self.name, rows, as_sides) for member in self._distinct_members}

    def finish(
        self, vectors: Mapping[SavedModel, np.ndarray], rows: Sequence[Texts]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the mean probabilities or scores, and the mean raw outputs, from pooled vectors.

        Args:
            vectors: Each member's pooled vectors for what `sequences` returned.
            rows: The same rows.

        Returns:
            The estimates, and the mean of the uncalibrated outputs in the same shape.
        """
        outputs = {member: member.outputs(self.name, pooled, rows) for member, pooled in vectors.items()}
        estimates = self.mean_estimate(outputs)
        stacked = np.array([outputs[member] for member in self.members], dtype=np.float64)
        mean_outputs = stacked.mean(axis=0)
        if mean_outputs.shape != estimates.shape:  # two classes share one logit
            mean_outputs = np.hstack([np.zeros_like(mean_outputs), mean_outputs])
        return estimates, mean_outputs

    # Rows that the members are not fit for

    def are_unreadable(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return, for each row, whether none of the models can read its text."""
        first, *others = self._distinct_members
        unreadable = first.are_unreadable(self.name, rows)
        for member in others:
            unreadable &= member.are_unreadable(self.name, rows)
        return unreadable

    def drift(self, rows: Sequence[Texts]) -> Drift | None:
        """Measure how unlike the training data these rows are, or return None if that is unknown.

        Of several members, the one with the nearest training data counts.
        """
        summaries = [member.spec.word_counts.get(self.name) for member in self._distinct_members]
        drifts = [summary.drift(rows) for summary in summaries if summary]
        return min(filter(None, drifts), key=lambda drift: drift.distance, default=None)

    def warn_on_drift(self, rows: Sequence[Texts]) -> None:
        """Log a warning if the rows are unlike the training rows of every member."""
        drift = self.drift(rows)
        if drift and drift.is_large:
            log.warning(str(drift))

    # From estimates to what a user sees

    def decode(self, estimates: np.ndarray) -> list[Label]:
        """Turn probabilities or scores into each row's answer, at the ensemble's threshold."""
        return self.decoder.predict_labels(estimates, self.threshold)

    def probabilities(self, estimates: np.ndarray, unreadable: np.ndarray) -> np.ndarray:
        """Return the probabilities to report, with those of unreadable rows moved close to even odds.

        None are moved if no member has a lexicon to judge the rows by.
        """
        if not self.has_lexicon:
            return estimates
        return self.decoder.flatten_unreadable(estimates, unreadable)

    def confidence(self, answers: Answers, y_pred: np.ndarray) -> np.ndarray | None:
        """Compute the probability that each answer is right, or return None for a model that gives scores."""
        estimates = answers.estimates
        if not all(member.is_checkpoint for member in self.members):
            estimates = self.decoder.flatten_unreadable(estimates, answers.unreadable)
        confidence = self.decoder.confidence(estimates, y_pred)
        if confidence is None:
            return None
        # Rounded as files hold it, so that a limit read from one keeps just the rows that it seems to.
        return confidence.round(6)

    def columns(
        self,
        answers: Answers,
        y_pred: np.ndarray | None = None,
        min_confidence: float | None = None,
        flags_unreadable: bool = False,
    ) -> dict[str, list]:
        """Build the columns that a prediction file adds to its rows.

        Args:
            answers: The result of `estimate`.
            y_pred: The answers to write, if they were not decided at the ensemble's threshold.
            min_confidence: The confidence below which the prediction is None.
            flags_unreadable: Whether to add `unreadable` even if there is no lexicon and no such row.

        Returns:
            `prediction` and `truncated`, and where they apply `confidence` and `unreadable`.

        Raises:
            SlothError: If `min_confidence` is no probability, or the task has no classes.
        """
        self.check_min_confidence(min_confidence)
        if y_pred is None:
            y_pred = self.decoder.predict_indices(answers.estimates, self.threshold)
        columns: dict[str, list] = {"prediction": self.decoder.to_labels(y_pred)}

        confidence = self.confidence(answers, y_pred)
        if confidence is not None:
            columns["confidence"] = confidence.tolist()
            for row in np.flatnonzero(confidence < (min_confidence or 0)).tolist():
                columns["prediction"][row] = None

        columns["truncated"] = answers.truncated
        if self.has_lexicon or flags_unreadable or answers.unreadable.any():
            columns["unreadable"] = answers.unreadable.tolist()
        return columns

    def top_classes(self, answers: Answers, count: int) -> dict[str, list]:
        """Build the columns `class1`, `probability1` and so on, for the `count` likeliest classes."""
        classes = self.spec.classes
        if not classes:
            raise SlothError("This model gives scores, so it has no top classes.")
        probabilities = self.probabilities(answers.estimates, answers.unreadable)
        top = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        top_probabilities = np.take_along_axis(probabilities, top, axis=1).round(6)
        columns: dict[str, list] = {}
        for rank, indices in enumerate(top.T.tolist()):
            columns[f"class{rank + 1}"] = [classes[index] for index in indices]
            columns[f"probability{rank + 1}"] = top_probabilities[:, rank].tolist()
        return columns

    def check_min_confidence(self, limit: float | None) -> None:
        """Raise `SlothError` if a minimum confidence is given that this task cannot apply."""
        if limit is None:
            return
        if not self.spec.classes:
            raise SlothError("A minimum confidence needs a classifier, and this model gives scores.")
        if not (isinstance(limit, Real) and 0 <= limit <= 1):
            raise SlothError(f"The minimum confidence is a probability from 0 to 1, not {limit!r}.")

    def _check_members_agree(self) -> None:
        pairs = list(combinations(self._distinct_members, 2))
        for one, other in pairs:
            if not other.task_spec(self.name).answers_like(one.task_spec(self.name)):
                raise SlothError(
                    f"{other.folder} and {one.folder} cannot answer {self.name} "
                    "together: they differ in their kind, their labels, or how many texts they read."
                )
        for one, other in pairs:
            scale = _scale_of(one, self.name)
            other_scale = _scale_of(other, self.name)
            if not same_scale(scale, other_scale):
                raise SlothError(
                    f"{one.folder} gives {describe_scale(scale)} and {other.folder} gives "
                    f"{describe_scale(other_scale)}, so their mean would mean nothing. Use them one at a "
                    "time, or join models of one kind that were trained on one scale."
                )


def same_scale(scale: Scale, other: Scale, overlap: float = LEAST_OVERLAP) -> bool:
    """Tell whether two scales have the same name, or have `overlap` of their whole range in common."""
    if isinstance(scale, str) or isinstance(other, str):
        return scale == other
    lows, highs = zip(scale, other, strict=True)
    return min(highs) - max(lows) >= overlap * (max(highs) - min(lows))


def describe_scale(scale: Scale) -> str:
    """Put a scale into words, for a message."""
    if isinstance(scale, str):
        return scale
    return f"scores from {scale[0]:g} to {scale[1]:g}"


def _scale_of(model: SavedModel, task: str) -> Scale:
    spec = model.task_spec(task)
    if spec.classes:
        return "probabilities"
    if spec.activation != "identity":
        return spec.low, spec.high
    if not model.spec.is_siamese:
        return "logits"
    if model.similarity == "cosine":
        return "cosines"
    return f"{model.similarity} similarities"


def _with_all_fields(specs: Sequence[TaskSpec]) -> TaskSpec:
    """Return the first task, extended with the extra input columns of all the others."""
    if len(specs) == 1:
        return specs[0]
    return replace(
        specs[0],
        text_fields=tuple(dict.fromkeys(name for spec in specs for name in spec.text_fields)),
        table_fields=tuple(dict.fromkeys(name for spec in specs for name in spec.table_fields)),
        typed_fields=merge_columns(column for spec in specs for column in spec.typed_fields),
    )
