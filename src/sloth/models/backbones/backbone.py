"""The interface that every text encoder implements, and the ways of training only a part of one."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, Self

from torch import Tensor, nn

from sloth.data.batch import Tokens
from sloth.errors import SlothError
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.rows_in_use import RowsInUse
from sloth.models.backbones.weights import Weights

# The tokens whose final states are wanted: all, the first of each sequence, or those at these indices.
TokenSelection = Literal["all", "first"] | Tensor


class Internals(NamedTuple):
    """The hidden states and attention maps of one sequence, under Transformers' names."""

    hidden_states: Tensor  # [layers + 1, tokens, hidden], from the embeddings to the final states
    attentions: Tensor  # [layers, heads, queries, keys]


class Backbone(nn.Module, ABC):
    """A pre-trained text encoder, which maps packed tokens to a hidden state for each token.

    To add one, subclass this in a file of its own and list it in `sloth.models.encoders.BACKBONES`.

    Args:
        architecture: The checkpoint's config.

    Attributes:
        layers_without_dropout: How many of the lowest layers stay in evaluation mode during training. If any
            does, the embeddings have no dropout either.
    """

    pooler: nn.Linear  # BERT's dense layer on the first token. It is new if the checkpoint has none
    layers_without_dropout = 0

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.width = architecture.hidden_size

    @classmethod
    @abstractmethod
    def supports(cls, architecture: Architecture) -> bool:
        """Return whether this class can run a checkpoint with the given config."""

    @property
    @abstractmethod
    def words(self) -> nn.Embedding:
        """The word embedding table."""

    @abstractmethod
    def embed(self, tokens: Tokens) -> Tensor:
        """Compute the input embeddings [tokens, size], before any dropout."""

    @abstractmethod
    def forward(
        self, tokens: Tokens, embeddings: Tensor | None = None, selection: TokenSelection = "all"
    ) -> Tensor:
        """Compute the final hidden states.

        Args:
            tokens: The packed sequences.
            embeddings: Used in place of `self.embed(tokens)`, which lets a regulariser perturb them.
            selection: The tokens whose states are wanted. The last layer may skip the others.

        Returns:
            The states, as [selected tokens, hidden].
        """

    @abstractmethod
    def internals(self, tokens: Tokens) -> list[Internals]:
        """Compute every layer's hidden states and attention maps for each sequence, with gradients."""

    @abstractmethod
    def layers_from_the_top(self) -> list[nn.Module]:
        """List the Transformer layers, starting with the one nearest to the output."""

    @abstractmethod
    def load(self, checkpoint: Weights) -> None:
        """Load all weights but the pooler's from a checkpoint that uses Transformers' names.

        Raises:
            SlothError: If one of the encoder's weights is missing or left over. Heads are ignored.
        """

    @abstractmethod
    def export(self) -> Weights:
        """Return the weights as Transformers' `AutoModel` names them, without the pooler."""

    @abstractmethod
    def recompute_activations(self) -> None:
        """Turn on activation checkpointing, so that the backward pass recomputes each layer."""

    @property
    def has_dropout(self) -> bool:
        """Whether any of its dropout rates is above zero."""
        return any(self.architecture.get(key, 0.1) for key in dropout_keys(self.architecture))

    @property
    def has_adapters(self) -> bool:
        """Whether it has LoRA or embedding updates that are not merged into its weights."""
        if isinstance(self.words, RowsInUse):
            return True
        return any(".lora_" in name for name, _ in self.named_parameters())

    def compile_layers(self) -> None:
        """Run the layers through `torch.compile` in training, or raise SlothError if they cannot be."""
        raise SlothError(
            f"compile=true is for BERT, RoBERTa and DistilBERT, not {self.architecture.model_type}."
        )

    def forget_recordings(self) -> None:
        """Free the GPU memory of any CUDA graphs that training has recorded."""

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep the `layers_without_dropout` in evaluation mode."""
        super().train(mode)
        for layer in self.layers_from_the_top()[::-1][: self.layers_without_dropout]:
            layer.eval()
        return self

    @property
    def drops_embeddings(self) -> bool:
        """Whether dropout applies to the input embeddings now."""
        return self.training and not self.layers_without_dropout

    def train_only_top(self, count: int, frozen_dropout: bool = True) -> None:
        """Freeze all but the top layers and the pooler, which also shortens the backward pass.

        Args:
            count: The number of layers to train.
            frozen_dropout: Whether the frozen layers keep their dropout.

        Raises:
            SlothError: If the backbone has fewer layers.
        """
        layers = self.layers_from_the_top()
        if count > len(layers):
            raise SlothError(
                f"backbone.top_layers={count}, but the backbone has only {len(layers)} to train."
            )

        for parameter in self.parameters_below(count):
            parameter.requires_grad_(False)
        if not frozen_dropout:
            self.layers_without_dropout = len(layers) - count

    def parameters_below(self, top_layers: int) -> list[nn.Parameter]:
        """List all weights except those of this many top layers and of the pooler."""
        above = set(self.pooler.parameters())
        for layer in self.layers_from_the_top()[:top_layers]:
            above.update(layer.parameters())
        return [parameter for parameter in self.parameters() if parameter not in above]

    # Running the layers in two parts, so that the output of the lower ones can be cached. It is optional.

    def can_split(self, top_layers: int) -> bool:
        """Return whether `run_lower_layers` and then `run_top_layers` give what `forward` does."""
        return False

    def run_lower_layers(self, tokens: Tokens, top_layers: int) -> Tensor:
        """Compute the states [tokens, hidden] that enter the lowest of this many top layers."""
        raise NotImplementedError

    def run_top_layers(
        self, states: Tensor, tokens: Tokens, selection: TokenSelection, top_layers: int
    ) -> Tensor:
        """Compute the final states [selected tokens, hidden] from the result of `run_lower_layers`."""
        raise NotImplementedError

    # Other ways of training a part of it

    def train_only_rows(self, ids: Tensor) -> None:
        """Train only the word embeddings of these token ids. A frozen table stays frozen."""
        words = self.words
        if words.weight.requires_grad:
            name = next(name for name, module in self.named_modules() if module is words)
            self.set_submodule(name, RowsInUse(words, ids))

    def add_lora(self, rank: int, alpha: float) -> None:
        """Freeze the backbone, and add a low-rank update to each of its matrices (Hu et al., 2021)."""
        from peft import LoraConfig, inject_adapter_in_model

        trains_pooler = self.pooler.weight.requires_grad
        config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=self.linear_layers())  # type: ignore[arg-type]
        inject_adapter_in_model(config, self)
        self.pooler.requires_grad_(trains_pooler)

    def depths(self) -> dict[nn.Parameter, int]:
        """Map each parameter to its distance from the top layer, for layer-wise learning-rate decay."""
        layers = self.layers_from_the_top()
        depths = {}
        for name, parameter in self.named_parameters():
            depths[parameter] = len(layers) if "embeddings" in name else 0
        for depth, layer in enumerate(layers):
            depths |= dict.fromkeys(layer.parameters(), depth)
        return depths

    def linear_layers(self) -> list[str]:
        """List the names of the linear modules inside the Transformer layers."""
        in_layers = {module for layer in self.layers_from_the_top() for module in layer.modules()}
        return [
            name
            for name, module in self.named_modules()
            if module in in_layers and isinstance(module, nn.Linear)
        ]


def select_tokens(x: Tensor, tokens: Tokens, selection: TokenSelection) -> Tensor:
    """Keep the rows of a [tokens, hidden] matrix that belong to the selected tokens."""
    if isinstance(selection, Tensor):
        return x[selection]
    if selection == "first":
        return x[tokens.offsets[:-1]]
    return x


def dropout_keys(architecture: Architecture) -> list[str]:
    """List the keys of a config that hold the encoder's dropout rates, leaving out those of heads."""
    if architecture.model_type in ("bert", "roberta", "xlm-roberta"):
        return ["hidden_dropout_prob", "attention_probs_dropout_prob"]  # their configs may omit both

    head_prefixes = ("classifier", "pooler", "qa_", "seq_", "cls_")
    keys = architecture.model_extra or {}
    return [key for key in keys if "dropout" in key and not key.startswith(head_prefixes)]
