"""The two ways in which a model says how well a document answers a query."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sloth.console import stderr
from sloth.data.examples import Texts
from sloth.errors import SlothError, flag, suggest
from sloth.inference.ensemble import Ensemble, task_names
from sloth.inference.predictor import CHUNK, Predictor


class Embedder:
    """A siamese model's vectors. With a `task`, or if it has only one, after that head's projection."""

    def __init__(self, predictors: Sequence[Predictor], task: str | None = None) -> None:
        self.predictor, *others = predictors
        self.encoder = self.predictor.encoder
        if others or self.encoder.name != "sbert":
            raise SlothError("Only a single siamese model has sentence vectors. Train one with model=sbert.")
        names = task_names(predictors)
        self.task = Ensemble(predictors, task or names[0]).task.spec.name  # every head pools alike
        self.projects = bool(task) or len(names) == 1
        self.query_prompt, self.document_prompt = self.encoder.side_prompts

    def chunks(self, texts: Sequence[str], prompt: str | None) -> Iterator[Tensor]:
        encoder, is_quiet = self.encoder, len(texts) <= CHUNK or not stderr.is_terminal
        starts = range(0, len(texts), CHUNK)
        for start in track(starts, "Encoding", console=stderr, transient=True, disable=is_quiet):
            rows = encoder.tokenizer.tokenize([(text,) for text in texts[start : start + CHUNK]], prompt)
            yield self.project(self.predictor.vectors(self.task, rows))

    @torch.inference_mode()
    def project(self, vectors: Tensor) -> Tensor:
        head = self.encoder.head(self.task)
        return head.project(vectors.to(self.encoder.device)).cpu() if self.projects else vectors

    @property
    def width(self) -> int:
        return self.project(torch.zeros(1, self.encoder.width)).shape[1]

    def prompt_named(self, name: str | None) -> str | None:
        own = self.encoder.pipeline.prompts if self.encoder.pipeline else {}
        prompts = {"query": self.query_prompt, "document": self.document_prompt} | own
        if name is not None and name not in prompts:
            raise SlothError(f"The model has no prompt named {name:.100}. {suggest(name[:100], prompts)}")
        return prompts.get(name or "")

    def directions(self, texts: Sequence[str], prompt: str | None = None) -> Tensor:
        """Vectors of length 1."""
        vectors = torch.empty(len(texts), self.width)
        for part, chunk in zip(vectors.split(CHUNK), self.chunks(texts, prompt), strict=False):
            part.copy_(F.normalize(chunk))
        return vectors

    def score(self, pairs: Sequence[Texts]) -> np.ndarray:
        scores = [np.empty(0, dtype=np.float32)]
        for start in range(0, len(pairs), CHUNK):
            queries, documents = zip(*pairs[start : start + CHUNK], strict=True)
            products = self.directions(queries, self.query_prompt) * self.directions(
                documents, self.document_prompt
            )
            scores.append(products.sum(1).numpy())
        return np.concatenate(scores)


class Reranker:
    """A task that gives a pair a score, or the probability of yes."""

    def __init__(
        self, predictors: Sequence[Predictor], task: str | None = None, option: str | None = "task"
    ) -> None:
        tasks = [Ensemble(predictors, name) for name in ([task] if task else task_names(predictors, 2))]
        able = [each for each in tasks if each.task.spec.is_pair and each.task.size == 1]
        if not able:
            raise SlothError(
                "This needs a task that gives a pair of texts a score, or a yes or no. "
                f"The task {' or '.join(each.task.spec.name for each in tasks)} does not. "
                "Give a model trained on pairs."
            )
        if len(able) > 1:
            listed = ", ".join(each.task.spec.name for each in able)
            cure = f"Name one with {flag(option, 'NAME')}" if option else "Rerank with a model that has one"
            raise SlothError(f"The model has several tasks: {listed}. {cure}.")
        (self.ensemble,) = able

    def score(self, pairs: Sequence[Texts]) -> np.ndarray:
        return self.ensemble.estimate(pairs).estimates[:, -1].numpy()


def scorer_of(predictors: Sequence[Predictor], task: str | None = None) -> Embedder | Reranker:
    is_siamese = len(predictors) == 1 and predictors[0].encoder.name == "sbert"
    return Embedder(predictors, task) if is_siamese else Reranker(predictors, task)
