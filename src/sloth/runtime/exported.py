"""The whole model in an ONNX export, and the files that hold it."""

import json
import logging
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tokenizers

from .baselines import read_baselines
from .engine import make_network, read_weights
from .engine.traced import TracedNetwork
from .errors import SlothError, suggest
from .inputs import read_rows
from .labels import Class, for_python
from .network import Network
from .predictor import Predictor
from .rows import Texts
from .schema import InputColumn, Schema
from .spec import Pipeline, PredictionSpec
from .tokenizer import Tokenizer

RUNTIME_FORMAT = 1
SPEC_FILE = "runtime.json"
TOKENIZER_FILE = "tokenizer.json"
BASELINES_FILE = "baselines.safetensors"
# The network is either weights, from which the runtime builds its own graph...
WEIGHTS_FILE = "weights.safetensors"
INT8_WEIGHTS_FILE = "weights.int8.safetensors"
# ...or graphs that were traced from torch.
ENCODER_FILE = "encoder.onnx"
INT8_ENCODER_FILE = "encoder.int8.onnx"
HEAD_FILE = "head.onnx"
PROJECTION_FILE = "projection.onnx"

ONE_TEXT = Schema((InputColumn("text", "text", "text"),))

log = logging.getLogger(__name__)
Content = TypeVar("Content")


class ExportedModel:
    """One task of a model, with the answers that `sloth predict` gives. `load` returns one.

    Its methods take `task` as those of `sloth.Model` do, so that code can switch between the two.

    Args:
        predictor: The whole model.

    Attributes:
        predictor: The same, for the steps of a prediction.
        task: The task's name.
        columns: The names of the columns that it reads.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        (self._task_spec,) = predictor.spec.tasks
        self._schema = self._task_spec.schema
        self.task = self._task_spec.name
        self.columns = self._schema.names

    def __repr__(self) -> str:
        return f"ExportedModel(task={self.task!r}, columns={self.columns})"

    def classes(self, task: str | None = None) -> list[Class]:
        """List the classes, in the order of the columns of `predict_proba`. A regressor has none."""
        self._check_task(task)
        return list(self._task_spec.classes)

    def predict(self, texts: Any, task: str | None = None, *, decimal: str | None = None) -> list[Any]:
        """Predict a label, a list of labels or a score for each row.

        Args:
            texts: A list of texts, of pairs or of dicts; a dict of columns; a table of pandas, Polars or
                Arrow; or one row as a dict. Columns have the names that they had in training.
            task: The export's task. It may be left out.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            One answer for each row, at the thresholds that training fitted.

        Raises:
            SlothError: If a row lacks a column that the model reads, or a filled cell cannot be read.
        """
        rows = self._read(texts, task, decimal)
        unreadable_count = np.count_nonzero(self.predictor.are_unreadable(self.task, rows))
        if unreadable_count:
            log.warning(
                f"The model cannot read {unreadable_count:,} of these {len(rows):,} rows, "
                "so it only guesses them."
            )
        return list(map(for_python, self.predictor.predict(self.task, rows)))

    def predict_proba(self, texts: Any, task: str | None = None, *, decimal: str | None = None) -> np.ndarray:
        """Predict calibrated probabilities. Those of a row that the model cannot read are near even odds.

        Args:
            texts: The rows, in any form that `predict` takes.
            task: The export's task. It may be left out.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            An array of shape [rows, classes], in the order of `classes`.

        Raises:
            SlothError: If the task has scores and no classes, or a row cannot be read.
        """
        if not self._task_spec.classes:
            raise SlothError(f"{self.task} gives scores, not classes. Use predict.")
        return self.predictor.predict_proba(self.task, self._read(texts, task, decimal))

    def encode(
        self,
        texts: Any,
        task: str | None = None,
        *,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        width: int | None = None,
    ) -> np.ndarray:
        """Compute a siamese model's sentence vectors, through its head's projection if it has one.

        Args:
            texts: A list of texts, or one text.
            task: The export's task. It may be left out.
            normalize: Whether to scale each vector to length 1. The default is the checkpoint's own choice.
            prompt_name: The name of the checkpoint's prompt to put before each text, such as `query`.
            width: How many leading dimensions to keep, before any scaling.

        Returns:
            An array of shape [texts, width], or one vector if `texts` is a string.

        Raises:
            SlothError: If this is a cross-encoder, or an argument is out of range.
        """
        if isinstance(texts, str):
            return self.encode([texts], task, normalize=normalize, prompt_name=prompt_name, width=width)[0]
        self._check_task(task)
        if not self.predictor.spec.is_siamese:
            raise SlothError("Only a siamese model has sentence vectors. Train one with model=sbert.")
        if width is not None:
            full_width = self.predictor.encode([], self.task).shape[1]
            if not (isinstance(width, int) and 0 < width <= full_width):
                raise SlothError(f"width is a whole number from 1 to {full_width}, not {width!r}.")

        sentences = [text for (text,) in read_rows(texts, ONE_TEXT)]
        prompt = self._prompt(prompt_name)
        return self.predictor.encode(sentences, self.task, prompt=prompt, normalize=normalize, width=width)

    def _read(self, texts: Any, task: str | None, decimal: str | None) -> list[Texts]:
        self._check_task(task)
        return read_rows(texts, self._schema, decimal)

    def _check_task(self, task: str | None) -> None:
        if task not in (None, self.task):
            raise SlothError(f"This export holds only the task {self.task}. Export {task} with --task.")

    def _prompt(self, name: str | None) -> str | None:
        if name is None:
            return None
        query_prompt, document_prompt = self.predictor.spec.side_prompts
        pipeline = self.predictor.spec.pipeline or Pipeline()
        prompts = {"query": query_prompt, "document": document_prompt} | pipeline.prompts
        if name not in prompts:
            raise SlothError(f"The model has no prompt named {name}. {suggest(str(name), prompts)}")
        return prompts[name]


def read_export(path: str | PathLike[str], int8: bool) -> ExportedModel:
    """Open an ONNX export as a model that predicts, with its baselines and calibration.

    The package's `load` describes the arguments.
    """
    folder = Path(path).expanduser()
    if not (folder / SPEC_FILE).is_file():
        raise SlothError(
            f"{folder} has no {SPEC_FILE}. Give a folder that `sloth export --format onnx` wrote, "
            "and export the model again if an earlier release did."
        )
    stored = _read_file(folder / SPEC_FILE, lambda file: dict(json.loads(file.read_bytes())))
    if stored.get("format") != RUNTIME_FORMAT:
        raise SlothError(f"{folder} is from another release. Use the sloth_runtime inside that folder.")
    spec = _read_file(folder / SPEC_FILE, lambda _: PredictionSpec.model_validate(stored))
    backend = _read_file(folder / TOKENIZER_FILE, lambda file: tokenizers.Tokenizer.from_file(str(file)))

    baselines = {}
    (task,) = spec.tasks
    blend = spec.blends.get(task.name)
    if blend and blend.baselines:
        baselines[task.name] = _read_file(
            folder / BASELINES_FILE, lambda file: read_baselines(read_weights(file), task, blend.baselines)
        )
    network = _read_network(folder, stored, int8)
    return ExportedModel(Predictor(spec, Tokenizer(backend, spec.max_length), network, baselines))


def _read_network(folder: Path, stored: dict[str, Any], int8: bool) -> Network:
    weights_file = folder / WEIGHTS_FILE
    encoder_file = folder / ENCODER_FILE
    if int8:
        weights_file = folder / INT8_WEIGHTS_FILE
        encoder_file = folder / INT8_ENCODER_FILE

    graphs = stored.get("graphs")
    if graphs is None:
        network = make_network(stored, _read_file(weights_file, read_weights), owner=str(folder))
        assert network is not None
        return network

    projection_file = None
    if graphs["has_projection"]:
        projection_file = folder / PROJECTION_FILE
    traced = TracedNetwork(encoder_file, folder / HEAD_FILE, projection_file, graphs["width"])
    for file in filter(None, (encoder_file, folder / HEAD_FILE, projection_file)):
        _read_file(file, traced.session)
    return traced


def _read_file(file: Path, read: Callable[[Path], Content]) -> Content:
    try:
        return read(file)
    except ImportError:
        raise
    except Exception as error:  # tokenizers and ONNX Runtime raise nothing more specific
        raise SlothError(f"{file} is missing or damaged ({error}). Copy the export again.") from error
