"""What `sloth.load` returns: one saved model, or several that answer together."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from sloth.data.examples import Label, TaskSpec, Texts
from sloth.data.reading import cell_text, find_text_columns, read_examples
from sloth.data.scores import Scores
from sloth.data.tables import open_table
from sloth.errors import SlothError
from sloth.inference.ensemble import CHUNK, Ensemble, open_predictors, task_names
from sloth.inference.evaluation import score_with_intervals
from sloth.inference.predictor import Predictor


class Model:
    """A trained model or an ensemble. Where it has several tasks, name one with `task`."""

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self._predictors = predictors

    @property
    def tasks(self) -> list[str]:
        return task_names(self._predictors)

    @property
    def folder(self) -> Path:
        """The model folder; the first one, for an ensemble."""
        return self._predictors[0].saved.folder

    def classes(self, task: str | None = None) -> list[Label]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a task with scores."""
        return list(Ensemble(self._predictors, task).task.spec.classes)

    def predict(self, texts: Any, task: str | None = None) -> list[Label]:
        """A label or score for each text or pair of a list, or for each row of a DataFrame."""
        ensemble = Ensemble(self._predictors, task)
        return ensemble.decode(ensemble.estimate(_as_rows(texts, ensemble.task.spec)).estimates)

    def predict_proba(self, texts: Any, task: str | None = None) -> np.ndarray:
        """Calibrated probabilities, [rows, classes]."""
        ensemble = Ensemble(self._predictors, task)
        if not ensemble.task.spec.classes:
            raise SlothError(f"{ensemble.task.spec.name} gives scores, not classes. Use predict.")
        return ensemble.estimate(_as_rows(texts, ensemble.task.spec)).estimates.numpy()

    def evaluate(
        self,
        data: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        label: str | None = None,
    ) -> Scores:
        """Scores, and their 95% `intervals`, on a labelled file, list or DataFrame."""
        ensemble = Ensemble(self._predictors, task)
        examples = read_examples(data, ensemble.task.spec, labelled=True, text=text, label=label)
        return score_with_intervals(ensemble, examples, ensemble.estimate(examples.texts).estimates)

    def encode(self, texts: Iterable[str], task: str | None = None, *, normalize: bool = False) -> np.ndarray:
        """A siamese model's vectors, [texts, size]. With a `task`, after that head's projection, if any."""
        predictor = self._predictors[0]
        encoder = predictor.encoder
        if len(self._predictors) > 1 or encoder.name != "sbert":
            raise SlothError("Only a single siamese model has sentence vectors. Train one with model=sbert.")
        # Every head pools alike, so any task will do for the plain vectors.
        name = Ensemble(self._predictors, task or self.tasks[0]).task.spec.name
        rows = _as_rows(texts, TaskSpec(name, "regression", ("text",), "label"))
        chunks = []
        with torch.inference_mode():
            for start in range(0, len(rows), CHUNK):
                vectors = predictor.vectors(name, encoder.tokenizer.tokenize(rows[start : start + CHUNK]))
                if task or len(self.tasks) == 1:
                    vectors = encoder.head(name).project(vectors.to(encoder.device)).cpu()
                chunks.append((F.normalize(vectors) if normalize else vectors).numpy())
        return np.concatenate(chunks) if chunks else np.empty((0, 0), dtype=np.float32)

    def __repr__(self) -> str:
        return f"Model({[str(each.saved.folder) for each in self._predictors]}, tasks={self.tasks})"


def load(
    path: str | Path | Sequence[str | Path],
    *others: str | Path,
    device: str | None = None,
    int8: bool = False,
) -> Model:
    """Open a run folder or its model/. Several make an ensemble. `int8` is faster, and for the CPU only."""
    paths = [*([path] if isinstance(path, str | os.PathLike) else path), *others]
    if not paths:
        raise SlothError("sloth.load needs at least one run or model folder.")
    return Model(open_predictors(paths, device, int8))


def _as_rows(texts: Any, spec: TaskSpec) -> list[Texts]:
    if hasattr(texts, "columns"):
        table = open_table(texts)
        columns = find_text_columns(table, spec)
        return [tuple(cell_text(row[column]) for column in columns) for row in table.rows()]
    expected = "pairs, such as [('a', 'b')]" if spec.is_pair else "texts, such as ['a', 'b']"
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise SlothError(f"This model takes a list of {expected}.")
    rows = []
    for place, item in enumerate(texts):
        cells = list(item) if isinstance(item, list | tuple | np.ndarray) else [item]
        if len(cells) != len(spec.text_columns) or isinstance(item, dict):
            raise SlothError(f"This model takes a list of {expected}, and item {place} is not one of them.")
        rows.append(tuple(map(cell_text, cells)))
    return rows
