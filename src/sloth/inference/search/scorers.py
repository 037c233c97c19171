"""The two ways in which a model says how well a document answers a query."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sloth.console import log, stderr, with_progress
from sloth.data.collection import Hits
from sloth.data.tables import count_of
from sloth.errors import SlothError, suggest
from sloth.inference.ensemble import Ensemble
from sloth.inference.predictor import Predictor
from sloth.models.similarity import compare_pairs
from sloth.models.store.identity import config_identity, weights_identity
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import TokenRow, in_chunks

Vectors = Mapping[Predictor, Tensor]  # of the sequences that each model has read


class Scorer(ABC):
    """Scoring has two steps, so that a server can batch the reading in between with other requests'."""

    gives_logits = False  # whether its scores are logits
    squashes = False  # whether they were made from logits
    pairs_read = pairs_cut = 0

    @abstractmethod
    def sequences(self, pairs: Sequence[Texts]) -> dict[Predictor, list[TokenRow]]:
        """What each model must read: as many for each pair, and not yet cut."""

    @abstractmethod
    def finish(self, vectors: Vectors, pairs: Sequence[Texts]) -> Tensor:
        """[pairs, 2]: the score, and the output that it came from, before any squashing or clipping."""

    def score(self, pairs: Sequence[Texts]) -> np.ndarray:
        return self._read(pairs)[:, 0].numpy()

    def rank(self, query: str, documents: Sequence[str]) -> Hits:
        return best_first(self._read([(query, text) for text in documents]))

    def tell_of_cuts(self) -> None:
        if self.pairs_cut:
            log.info(
                f"Cut {self.pairs_cut:,} of {count_of(self.pairs_read, 'pair')} to the model's length, "
                "and scored those by their start."
            )
        self.pairs_read = self.pairs_cut = 0

    def _read(self, pairs: Sequence[Texts]) -> Tensor:
        found = []
        chunks = in_chunks(pairs, lambda pair: len(pair[1]))  # a query is held once for all its pairs
        for own in with_progress(chunks, len(pairs), "Scored"):
            vectors, is_cut = {}, np.zeros(len(own), dtype=bool)
            for model, sequences in self.sequences(own).items():
                is_cut |= model.is_truncated(sequences).reshape(len(own), -1).any(1)
                vectors[model] = model.pool(sequences)
            found.append(self.finish(vectors, own))
            self.pairs_read, self.pairs_cut = self.pairs_read + len(own), self.pairs_cut + int(is_cut.sum())
        return torch.cat(found or [torch.empty(0, 2)])


class Embedder(Scorer):
    """A siamese model's vectors. If it `projects`, they are those that the head of `task` compares."""

    def __init__(self, predictor: Predictor, task: str, projects: bool) -> None:
        self.predictor, self.encoder, self.task, self.projects = predictor, predictor.encoder, task, projects
        self.query_prompt, self.document_prompt = self.encoder.side_prompts
        self.reads_all = self.encoder.spec.long_texts != "cut"  # in a search, and for duplicates
        self.in_windows = self.encoder.has_windows
        self.similarity = predictor.saved.similarity
        self.shows_progress: bool | None = None  # None: in a terminal, for many texts

    @property
    def is_cosine(self) -> bool:
        return self.similarity == "cosine"

    def clipped(self, scores: Any) -> Any:
        """Rounding may carry a cosine past 1."""
        return scores.clip(-1, 1) if self.is_cosine else scores

    def reading(self, *, in_windows: bool) -> Self:
        twin = copy.copy(self)
        twin.in_windows = in_windows
        return twin

    def chunks(
        self,
        texts: Sequence[str],
        prompt: str | None,
        *,
        normalize: bool,
        width: int | None = None,
        size: int | None = None,
    ) -> Iterator[np.ndarray]:
        """`size` is the most texts that are read at once."""
        for rows in self._tokenized(texts, prompt, "Encoding"):
            step = size or len(rows)
            for start in range(0, len(rows), step):
                pooled = self.predictor.pool(rows[start : start + step], in_windows=self.in_windows)
                yield self.project(pooled, normalize=normalize, width=width).numpy()

    def directions(self, texts: Sequence[str], prompt: str | None = None) -> Tensor:
        """The vectors to compare: for a cosine, of length 1."""
        vectors, done = torch.empty(len(texts), self.width), 0
        for chunk in self.chunks(texts, prompt, normalize=self.is_cosine):
            vectors[done : done + len(chunk)] = torch.from_numpy(chunk)
            done += len(chunk)
        return vectors

    def are_cut(self, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Whether each text is longer than what its vector is made from."""
        chunks = self._tokenized(texts, prompt, "Reading")
        parts = (self.predictor.is_truncated(rows, self.in_windows) for rows in chunks)
        return np.concatenate([np.empty(0, dtype=bool), *parts])

    def tell_of_cut_texts(self, are_cut: np.ndarray, plural: str) -> None:
        if are_cut.any():
            log.info(
                f"Cut {are_cut.sum():,} of {len(are_cut):,} {plural} to the model's "
                f"{self.encoder.tokenizer.max_length:,} tokens, so their vectors hold only their start."
            )

    def _tokenized(self, texts: Sequence[str], prompt: str | None, title: str) -> Iterator[list[TokenRow]]:
        chunks = list(in_chunks(texts, len))
        shows = len(chunks) > 1 and stderr.is_terminal if self.shows_progress is None else self.shows_progress
        bar = track(chunks, title, console=stderr, transient=True)
        for chunk in bar if shows else with_progress(chunks, len(texts), f"{title}:"):
            yield self.encoder.tokenizer.tokenize([(text,) for text in chunk], prompt)

    @torch.inference_mode()
    def project(self, pooled: Tensor, *, normalize: bool = False, width: int | None = None) -> Tensor:
        """From pooled vectors to those that a user gets. `width` keeps their first dimensions."""
        if self.projects:
            pooled = self.encoder.head(self.task).project(pooled.to(self.encoder.device)).cpu()
        return F.normalize(pooled[:, :width]) if normalize else pooled[:, :width]

    @property
    def width(self) -> int:
        return self.project(torch.zeros(1, self.encoder.width)).shape[1]

    def prompt_named(self, name: str | None) -> str | None:
        own = self.encoder.pipeline.prompts if self.encoder.pipeline else {}
        prompts = {"query": self.query_prompt, "document": self.document_prompt} | own
        if name is not None and name not in prompts:
            raise SlothError(f"The model has no prompt named {name:.100}. {suggest(name[:100], prompts)}")
        return prompts.get(name or "")

    def identity(self) -> dict[str, str]:
        """Equal for embedders that give the same vectors. An index stores it."""
        projection = self.task if self.projects else ""
        model = f"{weights_identity(self.encoder)} {self.predictor.precision} {projection}"
        return {
            "model": model.strip(),
            "config": config_identity(self.encoder) + " unscaled" * (not self.is_cosine),
        }

    def sequences(self, pairs: Sequence[Texts]) -> dict[Predictor, list[TokenRow]]:
        return {self.predictor: [(text,) for row in self.encoder.tokenize_sides(pairs) for text in row]}

    def finish(self, vectors: Vectors, pairs: Sequence[Texts]) -> Tensor:
        sides = self.project(vectors[self.predictor], normalize=self.is_cosine)
        return compare_pairs(self.similarity, sides).expand(-1, 2)


class Reranker(Scorer):
    """A task that gives a pair a score, or the probability of yes."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self.spec = ensemble, ensemble.task.spec
        self.gives_logits, self.squashes = ensemble.scale == "logits", ensemble.squashes

    def sequences(self, pairs: Sequence[Texts]) -> dict[Predictor, list[TokenRow]]:
        # A task with no scale is a search's, whose query and document each have their prompt.
        return self.ensemble.sequences(pairs, as_sides=self.spec.activation == "identity")

    def finish(self, vectors: Vectors, pairs: Sequence[Texts]) -> Tensor:
        scores, raw = self.ensemble.finish(vectors, pairs)
        return torch.stack([scores[:, -1], raw[:, -1]], 1)


def best_first(finished: Tensor) -> Hits:
    """Scores tie at the end of their scale, where the outputs still differ."""
    scores, raw = finished.numpy().T
    places = np.lexsort((-raw, -scores))
    return Hits(places, scores[places])
