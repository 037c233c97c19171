"""What the rest of sloth knows of an encoder's network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Tokens
from sloth.errors import SlothError
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import attention_maps
from sloth.models.backbones.rows_in_use import RowsInUse
from sloth.models.devices import with_filler

Weights = dict[str, Tensor]
# The tokens whose final states are wanted: all, the first of each sequence, or those at these places.
Read = Literal["all", "first"] | Tensor
# A checkpoint may have these beside its weights.
BUFFERS = {"embeddings.position_ids", "embeddings.token_type_ids"}


class Internals(NamedTuple):
    """What a backbone computes for one sequence, under Transformers' names."""

    hidden_states: Tensor  # [layers + 1, tokens, hidden], from the embeddings to the final states
    attentions: Tensor  # [layers, heads, queries, keys]


class Backbone(nn.Module, ABC):
    """A new kind is one file with a subclass, and its place in `encoders.BACKBONES`."""

    pooler: nn.Linear  # BERT's dense layer for the first token; new if the checkpoint has none

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.width = architecture.hidden_size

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
    def internals(self, tokens: Tokens) -> list[Internals]:
        """For each sequence. They have gradients, as `forward` has."""

    @abstractmethod
    def layers_from_the_top(self) -> list[nn.Module]: ...

    @abstractmethod
    def load(self, checkpoint: Weights) -> None:
        """All but the pooler, strictly: only heads may be left over."""

    @abstractmethod
    def export(self) -> Weights:
        """The weights of Transformers' `AutoModel`, but for its pooler."""

    @abstractmethod
    def recompute_activations(self) -> None:
        """From now on keep only each layer's input for the backward pass."""

    @property
    def has_dropout(self) -> bool:
        return any(self.architecture.get(key, 0.1) for key in dropout_keys(self.architecture))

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

    def train_only_rows(self, ids: Tensor) -> None:
        """Of the word embeddings, if they learn at all."""
        if (words := self.words).weight.requires_grad:
            name = next(name for name, each in self.named_modules() if each is words)
            self.set_submodule(name, RowsInUse(words, ids))

    @property
    def has_adapters(self) -> bool:
        """Whether it computes more than its matrices say."""
        return isinstance(self.words, RowsInUse) or any(".lora_" in key for key, _ in self.named_parameters())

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


class PackedBackbone(Backbone):
    """One of our own: a stack of layers on packed tokens."""

    prefixes: ClassVar[tuple[str, ...]]  # of the encoder's own weights in a checkpoint
    layers: nn.ModuleList
    _recomputes = False

    @abstractmethod
    def hf_parameter_names(self, module: str) -> list[str]:
        """Of Transformers' modules that are stacked to make this one of ours."""

    def layers_from_the_top(self) -> list[nn.Module]:
        return list(reversed(self.layers))

    def recompute_activations(self) -> None:
        self._recomputes = True

    def internals(self, tokens: Tokens) -> list[Internals]:
        inputs, maps, lengths = list[Tensor](), list[list[Tensor]](), tokens.plan.lengths.tolist()
        with ExitStack() as undo:
            undo.callback(attention_maps.reset, attention_maps.set(maps))
            undo.callback(setattr, self, "_recomputes", self._recomputes)
            self._recomputes = False
            for layer in self.layers:
                undo.enter_context(layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0])))
            last = self(tokens)
        states = torch.stack([each[: len(last)].float() for each in (*inputs, last)]).split(lengths, dim=1)
        return list(map(Internals, states, map(torch.stack, zip(*maps, strict=True))))

    def run_layers(self, x: Tensor, tokens: Tokens, read: Read, *more: object) -> Tensor:
        """Only the last layer may skip tokens."""
        *lower, top = self.layers
        recompute = self._recomputes and torch.is_grad_enabled()
        tokens, count = with_filler(tokens), len(x)
        if filler := len(tokens.positions) - count:
            x = torch.cat([x, x.new_zeros(filler, x.shape[1])])
        for layer, wanted in [*((layer, "all") for layer in lower), (top, read)]:
            inputs = (x, tokens, wanted, *more)
            x = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        return x[:count] if filler else x

    def load(self, checkpoint: Weights) -> None:
        unused = {name for name in checkpoint if name.startswith(self.prefixes)} - BUFFERS
        ours = self.pooler.state_dict(prefix="pooler.")
        for name, names in self._names().items():
            if missing := [each for each in names if each not in checkpoint]:
                raise misfit(missing[0], "is missing")
            parts = [checkpoint[each] for each in names]
            ours[name] = torch.cat(parts) if len(parts) > 1 else parts[0]  # a copy would set the peak memory
            unused -= set(names)
        if unused:
            raise misfit(min(unused), "is left over")
        load_parameters(self, ours, "The backbone")

    def export(self) -> Weights:
        theirs: Weights = {}
        for name, names in self._names().items():
            chunks = self.get_parameter(name).detach().chunk(len(names))
            theirs.update(zip(names, (chunk.clone() for chunk in chunks), strict=True))
        return theirs

    def _names(self) -> dict[str, list[str]]:
        places = (name.rsplit(".", 1) for name, _ in self.named_parameters())
        return {
            f"{module}.{kind}": [f"{each}.{kind}" for each in self.hf_parameter_names(module)]
            for module, kind in places
            if module != "pooler"
        }


def misfit(weight: str, fault: str) -> SlothError:
    return SlothError(f"The backbone's weights do not fit its config.json: {weight} {fault}.")


def load_parameters(module: nn.Module, weights: Mapping[str, Tensor], owner: str) -> None:
    """Like a strict `load_state_dict`, but tied parameters count once and the error is short."""
    buffers = {name: each for name, each in module.named_buffers() if name in weights}
    parameters = dict(module.named_parameters()) | buffers
    if odd := parameters.keys() ^ weights.keys():
        raise SlothError(f"{owner} has weights that do not fit its settings: see {min(odd)}.")
    for name, parameter in parameters.items():
        if weights[name].shape != parameter.shape:
            shapes = f"{list(weights[name].shape)}, not {list(parameter.shape)}"
            raise SlothError(f"{owner} has weights that do not fit its settings: {name} is {shapes}.")
        parameter.data.copy_(weights[name])


@torch.no_grad()
def merged_parameters(module: nn.Module) -> Weights:
    """The parameters of the same model without its adapters. The model itself keeps them."""
    merged = {name: each.detach() for name, each in module.named_parameters() if ".lora_" not in name}
    merged |= {name: each for name, each in module.named_buffers() if ".own." in name}  # a user's class
    for name, layer in module.named_modules():
        if hasattr(layer, "get_delta_weight"):
            key = f"{name}.base_layer.weight"
            merged[key] = merged[key] + layer.get_delta_weight("default")
        elif isinstance(layer, RowsInUse):
            merged[f"{name}.weight"] = layer.merged()
            del merged[f"{name}.updates"]
    return {name.replace(".base_layer.", "."): each for name, each in merged.items()}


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
