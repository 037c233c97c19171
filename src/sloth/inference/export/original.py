"""What an export starts from, and what each format says of the folder that it wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor

from sloth.errors import SlothError
from sloth.inference.ensemble import Ensemble
from sloth.inference.export.heads import decoding_settings, fold_output_layer
from sloth.models.heads import DenseHead
from sloth.reports.model_card import code
from sloth.reports.wording import PART_NAMES, metric_name
from sloth.runtime.rows import Texts

EXPORT_FORMAT = 1


class Original:
    """One task of one saved model, reduced to what an export can hold: its encoder, which cuts long texts."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.saved = ensemble.only_member
        self.encoder = self.saved.encoder
        self.task, self.spec = ensemble.task, ensemble.task.spec
        self.head, self.layout = self.encoder.head(self.spec.name), self.encoder.layouts[self.spec.name]
        self.architecture = self.encoder.backbone.architecture
        self.left_behind = self._reduce()
        self.calibration = self.saved.calibration(self.spec.name)

    def _reduce(self) -> list[str]:
        """Returns the sentences that say what is lost."""
        stored, name, sentences = self.saved.spec, self.spec.name, []
        blend = stored.blends.get(name)
        parts = [PART_NAMES[each] for each in blend.baselines] if blend else []
        if parts:
            sentences.append(f"It holds the encoder alone, without the model's {' and '.join(parts)}.")
        if stored.has_windows:
            sentences.append(
                f"It cuts a text at {stored.max_length} tokens, where the model reads on in windows."
            )
        if blend and sentences:
            stored.calibration[name] = blend.export_calibration
            score = (
                f"{metric_name(self.task.metric)} on the run's held-out rows is {blend.export_score or 0:.3f}"
            )
            sentences.append(f"Its {score}, against the whole model's {blend.score or 0:.3f}.")
        if self.spec.text_fields:
            listed = ", ".join(map(code, (*self.spec.text_fields, *self.spec.text_columns)))
            sentences.append(f"Give it one text with a line for each of {listed} that is not empty.")
        stored.long_texts = "cut"
        self.saved.baselines = {}
        return sentences

    @property
    def layout_name(self) -> str:
        """In sloth.json: whether a row is a sequence for each text, one for each order, or just one."""
        return (
            "each_text" if self.layout.is_siamese else "both_orders" if self.layout.both_orders else "whole"
        )

    def describe(self) -> dict[str, Any]:
        """sloth.json: what a program needs beside the weights."""
        spec = self.spec
        about = {
            "format": EXPORT_FORMAT,
            "task": spec.name,
            "kind": spec.kind,
            "text_columns": spec.text_columns,
            "layout": self.layout_name,
            "max_length": self.encoder.tokenizer.max_length,
            "pooling": self.head.pooling,
        }
        prompt, sides = self.encoder.tokenizer.prompt, self.encoder.side_prompts
        if self.task.has_queries and (prompt or any(sides)):
            about["prompts"] = sides
        elif prompt:
            about["prompt"] = prompt
        if spec.text_fields:
            about["text_fields"] = spec.text_fields
        return about | decoding_settings(self.task, self.ensemble.threshold)

    def padding_tokenizer(self) -> Tokenizer:
        """A copy of the model's own that truncates and pads by itself."""
        tokenizer = Tokenizer.from_str(self.encoder.tokenizer.backend.to_str())
        tokenizer.enable_truncation(self.encoder.tokenizer.max_length, strategy="longest_first")
        # RoBERTa's positions start just after its padding id. BERT masks its padding, so any id would do.
        pad_id = self.architecture.pad_token_id or max(self.architecture.first_position - 1, 0)
        if (pad_token := tokenizer.id_to_token(pad_id)) is None:
            raise SlothError(f"The padding id {pad_id} is not in the tokenizer of {self.saved.folder}.")
        tokenizer.enable_padding(pad_id=pad_id, pad_token=pad_token)
        return tokenizer

    def fold(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return fold_output_layer(self.task, weight.detach(), bias.detach(), self.calibration)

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
