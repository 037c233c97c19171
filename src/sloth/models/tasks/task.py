"""What labels mean. Other code asks a task, and so works with any kind of it.

A head gives `outputs`: logits, or a score on the 0 to 5 scale. A task turns them into `estimates`,
probabilities or a score on the user's scale, which can be averaged across models. From those it makes
`choices`, the answers as tensors, and `decode` puts them in the user's own terms.

A new kind subclasses the nearest one and overrides what differs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any, ClassVar

from sloth.data.examples import Examples
from sloth.data.labels.column import LabelColumn
from sloth.data.scores import METRIC_ALIASES, Scores
from sloth.data.splitting import split_evenly
from sloth.errors import SlothError, suggest
from sloth.models.tasks.late import Batch, Step, Tensor, Tokenizer, torch
from sloth.runtime.calibration import UNCALIBRATED, Calibration, Threshold
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

FOLDS = 10
TOP_SCORE = 5.0  # every scale is mapped onto STS's, so losses and radii mean the same on any data


def fold_masks(rows: int, folds: int) -> list[Tensor]:
    """Which rows each fold holds out. They are random, and the same at every call."""
    dealt = torch.randperm(rows, generator=torch.Generator().manual_seed(0)) % folds
    return [dealt == fold for fold in dealt.unique()]


class Task(ABC):
    # What its rows are. Code outside tasks/ may ask these, and never the kind's name.
    has_classes: ClassVar[bool] = False  # in its spec. Its estimates are then a probability for each
    has_sets: ClassVar[bool] = False  # a label is any number of those classes
    has_queries: ClassVar[bool] = False  # a row is a query and a document, scored beside the query's others
    reads_tokens: ClassVar[bool] = False  # its head answers for tokens, so there is no answer for a row
    default_text_columns: ClassVar[tuple[str, ...]] = ("text",)

    # What `metric` may name, the default first: figures that are better the higher, up to 1.
    metric_names: tuple[str, ...]
    # More such figures, called as scikit-learn's are: f(truth, choices, sample_weight=) on arrays.
    # Resampling finds them here, so they get intervals and tests with no code elsewhere.
    own_metrics: ClassVar[Mapping[str, Callable[..., float]]] = {}

    # Its head
    size: int  # of the outputs
    start_bias: ClassVar[float] = 0.0  # of a new head's outputs
    siamese_join: ClassVar[str] = "difference"
    cosine_start: ClassVar[tuple[float, float] | None] = None  # a cosine's scale and boundary, if learnt
    cosine_scale: ClassVar[float] = TOP_SCORE  # if not

    # Its export
    problem_type: ClassVar[str | None]  # Transformers' name; None if no `fold` gives one of its heads
    decoding_code: str  # for the README: from `outputs`, which are estimates, to answers

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        # What a run sets, and a saved model does not keep.
        self.smoothing = 0.0
        self.criterion: Callable[[Tensor, Tensor], Tensor] | None = None  # in place of `loss`
        self.added: dict[str, Any] = {}  # torchmetrics' metrics
        self.picks_by: str | None = None  # one of those, in place of `metric`
        self.metric = METRIC_ALIASES.get(spec.metric or "", spec.metric) or self.metric_names[0]
        if self.metric not in self.metric_names:
            raise SlothError(
                f"metric={self.metric} does not fit {spec.name}, a {spec.kind} task. "
                + suggest("", self.metric_names)
            )

    # Reading labels

    @classmethod
    @abstractmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        """`spec`, with the classes or the scale that a train file's labels have."""

    @abstractmethod
    def read_column(self, column: LabelColumn) -> list[Label | None]:
        """Each row's label in the task's terms, or None where it has none."""

    @abstractmethod
    def read_label(self, label: Any) -> Label:
        """A label from a user's own loader, checked."""

    def read_labels(self, labels: Sequence[Any]) -> list[Label]:
        """Those of a batch, or none if it is only to be predicted."""
        return [] if all(label is None for label in labels) else list(map(self.read_label, labels))

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        """What a spec that a user wrote needs, and whether it has that."""
        return {f"the classes of a {spec.kind} task": bool(spec.classes) == cls.has_classes}

    def can_read(self, other: TaskSpec) -> bool:
        """Whether the other's rows are rows of this task too."""
        own = self.spec
        is_alike = own.kind == other.kind or {own.kind, other.kind} == {"binary", "multiclass"}
        return is_alike and own.is_pair == other.is_pair and {*other.classes} <= {*own.classes}

    def conflict(self, labels: Sequence[Label]) -> bool:
        """Whether these labels, of rows with the same texts, cannot all be right."""
        return len(set(labels)) > 1

    @abstractmethod
    def summary(self) -> str:
        """The kind, and in brackets how the labels were read."""

    # Splitting

    def split(
        self,
        examples: Examples,
        dev_fraction: float,
        seed: int,
        evens_out: bool = True,
        among: Set[int] | None = None,
    ) -> tuple[Examples, Examples]:
        """Train and dev, each in the file's order. Of the rows `among`, dev leaves half to learn from."""
        strata = self.strata(examples.labels, dev_fraction) if examples.labels else [None] * len(examples)
        return split_evenly(examples, strata, dev_fraction, seed, evens_out, among)

    @abstractmethod
    def strata(self, labels: Sequence[Label], dev_fraction: float) -> Sequence[Hashable]:
        """For each row, which rows it is like. Dev gets its share of each such group."""

    @staticmethod
    def scored_unit(row: Texts) -> Texts:
        """What a row is scored as a part of. No model is scored on one that it has trained on a part of."""
        return row

    def can_score(self, examples: Examples) -> bool:
        return True

    # Training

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
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over rows, each taken alone."""

    def training_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.criterion is None:
            return self.loss(outputs, targets)
        return self.criterion(*self.for_criterion(outputs, targets)).mean()

    def for_criterion(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """As torch's losses take them."""
        return outputs, targets.to(outputs.dtype)

    def batch_loss(self, step: Step) -> Tensor:
        """What a training step minimises. It sees the batch, and so can set rows against each other."""
        return step.task_loss(step.outputs)

    @abstractmethod
    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """How far apart two outputs are, symmetrically, averaged over the batch."""

    @abstractmethod
    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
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

    def with_cells(self, rows: Sequence[Texts]) -> Tensor:
        """Which rows a blend can answer by their categories and numbers too."""
        return torch.tensor(list(map(self.spec.has_cells, rows)))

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
    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        """The value of each metric, or None where it is undefined."""

    def metrics(self, estimates: Tensor, labels: Sequence[Label], choices: Tensor | None = None) -> Scores:
        choices = self.choose(estimates) if choices is None else choices
        scores = {"metric": self.picks_by or self.metric} | self.figures(estimates, choices, labels)
        for name, metric in self.own_metrics.items():
            value = float(metric(self.truth(labels).numpy(), choices.numpy()))
            scores[name] = None if math.isnan(value) else value
        return scores | self.added_scores(estimates, self.truth(labels))

    def added_scores(self, estimates: Tensor, truth: Tensor, **more: Tensor) -> Scores:
        """Every process has all the rows, so each metric is called once and never synchronised."""
        scores: Scores = {}
        for name, metric in self.added.items():
            is_by_class = estimates.ndim == 1 or self.size > 1 or getattr(metric, "num_classes", None)
            targets = truth.long() if truth.dtype == torch.bool else truth
            value = float(metric(estimates if is_by_class else estimates[:, -1], targets, **more))
            metric.reset()
            scores[name] = value if math.isfinite(value) else None
        ways = {
            name: {True: "max", False: "min"}.get(each.higher_is_better) for name, each in self.added.items()
        }
        return scores | ({"added": ways} if ways else {})

    def score(self, rows: Examples, outputs: Tensor, calibration: Calibration | None) -> Scores:
        """A split's metrics during training. With no `calibration`, thresholds are cross-validated on it."""
        estimates, labels = self.estimate(outputs), rows.labels or []
        if calibration is None:
            choices = self.held_out_choices(estimates, labels)
        elif self.is_scored_at_threshold:
            choices = self.choose(self.estimate(outputs, calibration), calibration.threshold)
        else:
            choices = self.choose(estimates)
        return self.metrics(estimates, labels, choices) | {"rows": len(outputs)}

    def scored_choices(self, estimates: Tensor, threshold: Threshold) -> Tensor:
        """Accuracy is given at the plain threshold, as the papers give it."""
        return self.choose(estimates, threshold if self.is_scored_at_threshold else 0.5)

    def held_out_choices(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        """Each row's, at a threshold that was fitted on the other rows and so does not flatter it."""
        choices = self.choose(estimates)
        if self.is_scored_at_threshold and len(labels) > 1:
            for is_held in fold_masks(len(labels), FOLDS):
                others = [label for label, held in zip(labels, is_held.tolist(), strict=True) if not held]
                threshold = self.fit_threshold(estimates[~is_held], others)
                choices[is_held] = self.choose(estimates[is_held], threshold)
        return choices

    def truth(self, labels: Sequence[Label]) -> Tensor:
        """The labels in the form of choices."""
        return self.targets(labels)

    def details(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        """What a final evaluation adds. `constant_score` is the best main score of one answer for all."""
        return {} if self.picks_by else {"constant_score": 0.0}

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        """Where the default would mislead on these labels."""
        return None

    @abstractmethod
    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        """For each row, up to 1. Above 0 where the estimate speaks against the label."""

    # Importing, exporting and describing

    @classmethod
    def adopt(
        cls, spec: TaskSpec, layer: Tensor, labels: list[str], is_regression: bool
    ) -> tuple[TaskSpec, Tensor] | None:
        """A checkpoint's last layer in this task's terms, or None if it answers something else.

        `layer` has a row for each of the checkpoint's `labels`: the weights, and then the bias.
        """
        return (spec, layer) if len(layer) == 1 and spec.activation else None

    @abstractmethod
    def fold(self, weight: Tensor, bias: Tensor, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """A last linear layer as other libraries need it: on the user's scale, or a logit for each class."""

    @abstractmethod
    def about(self, threshold: Threshold) -> dict[str, Any]:
        """What a program needs to decode an export's outputs."""

    @abstractmethod
    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        """What it predicts, to end a sentence."""
