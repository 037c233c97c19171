"""Classifying with no rows: a text gets the label whose name is nearest, or that it entails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sloth.console import log
from sloth.data.datasets.few_rows import as_words
from sloth.errors import SlothError
from sloth.inference.predictor import Predictor
from sloth.models.heads import Head, PrototypeHead
from sloth.models.store.opening import open_model
from sloth.models.tasks.classification import Classification
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.cells import is_sequence
from sloth.runtime.layouts import Layout
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow

TASK = "labels"
HYPOTHESIS = "This example is {}."  # as in Transformers' zero-shot pipeline
SHARPER = Calibration(temperature=0.5)  # texts lie further from a name than from their class's mean


def with_labels(predictor: Predictor, labels: Sequence[str]) -> Predictor:
    """The same backbone, with one task: these labels."""
    names = list(labels) if is_sequence(labels) else []
    are_words = all(isinstance(each, str) and as_words(each) for each in names)
    if not are_words or len(names) < 2 or len({*names}) != len(names):
        raise SlothError(f"The labels are a list of two or more different names, not {labels!r:.200}.")
    saved, encoder = predictor.saved, predictor.encoder
    name = saved.folder if (saved.folder / "model.json").is_file() else saved.spec.backbone
    task = Classification(TaskSpec(TASK, "multiclass", ("text",), "label", tuple(names)))

    def answering(head: Head, layout: Layout | None, calibration: Calibration) -> Predictor:
        spec = saved.spec.replace(tasks=[task.spec], calibration={TASK: calibration}, blends={}, lexicon=None)
        own = encoder.with_only(task, head, layout)
        return predictor.with_other_heads(replace(saved, spec=spec, baselines={}, encoder=own))

    if found := _by_entailment(predictor, names):
        return answering(*found, UNCALIBRATED)
    if not encoder.spec.is_siamese and not encoder.head_settings.prototypes:
        raise SlothError(
            f"Labels are compared by sentence vectors, which {name} does not make. "
            "Use an embedding model, such as minilm, or an NLI cross-encoder."
        )
    if any(task.has_classes for task in encoder.tasks.values()):
        log.info(
            f"With labels given, only the vectors of {name} are used: not its classes, nor its calibration."
        )
    rows = encoder.tokenizer.tokenize([(as_words(each),) for each in names])
    vectors = predictor.pool(rows)
    with torch.random.fork_rng([]):
        head = PrototypeHead(encoder.width, task, encoder.head_settings)
    head.start_from(vectors, torch.eye(len(names), dtype=torch.bool))
    return answering(head, None, SHARPER)


@dataclass(frozen=True, kw_only=True)
class Hypotheses(Layout):
    """A text, once before each label's hypothesis."""

    hypotheses: Sequence[TokenRow]

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        return [row + hypothesis for row in rows for hypothesis in self.hypotheses]

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], None]:
        return list(rows), None  # a predictor packs the sequences themselves


class EntailmentHead(Head):
    def __init__(self, head: Head, entailment: int, labels: int) -> None:
        super().__init__()
        self.head, self.pooling, self.entailment, self.labels = head, head.pooling, entailment, labels

    def forward(self, vectors: Tensor) -> Tensor:
        logits = self.head(vectors)
        if logits.shape[1] == 1:  # of the second of two classes
            return (logits if self.entailment else -logits).view(-1, self.labels)
        return logits[:, self.entailment].view(-1, self.labels)


def _by_entailment(predictor: Predictor, names: Sequence[str]) -> tuple[Head, Layout] | None:
    """None if the model is no cross-encoder with a class named entailment."""
    encoder, saved = predictor.encoder, predictor.saved
    for key, task in () if encoder.spec.is_siamese else encoder.tasks.items():
        places = [at for at, label in enumerate(task.spec.classes) if str(label).lower().startswith("entail")]
        if task.spec.is_pair and places:
            head = encoder.head(key)
            if saved.is_checkpoint and task.size == 1:  # sloth has kept only the difference of its logits
                head = open_model(saved.folder, [replace(task.spec, kind="multiclass")]).encoder.head(key)
            rows = encoder.tokenizer.tokenize([(HYPOTHESIS.format(name),) for name in names])
            return EntailmentHead(head, places[0], len(names)), Hypotheses(encoder.tokenizer, hypotheses=rows)
    return None
