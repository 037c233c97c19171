"""What the rest of sloth knows of an encoder's network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Tokens
from sloth.errors import SlothError
from sloth.nn.architecture import Architecture
from sloth.nn.devices import with_filler
from sloth.nn.weights import Weights

# The tokens whose final states are wanted: all, the first of each sequence, or those at these places.
Read = Literal["all", "first"] | Tensor


class Backbone(nn.Module, ABC):
    """A new kind is one file with a subclass, and its place in `encoders.BACKBONES`."""

    pooler: nn.Linear  # BERT's dense layer for the first token; new if the checkpoint has none

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.width = architecture.hidden_size
        self._recomputes = False

    @classmethod
    @abstractmethod
    def reads(cls, architecture: Architecture) -> bool: ...

    @property
    @abstractmethod
    def words(self) -> nn.Embedding: ...

    @abstractmethod
    def embed(self, tokens: Tokens) -> Tensor:
        """[tokens, size], with nothing random in it."""

    @abstractmethod
    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        """Hidden states [tokens, hidden], or only those of the tokens in `read`.

        `embeddings` stands in for `self.embed(tokens)`, which lets a regulariser perturb them.
        """

    @abstractmethod
    def layers_from_the_top(self) -> list[nn.Module]: ...

    @abstractmethod
    def load(self, checkpoint: Weights) -> None:
        """All but the pooler, strictly: only heads may be left over."""

    @abstractmethod
    def export(self) -> Weights:
        """The weights of Transformers' `AutoModel`, but for its pooler."""

    @property
    def has_dropout(self) -> bool:
        return any(self.architecture.get(key, 0.1) for key in dropout_keys(self.architecture))

    def recompute_activations(self) -> None:
        """From now on keep only each layer's input for the backward pass."""
        self._recomputes = True

    def compile_layers(self) -> None:
        raise SlothError(
            f"compile=true is for BERT, RoBERTa and DistilBERT, not {self.architecture.model_type}."
        )

    def train_only_top(self, count: int) -> None:
        """Freeze all but `count` layers and the pooler, so that the backward pass ends below those layers."""
        layers = self.layers_from_the_top()
        if count > len(layers):
            raise SlothError(
                f"backbone.top_layers={count}, but the backbone has only {len(layers)} to train."
            )
        trained = {each for part in (*layers[:count], self.pooler) for each in part.parameters()}
        for parameter in set(self.parameters()) - trained:
            parameter.requires_grad_(False)

    def add_lora(self, rank: int, alpha: float) -> None:
        """Freeze it, and give each matrix of its layers a low-rank update to learn (Hu et al., 2021)."""
        from peft import LoraConfig, inject_adapter_in_model

        trains_pooler = self.pooler.weight.requires_grad
        config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=self.linear_layers())  # type: ignore[arg-type]
        inject_adapter_in_model(config, self)
        self.pooler.requires_grad_(trains_pooler)

    def depths(self) -> dict[nn.Parameter, int]:
        """0 for the top layer and what follows it. The embeddings are the deepest."""
        layers, depths = self.layers_from_the_top(), {}
        for name, parameter in self.named_parameters():
            depths[parameter] = len(layers) if "embeddings" in name else 0
        return depths | {each: depth for depth, layer in enumerate(layers) for each in layer.parameters()}

    def linear_layers(self) -> list[str]:
        """The names of the matrices in its layers: what LoRA adapts."""
        inner = {module for layer in self.layers_from_the_top() for module in layer.modules()}
        return [name for name, each in self.named_modules() if each in inner and isinstance(each, nn.Linear)]

    def run_layers(
        self, layers: Iterable[nn.Module], x: Tensor, tokens: Tokens, read: Read, *more: object
    ) -> Tensor:
        """For a packed backbone. Only its last layer may skip tokens."""
        *lower, top = layers
        recompute = self._recomputes and torch.is_grad_enabled()
        tokens, count = with_filler(tokens), len(x)
        if filler := len(tokens.positions) - count:
            x = torch.cat([x, x.new_zeros(filler, x.shape[1])])
        for layer, wanted in [*((layer, "all") for layer in lower), (top, read)]:
            inputs = (x, tokens, wanted, *more)
            x = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        return x[:count] if filler else x


def select(x: Tensor, tokens: Tokens, read: Read) -> Tensor:
    if isinstance(read, Tensor):
        return x[read]
    return x[tokens.offsets[:-1]] if read == "first" else x


def dropout_keys(architecture: Architecture) -> list[str]:
    """The config's rates for the encoder itself. A BERT's config may leave its two out."""
    keys = [key for key in architecture.model_extra or {} if "dropout" in key]
    own = [key for key in keys if not key.startswith(("classifier", "pooler", "qa_", "seq_", "cls_"))]
    is_bert = architecture.model_type in ("bert", "roberta", "xlm-roberta")
    return ["hidden_dropout_prob", "attention_probs_dropout_prob"] if is_bert else own
