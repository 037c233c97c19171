"""The part of a `ModelSpec` that comes from a checkpoint that was more than an encoder. Needs no torch."""

from typing import Literal

from pydantic import BaseModel, PositiveInt


class NeckLayer(BaseModel):
    kind: Literal["linear", "layernorm", "normalize", "tanh", "gelu", "relu", "sigmoid"]
    size: PositiveInt | None = None  # of a linear layer's output
    bias: bool = True
    eps: float = 1e-5


class Pipeline(BaseModel):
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
