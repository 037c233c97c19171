"""What labels mean. Other code asks a task, and so works with any kind of it.

A head gives `outputs`: logits, or a score on the 0 to 5 scale. A task turns them into `estimates`,
probabilities or a score on the user's scale, which can be averaged across models. From those it makes
`choices`, the answers in the form of its targets, and `decode` puts them in the user's own terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from sloth.data.batch import Batch
from sloth.data.examples import Examples, Label, TaskSpec
from sloth.data.scores import METRIC_ALIASES, UNCALIBRATED, Calibration, Scores, Threshold
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError, suggest

FOLDS = 10
TOP_SCORE = 5.0  # every scale is mapped onto STS's, so losses and radii mean the same on any data


def fold_masks(rows: int, folds: int) -> list[Tensor]:
    """Which rows each fold holds out. They are random, and the same at every call."""
    dealt = torch.randperm(rows, generator=torch.Generator().manual_seed(0)) % folds
    return [dealt == fold for fold in dealt.unique()]


class Task(ABC):
    metric_names: tuple[str, ...]  # what `metric` may name; the first is the default
    has_classes: ClassVar[bool] = False  # in its spec
    reads_tokens: ClassVar[bool] = False  # its head answers for tokens, so there is no answer for a row
    start_bias: ClassVar[float] = 0.0  # of a new head's outputs
    siamese_join: ClassVar[str] = "difference"
    cosine_start: ClassVar[tuple[float, float] | None] = None  # a cosine's scale and boundary, if learnt
    cosine_scale: ClassVar[float] = TOP_SCORE  # if not
    problem_type: ClassVar[str]  # Transformers' name
    decoding_code: str  # an export's README: from `outputs` to answers
    size: int  # of a head's output

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.metric = METRIC_ALIASES.get(spec.metric or "", spec.metric) or self.metric_names[0]
        if self.metric not in self.metric_names:
            raise SlothError(
                f"metric={self.metric} does not fit {spec.name}, a {spec.kind} task. "
                + suggest("", self.metric_names)
            )

    # Training

    @abstractmethod
    def read_label(self, label: Any) -> Label:
        """A label from a user's own loader, checked."""

    @abstractmethod
    def targets(self, labels: Sequence[Label]) -> Tensor: ...

    def draws(self, examples: Examples) -> Sequence[tuple[int, Sequence[int]]] | None:
        """The rows that a batch draws, each with those that may come along. None: every row, alone."""
        return None

    def prepare(self, batch: Batch, tokenizer: Tokenizer) -> Batch:
        return batch

    def prior(self, labels: Sequence[Label]) -> Tensor | None:
        """The outputs that a new head should start from, where they depend on the labels."""
        return None

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """How far apart two outputs are, symmetrically, averaged over the batch."""

    @abstractmethod
    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """The loss against another model's estimates."""

    @property
    def match(self) -> Label | None:
        """The label that says that two texts belong together."""
        return None

    # Answering

    @abstractmethod
    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor: ...

    @abstractmethod
    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor: ...

    @abstractmethod
    def name(self, choices: Tensor) -> list[Label]: ...

    def decode(self, estimates: Tensor, threshold: Threshold = 0.5) -> list[Label]:
        return self.name(self.choose(estimates, threshold))

    def confidence(self, estimates: Tensor, choices: Tensor) -> Tensor | None:
        """The probability that each choice is right."""
        return None

    def calibrate(self, outputs: Tensor, labels: Sequence[Label], are_cosines: bool = False) -> Calibration:
        """Fitted on rows that the model has not been trained on."""
        return UNCALIBRATED

    def fit_threshold(self, estimates: Tensor, labels: Sequence[Label]) -> Threshold:
        return 0.5

    @property
    def is_scored_at_threshold(self) -> bool:
        """Whether its scores are those at the fitted threshold, rather than at 0.5."""
        return False

    # Scoring

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """What evaluation keeps of a batch's outputs: one small vector for each row."""
        return outputs

    @abstractmethod
    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores: ...

    def metrics(self, estimates: Tensor, labels: Sequence[Label], choices: Tensor | None = None) -> Scores:
        choices = self.choose(estimates) if choices is None else choices
        return {"metric": self.metric} | self.figures(estimates, choices, labels)

    def held_out_choices(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        """Each row's, at a threshold that was fitted on the other rows and so does not flatter it."""
        choices = self.choose(estimates)
        if self.is_scored_at_threshold and len(labels) > 1:
            for is_held in fold_masks(len(labels), FOLDS):
                others = [label for label, held in zip(labels, is_held.tolist(), strict=True) if not held]
                threshold = self.fit_threshold(estimates[~is_held], others)
                choices[is_held] = self.choose(estimates[is_held], threshold)
        return choices

    def details(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        """What a final evaluation adds. `constant_score` is the best main score of one answer for all."""
        return {"constant_score": 0.0}

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        """Where the default would mislead on these labels."""
        return None

    @abstractmethod
    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        """For each row, up to 1. Above 0 where the estimate speaks against the label."""

    # Exporting and describing

    @abstractmethod
    def fold(self, weight: Tensor, bias: Tensor, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """A last linear layer as other libraries need it: on the user's scale, or a logit for each class."""

    @abstractmethod
    def about(self, threshold: Threshold) -> dict[str, Any]:
        """What a program needs to decode an export's outputs."""

    @abstractmethod
    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        """What it predicts, to end a sentence."""
