"""What a model has kept of a checkpoint that was more than an encoder. Saved with the model."""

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

    @property
    def side_prompts(self) -> tuple[str, str]:
        """For a query and for a document, under the names that sentence-transformers looks for."""
        sides = (["query"], ["document", "passage", "corpus"])
        query, document = (next(filter(None, map(self.prompts.get, names)), None) for names in sides)
        default = self.default_prompt or ""
        return query or default, document or default
