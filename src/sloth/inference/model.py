"""What `sloth.load` returns: one saved model, or several that answer together."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from sloth.data.examples import Label, TaskSpec, Texts, for_python
from sloth.data.pipeline import Pipeline
from sloth.data.reading import as_rows, read_examples
from sloth.data.scores import Scores
from sloth.data.tables import ReadOptions
from sloth.data.tables.cells import is_sequence
from sloth.errors import SlothError, as_argument, options_spelled, suggest
from sloth.inference.ensemble import Ensemble, open_predictors, task_names
from sloth.inference.evaluation import score_with_intervals
from sloth.inference.predictor import CHUNK, Predictor
from sloth.inference.saved import SavedModel

READ_OPTIONS = [field.name for field in fields(ReadOptions)]


class Model:
    """A trained model or an ensemble. Where it has several tasks, name one with `task`."""

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self._predictors = predictors

    @property
    def tasks(self) -> list[str]:
        return task_names(self._predictors)

    def __reduce__(self) -> tuple[Any, ...]:
        """The weights travel, since a worker may not see the folder. Each copy starts its own cache."""
        return _restore, ([predictor.saved for predictor in self._predictors],)

    @property
    def folder(self) -> Path:
        """The model folder; the first one, for an ensemble."""
        return self._predictors[0].saved.folder

    @options_spelled(as_argument)
    def classes(self, task: str | None = None) -> list[Label]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a task with scores."""
        return list(Ensemble(self._predictors, task).task.spec.classes)

    @options_spelled(as_argument)
    def predict(
        self,
        texts: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        min_confidence: float | None = None,
        labels: Sequence[str] | None = None,
    ) -> list[Any]:
        """A label, a list of labels or a score for each text or pair of a list, or row of a table in memory.

        Below `min_confidence` the answer is None. An embedding model can choose among `labels`, by name.
        """
        ensemble, rows = self._read(texts, task, text, labels)
        ensemble.check_min_confidence(min_confidence)
        found = ensemble.columns(ensemble.estimate(rows), min_confidence=min_confidence)
        return list(map(for_python, found["prediction"]))

    @options_spelled(as_argument)
    def predict_proba(
        self,
        texts: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
    ) -> np.ndarray:
        """Calibrated probabilities, [rows, classes]."""
        ensemble, rows = self._read(texts, task, text, labels)
        if not ensemble.task.spec.classes:
            raise SlothError(f"{ensemble.task.spec.name} gives scores, not classes. Use predict.")
        return ensemble.estimate(rows).estimates.numpy()

    def _read(
        self, texts: Any, task: str | None, text: Sequence[str] | None, labels: Sequence[str] | None
    ) -> tuple[Ensemble, list[Texts]]:
        count = _count(text)
        if is_sequence(texts) and not hasattr(texts, "columns") and (texts := list(texts)):
            count = count or (
                1 if isinstance(texts[0], str) else len(list(texts[0])) if is_sequence(texts[0]) else None
            )
        ensemble = Ensemble(self._predictors, task, count, labels)
        return ensemble, as_rows(texts, ensemble.task.spec, text)

    @options_spelled(as_argument)
    def evaluate(
        self,
        data: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        label: str | None = None,
        min_confidence: float | None = None,
        labels: Sequence[str] | None = None,
        **options: Any,
    ) -> Scores:
        """Scores, and their 95% `intervals`, on a labelled file, list or DataFrame.

        `options` say how to read it: separator, encoding, header, quoting, decimal, sheet and missing.
        """
        if unknown := [name for name in options if name not in READ_OPTIONS]:
            raise SlothError(f"evaluate has no argument {unknown[0]}. {suggest(unknown[0], READ_OPTIONS)}")
        ensemble = Ensemble(self._predictors, task, _count(text), labels)
        ensemble.check_min_confidence(min_confidence)
        examples = read_examples(
            data, ensemble.task.spec, labelled=True, text=text, label=label, options=ReadOptions(**options)
        )
        return score_with_intervals(
            ensemble, examples, ensemble.estimate(examples.texts).estimates, None, min_confidence
        )

    @options_spelled(as_argument)
    def encode(
        self,
        texts: Iterable[str],
        task: str | None = None,
        *,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        text: Sequence[str] | None = None,
    ) -> np.ndarray:
        """A siamese model's vectors, [texts, size]. With a `task`, after that head's projection, if any.

        `normalize` and the prompt are the checkpoint's own, unless given.
        """
        predictor = self._predictors[0]
        encoder = predictor.encoder
        if len(self._predictors) > 1 or encoder.name != "sbert":
            raise SlothError("Only a single siamese model has sentence vectors. Train one with model=sbert.")
        pipeline = encoder.pipeline or Pipeline()
        if prompt_name is not None and prompt_name not in pipeline.prompts:
            hint = suggest(prompt_name, pipeline.prompts) if pipeline.prompts else "It has none."
            raise SlothError(f"The model has no prompt named {prompt_name}. {hint}")
        prompt = pipeline.prompts.get(prompt_name or "")
        normalize = pipeline.normalize if normalize is None else normalize
        # Every head pools alike, so any task will do for the plain vectors.
        name = Ensemble(self._predictors, task or self.tasks[0]).task.spec.name
        rows = as_rows(texts, TaskSpec(name, "regression", ("text",), "label"), text)
        chunks = []
        with torch.inference_mode():
            for start in range(0, len(rows), CHUNK):
                vectors = predictor.vectors(
                    name, encoder.tokenizer.tokenize(rows[start : start + CHUNK], prompt)
                )
                if task or len(self.tasks) == 1:
                    vectors = encoder.head(name).project(vectors.to(encoder.device)).cpu()
                chunks.append((F.normalize(vectors) if normalize else vectors).numpy())
        return np.concatenate(chunks) if chunks else np.empty((0, 0), dtype=np.float32)

    def __repr__(self) -> str:
        return f"Model({[str(each.saved.folder) for each in self._predictors]}, tasks={self.tasks})"


def _count(columns: Sequence[str] | None) -> int | None:
    return 1 if isinstance(columns, str) else len(columns) if columns else None


def _restore(members: Sequence[SavedModel]) -> Model:
    predictors = {id(saved): Predictor(saved) for saved in members}  # one that is named twice runs once
    return Model([predictors[id(saved)] for saved in members])


def load(
    path: str | Path | Sequence[str | Path],
    *others: str | Path,
    device: str | None = None,
    int8: bool = False,
) -> Model:
    """Open a run folder or its model/, a Transformers or sentence-transformers folder, or a hub id.

    Several make an ensemble. `int8` is faster, and for the CPU only.
    """
    paths: list[Any] = [*(path if is_sequence(path) else [path]), *others]
    for each in paths:
        if not isinstance(each, str | os.PathLike):
            raise SlothError(f"sloth.load takes the path of a run or model folder, not {each!r:.60}.")
    if not paths:
        raise SlothError("sloth.load needs at least one run or model folder.")
    return Model(open_predictors(paths, device, int8))
