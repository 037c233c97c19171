"""What an export starts from, and what each format says of the folder that it wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from torch import Tensor

from sloth.data.examples import Texts
from sloth.inference.ensemble import Ensemble
from sloth.nn.heads import DenseHead

EXPORT_FORMAT = 1


class Original:
    """One task of one saved model."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        (self.predictor,) = ensemble.members
        self.saved, self.encoder = self.predictor.saved, self.predictor.encoder
        self.task, self.spec = ensemble.task, ensemble.task.spec
        self.head = self.encoder.head(self.spec.name)
        self.calibration = self.saved.calibration(self.spec.name)
        self.both_orders = self.encoder.reads_twice(self.spec.name)

    @property
    def layout(self) -> str:
        """How a row becomes the backbone's sequences: one for each text, one for each order, or just one."""
        if self.spec.is_pair and self.encoder.name == "sbert":
            return "each_text"
        return "both_orders" if self.both_orders else "whole"

    def describe(self) -> dict[str, Any]:
        """sloth.json: what a program needs beside the weights."""
        spec = self.spec
        about = {
            "format": EXPORT_FORMAT,
            "task": spec.name,
            "kind": spec.kind,
            "text_columns": spec.text_columns,
            "layout": self.layout,
            "max_length": self.encoder.tokenizer.max_length,
            "pooling": self.head.pooling,
        }
        prompt, sides = self.encoder.tokenizer.prompt, self.encoder.side_prompts
        if spec.ranks and (prompt or any(sides)):
            about["prompts"] = sides
        elif prompt:
            about["prompt"] = prompt
        return about | self.task.about(self.ensemble.threshold)

    def fold(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return self.task.fold(weight.detach(), bias.detach(), self.calibration)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        assert isinstance(self.head, DenseHead)
        return self.fold(self.head.output.weight, self.head.output.bias)


@dataclass(frozen=True)
class Written:
    recipe: ModuleType  # whose Model runs the folder; the README shows its source
    requires: str  # what to pip install for that
    holds: str  # what is in the folder, in a sentence or two
    lacks: str = ""  # why the head is not, and what to use instead; the recipe then gives vectors
    about: dict[str, Any] = field(default_factory=dict)  # more for sloth.json
    vectors: Callable[[Sequence[Texts]], Tensor] | None = None  # what that recipe must give
    int8: str | None = None  # the file of a quantised copy
