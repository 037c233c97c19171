"""A whole model on padded rectangles of tokens, which is what other runtimes' tokenizers make."""

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from sloth.errors import SlothError
from sloth.inference.export.plan import Source
from sloth.nn.bert import Layer

MASKED = -1e9  # finite, so that no runtime meets inf - inf


def padding_tokenizer(source: Source) -> Tokenizer:
    """A copy of the model's own that truncates and pads by itself."""
    tokenizer = Tokenizer.from_str(source.encoder.tokenizer.backend.to_str())
    tokenizer.enable_truncation(source.encoder.tokenizer.max_length, strategy="longest_first")
    architecture = source.saved.manifest.architecture
    # RoBERTa's positions start just after its padding id. BERT masks its padding, so any id would do.
    pad_id = architecture.pad_token_id or max(architecture.first_position - 1, 0)
    if (pad_token := tokenizer.id_to_token(pad_id)) is None:
        raise SlothError(f"The padding id {pad_id} is not in the tokenizer of {source.saved.folder}.")
    tokenizer.enable_padding(pad_id=pad_id, pad_token=pad_token)
    return tokenizer


class PaddedModel(nn.Module):
    """From [sequences, length] tokens to what `sloth predict` estimates. It shares the model's modules."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.backbone, self.head = source.encoder.backbone, source.head

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        embeddings = self.backbone.embeddings
        positions = torch.arange(input_ids.shape[1]) + embeddings.first_position
        x = embeddings.words(input_ids) + embeddings.segments(token_type_ids)
        x = embeddings.norm(x + embeddings.positions(positions))  # [sequences, length, hidden]
        is_real = attention_mask.float()
        key_mask = (1 - is_real[:, None, None, :]) * MASKED
        for layer in self.backbone.layers:
            assert isinstance(layer, Layer)
            x = _run_layer(layer, x, key_mask)
        outputs = self._answer(self._pool(x, is_real[:, :, None]))
        spec, estimates = self.source.spec, self.source.task.estimate(outputs, self.source.temperature)
        if spec.classes:
            return estimates
        # The exporter rounds Python's floats to fp32, which could carry a score just past its scale's end.
        return estimates.clamp(estimates.new_tensor(spec.low), estimates.new_tensor(spec.high))

    def _pool(self, x: Tensor, is_real: Tensor) -> Tensor:
        match self.head.pooling:
            case "mean":
                return (x * is_real).sum(1) / is_real.sum(1)
            case "max":
                return (x + (1 - is_real) * MASKED).amax(1)
            case "pooler":
                return self.backbone.pooler(x[:, 0]).tanh()
        return x[:, 0]

    def _answer(self, vectors: Tensor) -> Tensor:
        if self.source.both_orders and self.source.layout == "each_text":  # they serve the other order too
            u, v = vectors[0::2], vectors[1::2]
            vectors = torch.stack([u, v, v, u], dim=1).flatten(0, 1)
        return self.source.encoder.mean_over_orders(self.source.spec.name, self.head(vectors))


def _run_layer(layer: Layer, x: Tensor, key_mask: Tensor) -> Tensor:
    # Each of q, k and v is [sequences, heads, length, head size].
    q, k, v = (part.unflatten(2, (layer.heads, -1)).transpose(1, 2) for part in layer.qkv(x).chunk(3, dim=2))
    weights = (q @ k.transpose(2, 3) * q.shape[3] ** -0.5 + key_mask).softmax(3)
    x = layer.attention_norm(x + layer.attention_out((weights @ v).transpose(1, 2).flatten(2)))
    return layer.norm(x + layer.down(layer.activation(layer.up(x))))
