"""One of several classes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sloth.data.examples import Examples
from sloth.data.labels.classes import check_varies, find_classes, match_classes, negative_first
from sloth.data.labels.column import LabelColumn
from sloth.data.tables import cell_text
from sloth.errors import SlothError, setting
from sloth.models.tasks.classes import ClassTask, best_f1, most_accurate
from sloth.models.tasks.late import F, Tensor, torch
from sloth.runtime.calibration import UNCALIBRATED, Calibration, OutOfDistributionCalibration, Threshold
from sloth.runtime.labels import Class, Label
from sloth.runtime.task_spec import TaskSpec

UNEVEN = 3  # how many times as common as the rarest the commonest class is, when accuracy starts to mislead
MOST_REPEATS = 4  # of a rare class's rows. A few rows drawn more often would only be learnt by heart
# Familiarity is a half this many standard deviations below the mean top logit, and falls off so fast.
STRANGE, FALL_OFF = 3.0, 0.5


class Classification(ClassTask):
    metric_names: tuple[str, ...] = ("accuracy", "f1", "macro_f1", "average_precision")
    problem_type: ClassVar[str | None] = "single_label_classification"
    decoding_code = '[model.about["classes"][place] for place in outputs.argmax(1)]'
    repeats: Tensor | None = None  # how often each class's rows are drawn

    @classmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        """Numbers come in their order, and words in the alphabet's."""
        check_varies(column)
        return replace(spec, classes=tuple(find_classes(column)))

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        return list(map(match_classes(column, self.spec.classes).get, column.texts))

    def read_label(self, label: Any) -> Label:
        if label not in self.spec.classes:
            raise SlothError(
                f"The label {label!r} is none of the classes of {self.spec.name}: "
                f"{list(self.spec.classes)!r:.200}."
            )
        return label

    def summary(self) -> str:
        classes = self.spec.classes
        may_be_ratings = len(classes) >= 5 and all(type(label) is int for label in classes)
        hint = (
            "; for ordered ratings, consider kind ordinal or regression"
            if may_be_ratings and type(self) is Classification
            else ""
        )
        return f"{self.spec.kind} ({len(classes):,} classes{hint})"

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return torch.tensor([self.places[label] for label in labels], dtype=torch.int64)

    def marks(self, targets: Tensor) -> Tensor:
        return targets[:, None] == torch.arange(len(self.places))

    def balance(self, labels: Sequence[Label]) -> None:
        counts = self.targets(labels).bincount(minlength=len(self.places))
        self.class_weights = len(labels) / (counts.count_nonzero() * counts.clamp(min=1))

    def oversample(self, labels: Sequence[Label]) -> None:
        """Draw each class about half as often as the commonest, or as it comes if that is more."""
        counts = self.targets(labels).bincount(minlength=len(self.places))
        self.repeats = (counts.max() / (2 * counts.clamp(min=1))).round().clamp(1, MOST_REPEATS)

    def draws(self, examples: Examples) -> list[tuple[int, Sequence[int]]] | None:
        if self.repeats is None or examples.labels is None:
            return None
        rows = torch.repeat_interleave(self.repeats.cpu().long()[self.targets(examples.labels)])
        return [(row, ()) for row in rows.tolist()]

    def prior(self, labels: Sequence[Label]) -> Tensor | None:
        """Even odds, as the loss sees them."""
        return None if self.repeats is None else self.from_class_logits(-self.repeats.log()[None])[0]

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)

    def tempered(self, outputs: Tensor, temperature: float) -> Tensor:
        """Log-probabilities. Dividing the outputs could reorder the classes, where they are not logits."""
        return (self.log_probabilities(outputs) / temperature).log_softmax(-1)

    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        return F.nll_loss(self.tempered(outputs, temperature), targets).item()

    def as_drawn(self, outputs: Tensor) -> Tensor:
        """Log-probabilities at the odds of oversampled batches, so that the outputs keep the file's."""
        estimates = self.log_probabilities(outputs)
        if self.repeats is None:
            return estimates
        self.repeats = self.repeats.to(outputs.device)
        return (estimates + self.repeats.log()).log_softmax(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        weights, estimates = self.weights_on(outputs.device), self.as_drawn(outputs)
        # Divided by the rows, not by their weights, so that a batch gives the same however it is split.
        total = F.cross_entropy(estimates, targets, weights, reduction="sum", label_smoothing=self.smoothing)
        return total / len(targets)

    def for_criterion(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A logit for each class, even of two."""
        return self.log_probabilities(outputs) if self.size < len(self.places) else outputs, targets

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        p, q = self.log_probabilities(outputs), self.log_probabilities(others)
        return ((p.exp() - q.exp()) * (p - q)).sum(-1).mean()  # KL(p, q) + KL(q, p)

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        teacher = (estimates.log() / temperature).softmax(-1)
        student = self.tempered(outputs, temperature)
        return F.kl_div(student, teacher, reduction="batchmean") * temperature**2

    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        probabilities = self.tempered(outputs.double(), calibration.temperature).exp()
        if not (known := calibration.familiarity):
            return probabilities
        # A softmax sees only which class is nearest. Far from all of them, the answer tends to a guess.
        familiar = ((outputs.double().amax(-1, keepdim=True) - known.half_at) / known.width).sigmoid()
        return familiar * probabilities + (1 - familiar) / len(self.places)

    def calibrate(self, outputs: Tensor, labels: Sequence[Label], are_cosines: bool = False) -> Calibration:
        calibration, top = super().calibrate(outputs, labels), outputs.double().amax(-1)
        if are_cosines and self.size == len(self.places) and (spread := top.std(correction=0).item()) > 1e-3:
            known = OutOfDistributionCalibration(
                half_at=top.mean().item() - STRANGE * spread, width=FALL_OFF * spread
            )
            return calibration.model_copy(update={"familiarity": known})
        return calibration

    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor:
        return estimates.argmax(-1)

    def name(self, choices: Tensor) -> list[Label]:
        return [self.spec.classes[place] for place in choices.tolist()]

    def confidence(self, estimates: Tensor, choices: Tensor) -> Tensor:
        return estimates.gather(1, choices[:, None])[:, 0]

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        counts = Counter(labels).values()
        is_uneven = max(counts) >= UNEVEN * min(counts)
        return "macro_f1" if is_uneven and self.metric_names[0] == "accuracy" else None

    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        return estimates.amax(-1) - self.confidence(estimates, self.targets(labels))

    @classmethod
    def adopt(
        cls, spec: TaskSpec, layer: Tensor, labels: list[str], is_regression: bool
    ) -> tuple[TaskSpec, Tensor] | None:
        order = _places_among(labels, spec.classes)
        if order is None or cls.problem_type is None:
            return None
        return spec, cls(spec).from_class_logits(layer[order].T).T

    def about(self, threshold: Threshold) -> dict[str, Any]:
        return {"classes": self.spec.classes}

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        return f"one of {self.listed(quote)}"


class Binary(Classification):
    """Two classes share one logit, which makes the loss binary cross-entropy."""

    cosine_start = (10.0, 0.7)
    decoding_code = '[model.about["classes"][int(p > model.about["threshold"])] for p in outputs[:, 1]]'

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.size = 1

    @classmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        if len(classes := super().pose(spec, column).classes) > 2:
            raise SlothError(
                f"A binary task has two classes, and {column.name} has {len(classes):,}. "
                f"Pass {setting('kind', 'multiclass')}."
            )
        return replace(spec, classes=negative_first(*classes))

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        return {f"the classes of a {spec.kind} task": len(spec.classes) == 2}

    def summary(self) -> str:
        return "binary ({} or {}, the positive class)".format(*map(cell_text, self.spec.classes))

    @property
    def match(self) -> Label | None:
        return self.spec.classes[1] if self.spec.is_pair else None

    def from_class_logits(self, logits: Tensor) -> Tensor:
        return logits[:, 1:] - logits[:, :1]

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return F.pad(outputs, (1, 0)).log_softmax(-1)

    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor:
        return (estimates[:, 1] > estimates.new_tensor(threshold)).long()

    def fit_threshold(self, estimates: Tensor, labels: Sequence[Label]) -> Threshold:
        pair = estimates[:, 1].numpy(), self.targets(labels).bool().numpy()
        return (
            best_f1(*pair, self.metric == "macro_f1") if self.is_scored_at_threshold else most_accurate(*pair)
        )

    @property
    def is_scored_at_threshold(self) -> bool:
        return self.metric != "accuracy"

    def _counted(self, occurs: np.ndarray) -> list[int]:
        return [1]

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        metric = super().better_metric(labels)
        return "f1" if metric and 2 * self.targets(labels).sum() < len(labels) else metric

    @classmethod
    def adopt(
        cls, spec: TaskSpec, layer: Tensor, labels: list[str], is_regression: bool
    ) -> tuple[TaskSpec, Tensor] | None:
        if len(layer) == 1:
            return None if is_regression else (spec, layer)
        return super().adopt(spec, layer, labels, is_regression)

    def fold(self, weight: Tensor, bias: Tensor, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """The first class's logit is always 0."""
        return super().fold(F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0)), calibration)

    def about(self, threshold: Threshold) -> dict[str, Any]:
        return super().about(threshold) | {"threshold": threshold}

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        rule = calibration and f". It answers {quote(self.spec.classes[1])} above {calibration.threshold:.3f}"
        return super().describe(quote, calibration) + (rule or "")


def _places_among(labels: list[str], classes: Sequence[Class]) -> list[int] | None:
    """A checkpoint's place of each class: by name in any case, or by number."""
    if len(classes) != len(labels):
        return None
    for spell in (str, lambda label: str(label).casefold()):
        names = [spell(label) for label in labels]
        if sorted(names) == sorted(map(spell, classes)):
            return [names.index(spell(label)) for label in classes]
    numbers = [str(int(label) if isinstance(label, bool) else label) for label in classes]
    return list(map(int, numbers)) if sorted(numbers) == sorted(map(str, range(len(labels)))) else None
