"""What the tasks with classes share, be it one class to a row or several."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from sloth.data.scores import Scores, are_right
from sloth.data.splitting import rarest_classes
from sloth.data.tables import cell_text
from sloth.errors import SlothError
from sloth.models.tasks.late import Tensor, measures, torch
from sloth.models.tasks.task import Task
from sloth.runtime.calibration import Calibration
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

TEMPERATURES = (0.25, 10.0)
LISTED_CLASSES = 20
BINS = 512
SMOOTHING = 0.1  # of the logits' spread. The exact best F1 on a few dozen positives is mostly luck


class ClassTask(Task):
    has_classes = True

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.size = len(spec.classes)
        self.class_weights: Tensor | None = None
        self.places: dict[Label, int] = {label: place for place, label in enumerate(spec.classes)}

    def strata(self, labels: Sequence[Label], dev_fraction: float) -> Sequence[Hashable]:
        return rarest_classes(labels)

    @abstractmethod
    def marks(self, targets: Tensor) -> Tensor:
        """[rows, classes]: whether the row has the class."""

    @abstractmethod
    def balance(self, labels: Sequence[Label]) -> None:
        """Weigh the loss so that rare classes count as much as common ones."""

    def weights_on(self, device: "torch.device") -> Tensor | None:
        if self.class_weights is not None:
            self.class_weights = self.class_weights.to(device)
        return self.class_weights

    def from_class_logits(self, logits: Tensor) -> Tensor:
        """Outputs, from a logit for each class, as prototypes and oversampling give them."""
        if logits.shape[1] != self.size:
            raise SlothError(
                f"The kind {self.spec.kind} has no logit for each class. "
                "Set head.prototypes=false and dataset.oversample=false."
            )
        return logits

    def class_biases(self, logits: Tensor, marks: Tensor) -> Tensor:
        """What to add to logits that say only how near each class a row lies."""
        return logits.new_zeros(marks.shape[1])

    @abstractmethod
    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        """What calibration minimises. Unlike `loss`, it weighs all rows alike."""

    def fit_temperature(self, outputs: Tensor, labels: Sequence[Label]) -> float:
        from scipy.optimize import minimize_scalar

        outputs, targets = outputs.double(), self.targets(labels)
        # Rows without a mistake show only that about one in n + 2 is wrong (Laplace), and not that none is.
        least = 0 if self.has_sets else 1 / (len(labels) + 2)
        best = minimize_scalar(
            lambda log_temperature: abs(self.log_loss(outputs, targets, math.exp(log_temperature)) - least),
            bounds=np.log(TEMPERATURES),
            method="bounded",
        )
        return math.exp(best.x)

    def calibrate(self, outputs: Tensor, labels: Sequence[Label], are_cosines: bool = False) -> Calibration:
        scaled = Calibration(temperature=self.fit_temperature(outputs, labels))
        threshold = self.fit_threshold(self.estimate(outputs, scaled), labels)
        return scaled.model_copy(update={"threshold": threshold})

    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        """Means over the classes that are a label or a choice; for AP and AUROC, those with both sides."""
        targets = self.targets(labels)
        counts, truth = self.counts(choices, targets), self.marks(targets)
        by_class, occurs = _by_class(counts), counts.sum(0) > 0
        counted, rows = self._counted(occurs), counts[0] + counts[2]
        ranked = [_ranked(estimates[:, at], truth[:, at]) for at in counted if 0 < rows[at] < len(truth)]
        return {
            "accuracy": are_right(targets, choices).double().mean().item(),
            **{name: _mean(values[counted]) or 0.0 for name, values in by_class.items()},
            "macro_f1": _mean(by_class["f1"][occurs]) or 0.0,
            "average_precision": _mean([precision for precision, _ in ranked]),
            "auroc": _mean([area for _, area in ranked]),
        }

    def counts(self, choices: Tensor, targets: Tensor) -> np.ndarray:
        """[3, classes]: hits, false alarms and misses. torchmetrics would divide them in fp32."""
        return self._stat_scores(choices, targets).view(-1, 5)[:, [0, 1, 3]].T.numpy()

    def _stat_scores(self, choices: Tensor, targets: Tensor) -> Tensor:
        return measures.stat_scores(
            choices, targets, "multiclass", num_classes=len(self.places), average="none", validate_args=False
        )

    def _counted(self, occurs: np.ndarray) -> list[int]:
        return np.flatnonzero(occurs).tolist()

    def details(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        counts = self.counts(choices, self.targets(labels))
        by_class = _by_class(counts) | {"rows": counts[0] + counts[2]}
        flat = estimates.new_full((1, 1), 0.5).expand_as(estimates)
        commonest = self.targets([Counter(labels).most_common(1)[0][0]] * len(labels))
        constants = (commonest, self.choose(flat, threshold=0.0))  # F1 rewards saying yes to everything
        best = max(self.metrics(flat, labels, each)[self.metric] or 0.0 for each in constants)
        return {
            **({} if self.picks_by else {"constant_score": best}),
            "per_class": {
                cell_text(label): {name: values[place].item() for name, values in by_class.items()}
                for label, place in self.places.items()
            },
        }

    def fold(self, weight: Tensor, bias: Tensor, calibration: Calibration) -> tuple[Tensor, Tensor]:
        return weight / calibration.temperature, bias / calibration.temperature

    def listed(self, quote: Callable[[object], str]) -> str:
        more = len(self.spec.classes) - LISTED_CLASSES
        shown = ", ".join(map(quote, self.spec.classes[:LISTED_CLASSES]))
        return f"{shown} and {more:,} more" if more > 0 else shown


def most_accurate(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The most accurate threshold, unless its gain over 0.5 is within one standard error."""
    values = np.unique(probabilities)
    candidates = np.concatenate([[0.5], (values[1:] + values[:-1]) / 2])
    negatives, positives = np.sort(probabilities[~truth]), np.sort(probabilities[truth])
    right = negatives.searchsorted(candidates, "right") - positives.searchsorted(candidates, "right")
    best = np.lexsort((abs(candidates - 0.5), -right))[0]
    changed = np.count_nonzero((probabilities > candidates[best]) != (probabilities > 0.5))
    return float(candidates[best]) if right[best] - right[0] > math.sqrt(changed) else 0.5


def best_f1(probabilities: np.ndarray, truth: np.ndarray, of_both_classes: bool = False) -> float:
    """The peak of the smoothed F1; of several, the one nearest 0.5."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.special import expit, logit

    logits = logit(probabilities.clip(1e-15, 1 - 1e-15))
    if truth.all() or not truth.any() or (spread := logits.std()) < 1e-9:
        return 0.5
    span = logits.min() - spread / 2, logits.max() + spread / 2
    edges = np.linspace(*span, BINS + 1)
    misses, rejected = (
        gaussian_filter1d(
            np.histogram(logits[side], BINS, span)[0].astype(float),
            SMOOTHING * spread / (edges[1] - edges[0]),
        ).cumsum()
        for side in (truth, ~truth)
    )
    hits, errors = misses[-1] - misses, misses + rejected[-1] - rejected
    f1 = hits / (2 * hits + errors) + of_both_classes * rejected / (2 * rejected + errors)
    return float(expit(edges[1:][np.lexsort((abs(edges[1:]), -f1.round(9)))[0]]))


def _by_class(counts: np.ndarray) -> dict[str, np.ndarray]:
    hits, false_alarms, misses = counts
    errors = {"precision": false_alarms, "recall": misses, "f1": (false_alarms + misses) / 2}
    return {name: hits / np.maximum(hits + own, 0.5) for name, own in errors.items()}


def _ranked(scores: Tensor, truth: Tensor) -> tuple[float, float]:
    """Average precision and AUROC. Rows below every positive, which are most, need no sorting."""
    values, marks = scores.numpy().copy(), truth.numpy().copy()
    lowest, negatives = values[marks].min(), len(marks) - marks.sum()
    if lowest == values.max() == values.min():
        return float(marks.mean()), 0.5
    above = torch.from_numpy(np.flatnonzero(values >= lowest))
    pair, rivals = (scores[above], truth[above].long()), len(above) - marks.sum()
    area = measures.auroc(*pair, "binary", validate_args=False).item() if rivals else 1.0  # type: ignore[union-attr]
    precision = measures.average_precision(*pair, "binary", validate_args=False).item()  # type: ignore[union-attr]
    return precision, float(1 - (1 - area) * rivals / negatives)


def _mean(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None
