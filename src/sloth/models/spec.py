"""What a model is: all that is needed to build it, less its weights and its tokenizer. Needs no torch."""

from typing import Any, Literal, Self

from pydantic import BaseModel, PositiveInt

from sloth.config.settings import Component, HeadSettings, LongTexts
from sloth.models.backbones.architecture import Architecture
from sloth.runtime.calibration import Blend, Calibration
from sloth.runtime.drift import WordCounts
from sloth.runtime.legibility import Lexicon
from sloth.runtime.task_spec import TaskSpec


class NeckLayer(BaseModel):
    kind: Literal["linear", "layernorm", "normalize", "tanh", "gelu", "relu", "sigmoid"]
    size: PositiveInt | None = None  # of a linear layer's output
    bias: bool = True
    eps: float = 1e-5


class Pipeline(BaseModel):
    """What a model has kept of a checkpoint that was more than an encoder."""

    neck: list[NeckLayer] = []
    normalize: bool = False  # whether `encode` gives vectors of length 1
    prompts: dict[str, str] = {}
    default_prompt: str | None = None  # put before each text
    falls_back: bool = True  # whether an empty prompt gives way. Models saved without this key learnt so

    @property
    def side_prompts(self) -> tuple[str, str]:
        """For a query and for a document, under the names that sentence-transformers looks for."""
        sides = (["query"], ["document", "passage", "corpus"])
        stated = [[self.prompts[name] for name in names if name in self.prompts] for names in sides]
        if self.falls_back:
            stated = [list(filter(None, [*found, self.default_prompt])) for found in stated]
        query, document = (found[0] if found else "" for found in stated)
        return query, document


class ModelSpec(BaseModel):
    """Its fields are the keys of model.json, so a new one needs a default that means the old behaviour."""

    model: Literal["cross", "sbert"]
    backbone: str  # the checkpoint that training started from
    architecture: Architecture
    head: HeadSettings
    tasks: list[TaskSpec]
    max_length: PositiveInt
    both_orders: bool
    # With auto, a vector or an answer is from a text's start, but search and duplicates read all of it.
    long_texts: LongTexts = "cut"
    calibration: dict[str, Calibration] = {}
    blends: dict[str, Blend] = {}  # of the tasks whose baselines were fitted
    awaits_blend: bool = False  # true while the run has saved its encoder, and not yet the rest
    lexicon: Lexicon | None = None
    word_counts: dict[str, WordCounts] = {}  # of each task's training rows
    pipeline: Pipeline | None = None
    pooling: Component | None = None  # where the head's is `own`
    head_code: str | None = None  # a checksum of the user's own classes

    @property
    def is_siamese(self) -> bool:
        """Whether it reads each text of a pair alone. If not, it is a cross-encoder."""
        return self.model == "sbert"

    @property
    def own_classes(self) -> dict[str, Component]:
        named = {"head": self.head.own_class, "pooling": self.pooling}
        return {key: each for key, each in named.items() if each}

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def bare(self) -> Self:
        """Without what it has of a checkpoint beyond the encoder."""
        return self.replace(pipeline=None, max_length=self.architecture.max_length)

    @property
    def side_prompts(self) -> tuple[str, str]:
        """For a query and for a document. A cross-encoder reads them together, with none."""
        return self.pipeline.side_prompts if self.pipeline and self.is_siamese else ("", "")

    @property
    def trained_as(self) -> Literal["cross", "sbert"] | None:
        """None for an encoder that is only pre-trained."""
        return self.model

    @property
    def vector_pooling(self) -> str | None:
        """The pooling by which it makes sentence vectors that a few rows can be classified by."""
        return self.head.pooling if self.head.prototypes else None

    def pooling_for(self, model: str) -> str | None:
        """Its pooling, if a run of this `model` can keep what it has beyond the encoder."""
        return self.head.pooling if self.pipeline and self.model == model else None
