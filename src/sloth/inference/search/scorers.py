"""The two ways to score a (query, document) pair: by comparing vectors, or with the head of a task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from rich.progress import track

from sloth.console import log, stderr, with_progress
from sloth.data.collection import Hits
from sloth.data.tables import count_of
from sloth.errors import SlothError, suggest
from sloth.inference.ensemble import Ensemble, Scale
from sloth.models.store.saved import SavedModel
from sloth.runtime.decoding import sigmoid
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import TokenRow, in_chunks
from sloth.runtime.vectors import compare_pairs

Vectors = Mapping[SavedModel, np.ndarray]  # the pooled vectors of the sequences that each model has encoded
KNOWN_ENDS: dict[Scale, Scale] = {"probabilities": (0.0, 1.0), "cosines": (-1.0, 1.0)}


class Scorer(ABC):
    """Scores (query, document) pairs.

    Scoring has two steps, `sequences` and `score_vectors`, so that a server can encode the sequences in one
    batch with those of other requests. `score` and `rank` run both steps.

    Attributes:
        scale: The two ends of the scores, or what they are, such as "cosines" or "logits".
        squashes: Whether the scores are logits that were squashed into a bounded range.
    """

    scale: Scale
    squashes = False
    _pairs_scored = 0
    _pairs_truncated = 0

    @abstractmethod
    def sequences(self, pairs: Sequence[Texts]) -> dict[SavedModel, list[TokenRow]]:
        """Tokenize pairs, without truncating them.

        Args:
            pairs: The (query, document) pairs.

        Returns:
            The sequences that each model must encode. Every pair has the same number of them.
        """

    @abstractmethod
    def score_vectors(self, vectors: Vectors, pairs: Sequence[Texts]) -> np.ndarray:
        """Compute the pairs' scores from their encoded sequences.

        Args:
            vectors: The pooled vectors of what `sequences` returned.
            pairs: The same pairs.

        Returns:
            [pairs, 2]: each score, and the raw output that it came from, before any squashing or clipping.
        """

    def score(self, pairs: Sequence[Texts]) -> np.ndarray:
        """Score pairs.

        Args:
            pairs: The (query, document) pairs.

        Returns:
            One score for each pair, higher for a better match.
        """
        return self._scores_and_outputs(pairs)[:, 0]

    def rank(self, query: str, documents: Sequence[str]) -> Hits:
        """Order documents by their score for a query.

        Args:
            query: The query.
            documents: The documents to order.

        Returns:
            All the documents, best first.
        """
        return best_first(self._scores_and_outputs([(query, document) for document in documents]))

    @property
    def gives_logits(self) -> bool:
        """Whether the scores are logits."""
        return self.scale == "logits"

    def to_unit_range(self, scores: np.ndarray) -> np.ndarray:
        """Map scores onto 0 to 1: linearly if their scale is bounded, and otherwise by a sigmoid."""
        ends = KNOWN_ENDS.get(self.scale, self.scale)
        if isinstance(ends, str):
            return sigmoid(scores)
        low, high = ends
        return ((scores - low) / (high - low)).clip(0, 1)  # rounding can take a cosine just past 1

    def log_truncation(self) -> None:
        """Log how many pairs were truncated since the last call, if any were."""
        if self._pairs_truncated:
            log.info(
                f"Cut {self._pairs_truncated:,} of {count_of(self._pairs_scored, 'pair')} to the model's "
                "length, and scored those by their start."
            )
        self._pairs_scored = 0
        self._pairs_truncated = 0

    def _scores_and_outputs(self, pairs: Sequence[Texts]) -> np.ndarray:
        results = []
        # Only the documents count towards a chunk's size, because a query is held once for all its pairs.
        chunks = in_chunks(pairs, lambda pair: len(pair[1]))
        for chunk in with_progress(chunks, len(pairs), "Scored"):
            vectors = {}
            are_truncated = np.zeros(len(chunk), dtype=bool)
            for model, sequences in self.sequences(chunk).items():
                are_truncated |= model.is_truncated(sequences).reshape(len(chunk), -1).any(1)
                vectors[model] = model.pool(sequences)
            results.append(self.score_vectors(vectors, chunk))
            self._pairs_scored += len(chunk)
            self._pairs_truncated += int(are_truncated.sum())
        return np.concatenate(results or [np.empty((0, 2))])


class Embedder(Scorer):
    """Turns texts into vectors with a siamese model, and scores a pair by the similarity of its vectors.

    Args:
        model: The model.
        task: The task whose head and calibration apply.
        projects: Whether the vectors go through the projection of that task's head.

    Attributes:
        similarity: How vectors are compared: "cosine", "dot", "euclidean" or "manhattan".
        reads_whole_texts: Whether search and duplicate detection read a long text beyond the model's window.
        in_windows: Whether a long text's vector is the mean of its windows, and not that of its start.
        shows_progress: Whether to draw a progress bar. None draws one in a terminal, for many texts.
    """

    def __init__(self, model: SavedModel, task: str, projects: bool) -> None:
        self.model = model
        self.task = task
        self.projects = projects
        self.query_prompt, self.document_prompt = model.spec.side_prompts
        self.similarity = model.similarity
        self.scale = "cosines" if self.is_cosine else f"{self.similarity} similarities"
        self.reads_whole_texts = model.spec.long_texts != "cut"
        self.in_windows = model.spec.has_windows
        self.shows_progress: bool | None = None

    @property
    def is_cosine(self) -> bool:
        """Whether vectors are compared by their cosine."""
        return self.similarity == "cosine"

    @property
    def width(self) -> int:
        """The number of dimensions of a vector."""
        return self.project(np.zeros((1, self.model.network.width), dtype=np.float32)).shape[1]

    def with_windows(self, in_windows: bool) -> Self:
        """Make a copy that treats long texts in the given way, and shares this one's model.

        Args:
            in_windows: True averages a long text's windows, and False truncates it.

        Returns:
            The copy.
        """
        embedder = copy.copy(self)
        embedder.in_windows = in_windows
        return embedder

    def chunks(
        self,
        texts: Sequence[str],
        prompt: str | None,
        *,
        normalize: bool,
        width: int | None = None,
        size: int | None = None,
    ) -> Iterator[np.ndarray]:
        """Encode texts a chunk at a time, so that memory stays bounded.

        Args:
            texts: The texts to encode.
            prompt: What to put before each text. None uses the model's default.
            normalize: Whether to scale each vector to length 1.
            width: How many leading dimensions to keep. None keeps all.
            size: The largest number of texts to encode at once.

        Yields:
            The vectors of consecutive texts, [texts, width].
        """
        for rows in self._tokenize_in_chunks(texts, prompt, "Encoding"):
            step = size or len(rows)
            for start in range(0, len(rows), step):
                pooled = self.model.pool(rows[start : start + step], in_windows=self.in_windows)
                yield self.project(pooled, normalize=normalize, width=width)

    def embed(self, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Encode texts into vectors that are ready to compare.

        Args:
            texts: The texts to encode.
            prompt: What to put before each text. None uses the model's default.

        Returns:
            [texts, width]. The vectors have length 1 if the model compares by cosine.
        """
        vectors = np.empty((len(texts), self.width), dtype=np.float32)
        done = 0
        for chunk in self.chunks(texts, prompt, normalize=self.is_cosine):
            vectors[done : done + len(chunk)] = chunk
            done += len(chunk)
        return vectors

    def are_truncated(self, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Find the texts whose end is left out of their vector.

        Args:
            texts: The texts to check.
            prompt: What would be put before each text.

        Returns:
            A boolean for each text.
        """
        chunks = self._tokenize_in_chunks(texts, prompt, "Reading")
        flags = [self.model.is_truncated(rows, self.in_windows) for rows in chunks]
        return np.concatenate([np.empty(0, dtype=bool), *flags])

    def log_truncated_texts(self, are_truncated: np.ndarray, noun: str) -> None:
        """Log how many texts were truncated, if any were.

        Args:
            are_truncated: A boolean for each text.
            noun: What to call the texts, in the plural.
        """
        if are_truncated.any():
            log.info(
                f"Cut {are_truncated.sum():,} of {len(are_truncated):,} {noun} to the model's "
                f"{self.model.tokenizer.max_length:,} tokens, so their vectors hold only their start."
            )

    def project(self, pooled: np.ndarray, *, normalize: bool = False, width: int | None = None) -> np.ndarray:
        """Turn the encoder's pooled vectors into the vectors that a user gets.

        Args:
            pooled: [texts, hidden].
            normalize: Whether to scale each vector to length 1.
            width: How many leading dimensions to keep. None keeps all.

        Returns:
            [texts, width].
        """
        task = self.task if self.projects else None
        return self.model.project(task, pooled, normalize=normalize, width=width)

    def prompt_named(self, name: str | None) -> str | None:
        """Look up one of the model's prompts.

        Args:
            name: "query", "document", another name that the model defines, or None.

        Returns:
            The prompt's text, or None if `name` is None.

        Raises:
            SlothError: If the model has no prompt of that name.
        """
        prompts = {"query": self.query_prompt, "document": self.document_prompt}
        if self.model.spec.pipeline:
            prompts |= self.model.spec.pipeline.prompts
        if name is not None and name not in prompts:
            raise SlothError(f"The model has no prompt named {name:.100}. {suggest(name[:100], prompts)}")
        return prompts.get(name or "")

    def identity(self) -> dict[str, str]:
        """Return a fingerprint, which an index stores. Embedders that give the same vectors share it."""
        from sloth.models.store.identity import config_identity, weights_identity

        encoder = self.model.encoder
        model = f"{weights_identity(encoder)} {self.model.precision}"
        if self.projects:
            model += f" {self.task}"
        config = config_identity(encoder)
        if not self.is_cosine:
            config += " unscaled"
        return {"model": model.strip(), "config": config}

    def sequences(self, pairs: Sequence[Texts]) -> dict[SavedModel, list[TokenRow]]:
        """Tokenize each query and each document on its own, with its side's prompt."""
        return {self.model: [(text,) for row in self.model.tokenize_sides(pairs) for text in row]}

    def score_vectors(self, vectors: Vectors, pairs: Sequence[Texts]) -> np.ndarray:
        """Compare the two vectors of each pair. The similarity is both the score and the raw output."""
        sides = self.project(vectors[self.model], normalize=self.is_cosine)
        return compare_pairs(self.similarity, sides).repeat(2, axis=1)

    def _tokenize_in_chunks(
        self, texts: Sequence[str], prompt: str | None, title: str
    ) -> Iterator[list[TokenRow]]:
        chunks = list(in_chunks(texts, len))
        shows_bar = self.shows_progress
        if shows_bar is None:
            shows_bar = len(chunks) > 1 and stderr.is_terminal
        tracked: Iterable[list[str]]
        if shows_bar:
            tracked = track(chunks, title, console=stderr, transient=True)
        else:
            tracked = with_progress(chunks, len(texts), f"{title}:")
        for chunk in tracked:
            yield self.model.tokenizer.tokenize([(text,) for text in chunk], prompt)


class Reranker(Scorer):
    """Scores a pair with a task's head: its predicted score, or its probability of the positive class.

    Args:
        ensemble: The models that answer the task.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.spec = ensemble.spec
        self.scale = ensemble.scale
        self.squashes = ensemble.squashes

    def sequences(self, pairs: Sequence[Texts]) -> dict[SavedModel, list[TokenRow]]:
        """Tokenize the pairs as the task reads them."""
        # A task with no output scale is a search task, whose query and document each have their prompt.
        return self.ensemble.sequences(pairs, as_sides=self.spec.activation == "identity")

    def score_vectors(self, vectors: Vectors, pairs: Sequence[Texts]) -> np.ndarray:
        """Apply the task's head, and keep its last column: the only one, or that of the positive class."""
        scores, outputs = self.ensemble.finish(vectors, pairs)
        return np.stack([scores[:, -1], outputs[:, -1]], axis=1)


def best_first(scores_and_outputs: np.ndarray) -> Hits:
    """Order pairs by score. Scores can tie at the end of their scale, so the raw outputs break ties.

    Args:
        scores_and_outputs: [pairs, 2], from `Scorer.score_vectors`.

    Returns:
        The pairs' indices and scores, best first.
    """
    scores, outputs = scores_and_outputs.T
    order = np.lexsort((-outputs, -scores))
    return Hits(order, scores[order])
