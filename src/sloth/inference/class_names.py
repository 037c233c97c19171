"""Zero-shot classification: a text gets the label whose name is nearest to it, or that it entails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sloth.console import log
from sloth.data.datasets.few_rows import as_words
from sloth.errors import SlothError
from sloth.models.store.opening import open_model
from sloth.models.store.saved import SavedModel
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.cells import is_sequence
from sloth.runtime.layouts import Layout, Single
from sloth.runtime.network import Network
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Joined, TokenRow
from sloth.runtime.vectors import normalized

LABELS_TASK = "labels"
HYPOTHESIS = "This example is {}."  # as in Transformers' zero-shot pipeline
COSINE_SCALE = 10.0  # as in a prototype head
NAME_CALIBRATION = Calibration(temperature=0.5)  # texts lie further from a name than from their class's mean

HeadFunction = Callable[[np.ndarray], np.ndarray]  # from pooled vectors to [rows, labels] logits


def with_labels(model: SavedModel, labels: Sequence[str]) -> SavedModel:
    """Make a classifier for some class names out of a model that was never trained on them.

    Args:
        model: An embedding model, or a cross-encoder with a class named entailment.
        labels: The class names.

    Returns:
        A model that shares the backbone, and whose one task is `LABELS_TASK`.

    Raises:
        SlothError: If the names are not two or more different words, or the model is of neither kind.
    """
    names = list(labels) if is_sequence(labels) else []
    are_words = all(isinstance(name, str) and as_words(name) for name in names)
    if not are_words or len(names) < 2 or len(set(names)) != len(names):
        raise SlothError(f"The labels are a list of two or more different names, not {labels!r:.200}.")

    entailment_task = _find_entailment_task(model)
    if entailment_task:
        hypotheses = model.tokenizer.tokenize([(HYPOTHESIS.format(name),) for name in names])
        layout = Hypotheses(model.tokenizer, hypotheses=hypotheses)
        head = _entailment_head(model, entailment_task, len(names))
        return ZeroShotModel(model, names, layout, head, UNCALIBRATED)
    return ZeroShotModel(model, names, Single(model.tokenizer), _cosine_head(model, names), NAME_CALIBRATION)


class ZeroShotModel(SavedModel):
    """A classifier that needs no training: another model's backbone, and a head made from class names."""

    def __init__(
        self,
        model: SavedModel,
        names: Sequence[str],
        layout: Layout,
        head: HeadFunction,
        calibration: Calibration,
    ) -> None:
        task = TaskSpec(LABELS_TASK, "multiclass", ("text",), "label", tuple(names))
        spec = model.spec.replace(
            tasks=[task], calibration={LABELS_TASK: calibration}, blends={}, lexicon=None
        )
        network = _NetworkWithHead(model.network, head)
        super().__init__(model.folder, spec, model.tokenizer, network, model.device, model.precision)
        self.is_checkpoint = model.is_checkpoint
        self._layout = layout

    def layout(self, task: str) -> Layout:
        return self._layout


@dataclass(frozen=True, kw_only=True)
class Hypotheses(Layout):
    """The input layout for zero-shot NLI, which pairs a text with each label's hypothesis in turn."""

    hypotheses: Sequence[TokenRow]

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        return [row + hypothesis for row in rows for hypothesis in self.hypotheses]


@dataclass(frozen=True)
class _NetworkWithHead:
    network: Network
    head: HeadFunction

    @property
    def width(self) -> int:
        return self.network.width

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        return self.network.pool(sequences)

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        return self.head(vectors)

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        return vectors


def _cosine_head(model: SavedModel, names: Sequence[str]) -> HeadFunction:
    """Make a head whose logits are a text's cosines to the class names."""
    model_name = model.spec.backbone if model.is_checkpoint else model.folder
    if not model.spec.is_siamese and not model.spec.head.prototypes:
        raise SlothError(
            f"Labels are compared by sentence vectors, which {model_name} does not make. "
            "Use an embedding model, such as minilm, or an NLI cross-encoder."
        )
    if any(task.classes for task in model.spec.tasks):
        log.info(
            f"With labels given, only the vectors of {model_name} are used: "
            "not its classes, nor its calibration."
        )
    name_vectors = normalized(model.pool(model.tokenizer.tokenize([(as_words(name),) for name in names])))
    return lambda vectors: COSINE_SCALE * (normalized(vectors) @ name_vectors.T)


def _find_entailment_task(model: SavedModel) -> TaskSpec | None:
    if model.spec.is_siamese:
        return None
    for task in model.spec.tasks:
        if task.is_pair and _entailment_index(task) is not None:
            return task
    return None


def _entailment_index(task: TaskSpec) -> int | None:
    for index, label in enumerate(task.classes):
        if str(label).lower().startswith("entail"):
            return index
    return None


def _entailment_head(model: SavedModel, task: TaskSpec, label_count: int) -> HeadFunction:
    """Make a head whose logit for each label is that of entailment, for the label's hypothesis."""
    network = model.network
    if model.is_checkpoint and model.decoder(task.name).size == 1:
        # Of a checkpoint's two logits, a binary task has kept only the difference.
        network = open_model(model.folder, [replace(task, kind="multiclass")]).network
    entailment = _entailment_index(task)

    def head(vectors: np.ndarray) -> np.ndarray:
        logits = network.apply_head(task.name, vectors)
        if logits.shape[1] == 1:  # that of the second of two classes
            logits = np.hstack([-logits, logits])
        return logits[:, entailment].reshape(-1, label_count)

    return head
