"""Turning a head's outputs into answers, in NumPy.

A head gives `outputs`: logits, or a score on the 0 to 5 scale. A decoder makes answers of them in three
steps:

1. `predict_proba` applies the calibration. It gives probabilities, or for a regressor scores on the user's
   scale. These `estimates` are what an ensemble averages.
2. `predict_indices` applies the thresholds. It gives `y_pred`, the answers in the form that metrics take.
3. `to_labels` puts those in the user's own terms.
"""

from abc import ABC, abstractmethod
from itertools import compress
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .calibration import UNCALIBRATED, Calibration, Threshold
from .errors import SlothError
from .labels import Label, LabelSet
from .task_spec import TaskSpec

TOP_SCORE = 5.0  # every scale is mapped onto STS's, so that losses and radii mean the same on any data
UNREADABLE_WEIGHT = 0.01  # the share that is kept of a model's opinion of a row that it cannot read


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Compute the logistic function of each element."""
    with np.errstate(over="ignore"):  # an infinite denominator rightly gives 0
        return 1 / (1 + np.exp(-logits))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalize logits into log-probabilities along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class Decoder(ABC):
    """Turns the outputs of one task's head into probabilities, labels and confidences.

    Args:
        spec: The task's classes or scale.

    Attributes:
        has_standard_head: Whether the outputs are a logit for each class, one logit for two classes, or a
            score. Only then can a baseline, a prototype head or another library's head stand in for them.
        has_queries: Whether the outputs rank documents for a query.
        reads_tokens: Whether the head answers for tokens, and so has no answer for a row.

    Example:
        >>> decoder = make_decoder(TaskSpec("spam", "binary", ("text",), "label", ("ham", "spam")))
        >>> decoder.predict_labels(decoder.predict_proba([[2.0], [-1.0]]))
        ['spam', 'ham']
    """

    has_standard_head: ClassVar[bool] = True
    has_queries: ClassVar[bool] = False
    reads_tokens: ClassVar[bool] = False

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of outputs that the head gives for a row."""

    @abstractmethod
    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        """Turn a head's outputs into calibrated probabilities, or into scores on the user's scale.

        Args:
            outputs: The head's outputs, [rows, size].
            calibration: The temperature and the out-of-distribution correction to apply.

        Returns:
            The estimates in float64: [rows, classes] probabilities, or [rows, 1] scores.
        """

    @abstractmethod
    def predict_indices(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> np.ndarray:
        """Decide on each row's answer.

        Args:
            estimates: The result of `predict_proba`, or a mean of several.
            threshold: The probability above which the positive class, or each of several labels, is chosen.
                A multiclass task divides each probability by its class's threshold, and chooses the highest.

        Returns:
            [rows] class indices, [rows, classes] booleans for a multi-label task, or [rows] scores.
        """

    @abstractmethod
    def to_labels(self, y_pred: np.ndarray) -> list[Label]:
        """Turn the result of `predict_indices` into a class, a set of classes or a score for each row."""

    def predict_labels(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> list[Label]:
        """Decide on each row's answer as `predict_indices` does, and give it in the user's own terms."""
        return self.to_labels(self.predict_indices(estimates, threshold))

    def confidence(self, estimates: np.ndarray, y_pred: np.ndarray) -> np.ndarray | None:
        """Compute the probability that each answer is right.

        Args:
            estimates: The result of `predict_proba`.
            y_pred: The answers, in the form that `predict_indices` gives.

        Returns:
            A probability for each row, or None for a task that predicts scores.
        """
        return None

    def flatten_unreadable(self, estimates: np.ndarray, unreadable: np.ndarray) -> np.ndarray:
        """Move the probabilities of the rows that a model cannot read almost all the way to even odds.

        Args:
            estimates: The result of `predict_proba`. Scores are returned unchanged.
            unreadable: A boolean for each row.

        Returns:
            The estimates, in which each row's classes keep their order.
        """
        if not (self.spec.classes and unreadable.any()):
            return estimates
        even = self.predict_proba(np.zeros((1, self.size)))
        return np.where(unreadable[:, None], even + UNREADABLE_WEIGHT * (estimates - even), estimates)


class MulticlassDecoder(Decoder):
    """Picks one class for each row, by a softmax over a logit for each class."""

    @property
    def size(self) -> int:
        return len(self.spec.classes)

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Turn [rows, size] outputs into uncalibrated [rows, classes] log-probabilities."""
        return log_softmax(outputs)

    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        outputs = np.asarray(outputs, dtype=np.float64)
        # Dividing the outputs themselves could reorder the classes, in a subclass where they are not logits.
        probabilities = np.exp(log_softmax(self.log_probabilities(outputs) / calibration.temperature))
        correction = calibration.familiarity
        if correction is None:
            return probabilities

        # A softmax sees only which class is nearest. Far from all of them, the answer tends to a guess.
        top_logits = outputs.max(-1, keepdims=True)
        in_distribution = sigmoid((top_logits - correction.half_at) / correction.width)
        return in_distribution * probabilities + (1 - in_distribution) / len(self.spec.classes)

    def predict_indices(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> np.ndarray:
        if isinstance(threshold, list):
            estimates = estimates / np.asarray(threshold)
        return estimates.argmax(-1)

    def to_labels(self, y_pred: np.ndarray) -> list[Label]:
        return [self.spec.classes[index] for index in y_pred.tolist()]

    def confidence(self, estimates: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return estimates[np.arange(len(y_pred)), y_pred]


class BinaryDecoder(MulticlassDecoder):
    """Picks one of two classes from a single logit, which is that of the second class."""

    @property
    def size(self) -> int:
        return 1

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return log_softmax(np.hstack([np.zeros_like(outputs), outputs]))

    def predict_indices(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> np.ndarray:
        return (estimates[:, 1] > np.asarray(threshold)).astype(np.int64)


class MultiLabelDecoder(Decoder):
    """Says yes or no to each class, by a sigmoid of its own logit."""

    @property
    def size(self) -> int:
        return len(self.spec.classes)

    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        return sigmoid(np.asarray(outputs, dtype=np.float64) / calibration.temperature)

    def predict_indices(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> np.ndarray:
        return estimates > np.asarray(threshold)

    def to_labels(self, y_pred: np.ndarray) -> list[Label]:
        return [LabelSet(compress(self.spec.classes, row)) for row in y_pred.tolist()]

    def confidence(self, estimates: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.where(y_pred, estimates, 1 - estimates).prod(-1)


class RegressionDecoder(Decoder):
    """Maps a score from the 0 to 5 scale of the head onto the user's scale."""

    @property
    def size(self) -> int:
        return 1

    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        scores = np.asarray(outputs, dtype=np.float64)
        if self.spec.activation == "sigmoid":
            scores = TOP_SCORE * sigmoid(scores)
        elif self.spec.activation is None:
            scores = scores.clip(0, TOP_SCORE)
        unit = (self.spec.high - self.spec.low) / TOP_SCORE
        return self.spec.low + unit * scores

    def predict_indices(self, estimates: np.ndarray, threshold: Threshold = 0.5) -> np.ndarray:
        return estimates[:, 0]

    def to_labels(self, y_pred: np.ndarray) -> list[Label]:
        return y_pred.tolist()


class RankingDecoder(RegressionDecoder):
    """The decoder of a ranking. Relevance scores have no fixed range, so they stay unchanged."""

    has_queries = True

    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        return np.asarray(outputs, dtype=np.float64)


class MaskedLanguageDecoder(MulticlassDecoder):
    """Stands for a masked-language head, which answers for tokens and has no label for a row."""

    has_standard_head = False
    reads_tokens = True

    def predict_proba(self, outputs: ArrayLike, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        return np.asarray(outputs, dtype=np.float64)

    def to_labels(self, y_pred: np.ndarray) -> list[Label]:
        raise SlothError("A masked-language model has no labels to predict. Fine-tune it, with init_from.")


# A kind that is not listed here is decoded as multiclass if it has classes, and otherwise as regression.
DECODERS: dict[str, type[Decoder]] = {
    "binary": BinaryDecoder,
    "multilabel": MultiLabelDecoder,
    "ranking": RankingDecoder,
    "mlm": MaskedLanguageDecoder,
}


def make_decoder(spec: TaskSpec) -> Decoder:
    """Build the decoder for a task.

    Args:
        spec: The task, as `model.json` stores it.

    Returns:
        The decoder of the task's kind.
    """
    if spec.kind in DECODERS:
        return DECODERS[spec.kind](spec)
    if spec.classes:
        return MulticlassDecoder(spec)
    return RegressionDecoder(spec)
