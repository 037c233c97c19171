"""Classifying with no rows: a text gets the label whose name is nearest."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from sloth.console import log
from sloth.data.examples import TaskSpec
from sloth.data.scores import UNCALIBRATED, Calibration
from sloth.datasets.few_rows import as_words
from sloth.errors import SlothError
from sloth.inference.entailment import by_entailment
from sloth.inference.predictor import Predictor
from sloth.nn.heads import Head, PrototypeHead
from sloth.nn.layouts import Layout
from sloth.tables.cells import is_sequence
from sloth.tasks.classification import Classification

TASK = "labels"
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

    if found := by_entailment(predictor, names):
        return answering(*found, UNCALIBRATED)
    if encoder.name != "sbert" and not encoder.head_settings.prototypes:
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
