"""A whole model, on NumPy: everything between a parsed row and its answer.

    rows -> layout -> tokens -> windows -> network -> blend with baselines -> calibration -> thresholds

Training's final scoring, evaluation, the server and an export all run this code. They differ only in the
`Network` that does the forward pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .baselines import Baseline
from .calibration import ENCODER, UNCALIBRATED, Calibration
from .decoding import Decoder, make_decoder
from .engine import NumpyNetwork
from .errors import SlothError, suggest
from .labels import Label
from .layouts import Layout, QueryDocument, make_layout
from .network import Network
from .rows import Texts
from .spec import PredictionSpec
from .task_spec import TaskSpec
from .tokenizer import Tokenizer, TokenRow, characters_in, in_chunks
from .unreadable import RowChecker
from .vectors import VectorCache, mean_of_windows, normalized


class Reading(NamedTuple):
    """A model's uncalibrated outputs for some rows, and which of the rows were truncated.

    Attributes:
        outputs: The blended logits or scores, [rows, outputs].
        truncated: For each row, whether some of its text was not read.
    """

    outputs: np.ndarray
    truncated: list[bool]

    def take(self, indices: Sequence[int]) -> "Reading":
        """Return the outputs and truncation flags of the rows with these indices."""
        return Reading(self.outputs[list(indices)], [self.truncated[index] for index in indices])


class Predictor:
    """A whole model: its tokenizer, its network, the baselines that are blended with it, and its calibration.

    Its methods take rows that a task's `Schema` has read. It caches pooled vectors, so the weights below
    its heads must not change once it has answered.

    Args:
        spec: The model's tasks, blends and calibration.
        tokenizer: The backbone's tokenizer.
        network: Runs the backbone and the heads.
        baselines: For each blended task, its baselines by name.

    Example:
        Given a `predictor` with the task `sentiment`:

            schema = predictor.task_spec("sentiment").schema
            rows = [schema.read({"text": "A lovely film."})]
            predictor.predict("sentiment", rows)
    """

    def __init__(
        self,
        spec: PredictionSpec,
        tokenizer: Tokenizer,
        network: Network,
        baselines: dict[str, dict[str, Baseline]] | None = None,
    ) -> None:
        self.spec = spec
        self.tokenizer = tokenizer
        self.network = network
        self.baselines = baselines or {}
        self._cache = VectorCache()
        if spec.pipeline:
            tokenizer.prompt = spec.pipeline.default_prompt or ""

    # The parts of a task. They are looked up each time, because training completes the spec in place.

    @property
    def task_names(self) -> list[str]:
        """The names of the tasks that the model answers."""
        return [task.name for task in self.spec.tasks]

    def task_spec(self, task: str) -> TaskSpec:
        """Return what a task reads and answers, or raise `SlothError` if the model has no such task."""
        for task_spec in self.spec.tasks:
            if task_spec.name == task:
                return task_spec
        raise SlothError(f"There is no task named {task}. {suggest(str(task), self.task_names)}")

    def layout(self, task: str) -> Layout:
        """Return the layout that turns a task's rows into sequences."""
        return make_layout(self.spec, self.task_spec(task), self.tokenizer)

    def decoder(self, task: str) -> Decoder:
        """Return the decoder that turns a task's outputs into answers."""
        return make_decoder(self.task_spec(task))

    def calibration(self, task: str) -> Calibration:
        """Return a task's temperature and thresholds."""
        return self.spec.calibration.get(task, UNCALIBRATED)

    # Answers

    def predict(self, task: str, rows: Sequence[Texts]) -> list[Label]:
        """Predict a class, a set of classes or a score for each row.

        Args:
            task: The task's name.
            rows: Rows that the task's schema has read.

        Returns:
            One answer for each row, at the task's fitted thresholds.
        """
        estimates = self.estimate(task, self.read(task, rows).outputs)
        return self.decoder(task).predict_labels(estimates, self.calibration(task).threshold)

    def predict_proba(self, task: str, rows: Sequence[Texts]) -> np.ndarray:
        """Predict calibrated probabilities. Those of a row that cannot be read are close to even odds.

        Args:
            task: The task's name.
            rows: Rows that the task's schema has read.

        Returns:
            [rows, classes] probabilities, or [rows, 1] scores if the task has no classes.
        """
        estimates = self.estimate(task, self.read(task, rows).outputs)
        if not self.spec.lexicon:
            return estimates
        return self.decoder(task).flatten_unreadable(estimates, self.are_unreadable(task, rows))

    def encode(
        self,
        texts: Sequence[str],
        task: str | None = None,
        *,
        prompt: str | None = None,
        normalize: bool | None = None,
        width: int | None = None,
    ) -> np.ndarray:
        """Compute a siamese model's sentence vectors.

        Args:
            texts: The texts to encode.
            task: The task whose head projects the vectors, if it has a projection. None skips the heads.
            prompt: What to put before each text. None uses the model's default.
            normalize: Whether to scale each vector to length 1. None does as the model's checkpoint did.
            width: How many leading dimensions to keep. None keeps all.

        Returns:
            [texts, width].
        """
        if normalize is None:
            normalize = bool(self.spec.pipeline and self.spec.pipeline.normalize)
        chunks = list(in_chunks(texts, len)) or [[]]
        vectors = []
        for chunk in chunks:
            pooled = self.pool(self.tokenizer.tokenize([(text,) for text in chunk], prompt))
            vectors.append(self.project(task, pooled, normalize=normalize, width=width))
        return np.concatenate(vectors)

    # The steps of an answer

    def read(self, task: str, rows: Sequence[Texts], in_windows: bool | None = None) -> Reading:
        """Run the network and the baselines over any number of rows, a chunk at a time.

        Args:
            task: The task's name.
            rows: Rows that the task's schema has read.
            in_windows: Whether to read long texts in windows. None does as the model's spec says.

        Returns:
            The blended outputs, and which rows were truncated.
        """
        outputs = np.empty((len(rows), self.decoder(task).size), dtype=np.float32)
        truncated: list[bool] = []
        for chunk in self._chunks_with_progress(rows):
            sequences = self.sequences(task, chunk)
            vectors = self.pool(sequences, in_windows=in_windows)
            start = len(truncated)
            outputs[start : start + len(chunk)] = self.outputs(task, vectors, chunk)
            by_row = self.is_truncated(sequences).reshape(len(chunk), -1)
            truncated += np.asarray(by_row.any(axis=1)).tolist()
        return Reading(outputs, truncated)

    def sequences(self, task: str, rows: Sequence[Texts], as_sides: bool = False) -> list[TokenRow]:
        """Tokenise rows into the sequences that the backbone reads for them, without truncating any.

        Args:
            task: The task's name.
            rows: Rows that the task's schema has read.
            as_sides: Whether the rows are (query, document) pairs, which get each side's prompt even if the
                task is no ranking.

        Returns:
            The same number of consecutive sequences for each row.
        """
        layout = self.layout(task)
        if as_sides:
            tokens = self.tokenize_sides(rows)
        else:
            tokens = layout.tokenize(self._checker(task).without_placeholders(rows))
        return layout.sequences(layout.orders(tokens))

    def tokenize_sides(self, pairs: Sequence[Texts]) -> list[TokenRow]:
        """Tokenise (query, document) pairs, with each side's prompt."""
        return QueryDocument(self.tokenizer, prompts=self.spec.side_prompts).tokenize(pairs)

    def pool(
        self, sequences: Sequence[TokenRow], remember: bool = True, in_windows: bool | None = None
    ) -> np.ndarray:
        """Encode each sequence as one vector.

        Args:
            sequences: Token ids without special tokens, of any length.
            remember: Whether to cache the vectors.
            in_windows: True averages the windows of a long sequence, and False truncates it. None does as
                the model's spec says.

        Returns:
            [sequences, width].
        """
        if self.tokenizer.all_fit(sequences):
            return self._pool_short(sequences, remember)
        if in_windows is None:
            in_windows = self.spec.has_windows
        if not in_windows:
            return self._pool_short(list(map(self.tokenizer.cut, sequences)), remember)
        windows, offsets = self.tokenizer.windows(sequences)
        return mean_of_windows(self._pool_short(windows, remember), offsets)

    def outputs(self, task: str, vectors: np.ndarray, rows: Sequence[Texts]) -> np.ndarray:
        """Apply a task's head, and blend its outputs with those of the baselines.

        Args:
            task: The task's name.
            vectors: The pooled vectors of the rows' `sequences`.
            rows: The rows, which the baselines read.

        Returns:
            Logits or scores, [rows, outputs].
        """
        outputs = self.layout(task).mean_over_orders(self.network.apply_head(task, vectors))
        baselines = self.baselines.get(task)
        if not baselines:
            return outputs
        parts = {name: baseline.outputs(rows) for name, baseline in baselines.items()}
        task_spec = self.task_spec(task)
        has_cells = np.array([task_spec.has_cells(row) for row in rows])
        return self.spec.blends[task].mix(parts | {ENCODER: outputs}, has_cells)

    def estimate(self, task: str, outputs: np.ndarray) -> np.ndarray:
        """Calibrate a task's outputs into [rows, classes] probabilities, or [rows, 1] scores."""
        return self.decoder(task).predict_proba(outputs, self.calibration(task))

    def project(
        self, task: str | None, pooled: np.ndarray, *, normalize: bool = False, width: int | None = None
    ) -> np.ndarray:
        """Turn pooled vectors into sentence vectors, optionally projected, shortened and normalised.

        The options are those of `encode`.
        """
        vectors = pooled
        if task is not None:
            vectors = self.network.project(task, pooled)
        vectors = vectors[:, :width]
        if normalize:
            return normalized(vectors)
        return vectors

    def vectors(self, layout: Layout, rows: Sequence[Texts]) -> np.ndarray:
        """Encode the sequences that any layout makes of some rows, as [sequences, width]."""
        chunks = self.chunks(rows)
        return np.concatenate([self.pool(layout.sequences(layout.tokenize(chunk))) for chunk in chunks])

    # What the model misses

    def is_truncated(self, sequences: Sequence[TokenRow], in_windows: bool | None = None) -> np.ndarray:
        """Return, for each sequence, whether `pool` leaves some of its tokens unread."""
        if self.tokenizer.all_fit(sequences):
            return np.zeros(len(sequences), dtype=bool)
        if in_windows is None:
            in_windows = self.spec.has_windows
        return np.array([self.tokenizer.is_truncated(sequence, in_windows) for sequence in sequences])

    def are_unreadable(self, task: str, rows: Sequence[Texts]) -> np.ndarray:
        """Return, for each row, whether it has a text that is nonsense to the model."""
        return self._checker(task).are_unreadable(rows)

    # Chunks and the cache

    @property
    def cost_per_token(self) -> int:
        """Roughly how many times longer than MiniLM the network takes for a token, and at least 1."""
        return 1

    def chunks(self, rows: Iterable[Texts]) -> Iterator[list[Texts]]:
        """Group rows into chunks of bounded size. A slow model gets smaller ones, to show its progress."""
        cost = self.cost_per_token
        return in_chunks(rows, lambda row: cost * characters_in(row))

    def forget(self) -> None:
        """Empty the caches of words and vectors, as before timing the model."""
        self.tokenizer.forget()
        self._cache.clear()

    def _chunks_with_progress(self, rows: Sequence[Texts]) -> Iterator[list[Texts]]:
        """Group rows into chunks. A subclass overrides this to log its progress."""
        return self.chunks(rows)

    def _checker(self, task: str) -> RowChecker:
        return RowChecker(self.task_spec(task), self.tokenizer, self.spec.lexicon)

    def _pool_short(self, sequences: Sequence[TokenRow], remember: bool) -> np.ndarray:
        if not sequences:
            return np.empty((0, self.network.width), dtype=np.float32)
        if isinstance(self.network, NumpyNetwork) and self.network.is_static:  # faster than the cache
            return self.network.pool_texts([token_ids for (token_ids,) in sequences])
        return self._cache.encode(sequences, self._run_network, remember)

    def _run_network(self, sequences: Sequence[TokenRow]) -> np.ndarray:
        return self.network.pool(list(map(self.tokenizer.join, sequences)))
