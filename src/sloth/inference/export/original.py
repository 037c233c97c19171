"""The model that an export starts from, and what each format reports about the folder that it wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from torch import Tensor

from sloth.errors import SlothError
from sloth.inference.ensemble import Ensemble
from sloth.inference.export.heads import decoding_settings, fold_output_layer
from sloth.models.heads import DenseHead
from sloth.reports.wording import PART_NAMES
from sloth.runtime.rows import Texts

EXPORT_FORMAT = 1


class Original:
    """The task of a saved model that is being exported, with the parts that each format reads.

    Args:
        ensemble: The task, with its one model.
        encoder_only: Whether to drop the model's baselines and windows. This changes the model in memory.

    Attributes:
        model: The whole model, whose answers the export must give.
        encoder: Its network, as torch modules.
        spec: The task's columns and labels.
        blend: What training recorded about the blend and its scores, even if the baselines were dropped.
        dropped: The parts that `encoder_only` removed, in words.
        is_one_graph: Whether one graph can stand for the model. `note_rows` may find that it can.
    """

    def __init__(self, ensemble: Ensemble, encoder_only: bool = False) -> None:
        self.model = ensemble.only_member
        self.encoder = self.model.encoder
        self.spec = ensemble.spec
        self.blend = self.model.spec.blends.get(self.spec.name)
        self.dropped: list[str] = []
        if encoder_only and self.beyond_encoder:
            self.dropped = self.beyond_encoder
            self._reduce_to_encoder()

        self.ensemble = Ensemble([self.model], self.spec.name)
        self.task = self.ensemble.task
        self.head = self.encoder.head(self.spec.name)
        self.layout = self.model.layout(self.spec.name)
        self.architecture = self.encoder.backbone.architecture
        self.calibration = self.model.calibration(self.spec.name)
        self.is_one_graph = not self.beyond_encoder

    def note_rows(self, rows: Sequence[Texts]) -> None:
        """Let one graph stand for a lone encoder with windows, if these real rows never need them.

        A run with no options keeps windows in reserve even where all its texts are short.
        """
        if not self.model.baselines.get(self.spec.name):
            self.is_one_graph = not self.need_windows(rows).any()

    def need_windows(self, rows: Sequence[Texts]) -> np.ndarray:
        """Tell for each row whether the model reads it in several windows."""
        if not self.model.spec.has_windows:
            return np.zeros(len(rows), dtype=bool)
        lengths = np.array([self.layout.longest_sequence(row) for row in self.layout.tokenize(rows)])
        return lengths > self.model.tokenizer.max_length

    @property
    def beyond_encoder(self) -> list[str]:
        """The model's parts outside its network, namely baselines and windows for long texts, in words."""
        baselines = self.model.baselines.get(self.spec.name, {})
        parts = [PART_NAMES[name].removeprefix("a ") for name in baselines]  # each follows "its"
        if self.model.spec.has_windows:
            parts.append(f"windows for texts over {self.model.spec.max_length} tokens")
        return parts

    def _reduce_to_encoder(self) -> None:
        self.spec = replace(self.spec, table_fields=())  # only the baselines read them
        self.model.replace_task(self.spec)
        self.model.baselines = {}
        self.model.spec.blends = {}
        self.model.spec.long_texts = "cut"
        self.encoder.spec.long_texts = "cut"
        if self.blend:
            self.model.spec.calibration[self.spec.name] = self.blend.export_calibration

    @property
    def layout_name(self) -> str:
        """How rows become sequences, as sloth.json names it: "each_text", "both_orders" or "whole"."""
        if self.layout.is_siamese:
            return "each_text"
        if self.layout.both_orders:
            return "both_orders"
        return "whole"

    def describe(self) -> dict[str, Any]:
        """Return the contents of sloth.json: what a program needs beside the weights."""
        spec = self.spec
        about: dict[str, Any] = {
            "format": EXPORT_FORMAT,
            "task": spec.name,
            "kind": spec.kind,
            "text_columns": spec.text_columns,
            "layout": self.layout_name,
            "max_length": self.model.tokenizer.max_length,
            "pooling": self.head.pooling,
        }
        prompt = self.model.tokenizer.prompt
        side_prompts = self.model.spec.side_prompts
        if self.task.has_queries and (prompt or any(side_prompts)):
            about["prompts"] = side_prompts
        elif prompt:
            about["prompt"] = prompt
        if spec.reads_records:
            about["record_columns"] = spec.record_columns
        elif spec.text_fields:
            about["text_fields"] = spec.text_fields
        if self.dropped:
            about["encoder_only"] = True
        return about | decoding_settings(self.task, self.ensemble.threshold)

    def padding_tokenizer(self) -> Tokenizer:
        """Return a copy of the model's tokenizer that truncates and pads by itself."""
        tokenizer = Tokenizer.from_str(self.model.tokenizer.backend.to_str())
        tokenizer.enable_truncation(self.model.tokenizer.max_length, strategy="longest_first")
        # RoBERTa's positions start just after its padding id. BERT masks its padding, so any id would do.
        pad_id = self.architecture.pad_token_id or max(self.architecture.first_position - 1, 0)
        pad_token = tokenizer.id_to_token(pad_id)
        if pad_token is None:
            raise SlothError(f"The padding id {pad_id} is not in the tokenizer of {self.model.folder}.")
        tokenizer.enable_padding(pad_id=pad_id, pad_token=pad_token)
        return tokenizer

    def fold(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Fold the task's temperature or scale into the weight and the bias of a last layer."""
        return fold_output_layer(self.task, weight.detach(), bias.detach(), self.calibration)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of a dense head's last layer, with the calibration folded in."""
        assert isinstance(self.head, DenseHead)
        return self.fold(self.head.output.weight, self.head.output.bias)


@dataclass(frozen=True)
class Written:
    """A description of the files that an exporter wrote, for the export's README and its check.

    Attributes:
        recipe: The module whose `Model` runs the folder with another library. The README shows its source.
            None if only `sloth_runtime` can run the model.
        requires: What to `pip install` to run it.
        holds: What is in the folder, in a sentence or two.
        lacks: Why the head is not in it, and what to use instead. The recipe then gives vectors.
        notes: Further sentences that the user must see.
        about: More keys for sloth.json.
        vectors: Computes what the recipe must give, if the head is not in the folder.
        int8_graph: The file name of a quantised graph that the recipe can run.
        has_runtime: Whether the folder holds `sloth_runtime` and the whole model for it.
    """

    recipe: ModuleType | None
    requires: str
    holds: str
    lacks: str = ""
    notes: Sequence[str] = ()
    about: dict[str, Any] = field(default_factory=dict)
    vectors: Callable[[Sequence[Texts]], np.ndarray] | None = None
    int8_graph: str | None = None
    has_runtime: bool = False
