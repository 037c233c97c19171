"""A whole model on padded rectangles of tokens, which is what other runtimes' tokenizers make."""

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from sloth.errors import SlothError
from sloth.export.plan import Original
from sloth.nn.adapter import transformers_model

MASKED = -1e9  # finite, so that no runtime meets inf - inf


def padding_tokenizer(source: Original) -> Tokenizer:
    """A copy of the model's own that truncates and pads by itself."""
    tokenizer = Tokenizer.from_str(source.encoder.tokenizer.backend.to_str())
    tokenizer.enable_truncation(source.encoder.tokenizer.max_length, strategy="longest_first")
    architecture = source.saved.spec.architecture
    # RoBERTa's positions start just after its padding id. BERT masks its padding, so any id would do.
    pad_id = architecture.pad_token_id or max(architecture.first_position - 1, 0)
    if (pad_token := tokenizer.id_to_token(pad_id)) is None:
        raise SlothError(f"The padding id {pad_id} is not in the tokenizer of {source.saved.folder}.")
    tokenizer.enable_padding(pad_id=pad_id, pad_token=pad_token)
    return tokenizer


class PaddedModel(nn.Module):
    """From [sequences, length] tokens to what `sloth predict` estimates, through Transformers' own model."""

    def __init__(self, source: Original) -> None:
        super().__init__()
        self.source, backbone = source, source.encoder.backbone
        self.model = transformers_model(backbone.architecture, attn_implementation="eager")
        self.model.load_state_dict(backbone.export())
        self.pooler, self.neck, self.head = backbone.pooler, source.encoder.neck, source.head

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        has_segments = self.source.saved.spec.architecture.has_segments
        segments = {"token_type_ids": token_type_ids} if has_segments else {}
        x = self.model(input_ids=input_ids, attention_mask=attention_mask, **segments)[0]
        outputs = self._answer(self.source.encoder.finish(self._pool(x, attention_mask[:, :, None].float())))
        spec, estimates = self.source.spec, self.source.task.estimate(outputs, self.source.calibration)
        if spec.classes or spec.activation:
            return estimates
        # The exporter rounds Python's floats to fp32, which could carry a score just past its scale's end.
        return estimates.clamp(estimates.new_tensor(spec.low), estimates.new_tensor(spec.high))

    def _pool(self, x: Tensor, is_real: Tensor) -> Tensor:
        match self.head.pooling:
            case "mean":
                return (x * is_real).sum(1) / is_real.sum(1)
            case "max":
                return (x + (1 - is_real) * MASKED).amax(1)
        return x[:, 0]

    def _answer(self, vectors: Tensor) -> Tensor:
        if self.source.both_orders and self.source.layout == "each_text":  # they serve the other order too
            u, v = vectors[0::2], vectors[1::2]
            vectors = torch.stack([u, v, v, u], dim=1).flatten(0, 1)
        return self.source.encoder.mean_over_orders(self.source.spec.name, self.head(vectors))
