"""What minBERT and ModernBERT share: running a stack of layers, and converting Transformers' weights."""

from abc import abstractmethod
from contextlib import ExitStack
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Tokens
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import recording_attention_maps
from sloth.models.backbones.backbone import Backbone, Internals, TokenSelection, select_tokens
from sloth.models.backbones.replaying import Replayer
from sloth.models.backbones.weights import Weights, load_parameters
from sloth.models.devices import pad_token_count
from sloth.runtime.engine.bert_config import HF_BUFFERS, checkpoint_mismatch

EVERY_LAYER = slice(None)


class PackedBackbone(Backbone):
    """The base class of sloth's own Transformer encoders, whose layers run on packed tokens."""

    checkpoint_prefixes: ClassVar[tuple[str, ...]]  # which tell the encoder's weights from those of heads
    layers: nn.ModuleList
    _recomputes_activations = False

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._replayer = Replayer()

    @abstractmethod
    def hf_parameter_names(self, module: str) -> list[str]:
        """Name the Transformers modules whose weights are stacked to make one of our modules."""

    def layers_from_the_top(self) -> list[nn.Module]:
        return list(reversed(self.layers))

    def recompute_activations(self) -> None:
        self._recomputes_activations = True

    def forget_recordings(self) -> None:
        self._replayer = Replayer()

    def layer_arguments(self, tokens: Tokens) -> tuple[object, ...]:
        """Compute what each layer takes besides its states, tokens and selection. By default, nothing."""
        return ()

    def can_split(self, top_layers: int) -> bool:
        return 0 < top_layers < len(self.layers)

    def run_lower_layers(self, tokens: Tokens, top_layers: int) -> Tensor:
        return self.run_layers(self.embed(tokens), tokens, "all", slice(-top_layers))

    def run_top_layers(
        self, states: Tensor, tokens: Tokens, selection: TokenSelection, top_layers: int
    ) -> Tensor:
        return self.run_layers(states, tokens, selection, slice(-top_layers, None))

    def run_layers(
        self, x: Tensor, tokens: Tokens, selection: TokenSelection, span: slice = EVERY_LAYER
    ) -> Tensor:
        """Pass states through every layer, or through some that follow each other.

        Args:
            x: The first layer's input, as [tokens, hidden].
            tokens: The packed sequences.
            selection: The tokens whose final states are wanted.
            span: The layers to run.

        Returns:
            The final states, as [selected tokens, hidden].
        """
        layers = list(self.layers)[span]
        if layers[-1].training and not self._recomputes_activations:
            states = self._replayer.run(layers, self.layer_arguments, x, tokens)  # from CUDA graphs
            if states is not None:
                return select_tokens(states, tokens, selection)

        token_count = len(x)
        tokens = pad_token_count(tokens, self.width)
        padding = len(tokens.positions) - token_count
        if padding:
            x = torch.cat([x, x.new_zeros(padding, x.shape[1])])

        # Each layer attends to all the states below it, so only the last one may skip tokens.
        *lower_layers, last_layer = layers
        extra = self.layer_arguments(tokens)
        for layer in lower_layers:
            x = self._run_layer(layer, x, tokens, "all", *extra)
        x = self._run_layer(last_layer, x, tokens, selection, *extra)

        if padding:
            x = x[:token_count]
        return x

    def _run_layer(self, layer: nn.Module, *inputs: object) -> Tensor:
        if self._recomputes_activations and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    def internals(self, tokens: Tokens) -> list[Internals]:
        layer_inputs: list[Tensor] = []

        def record_input(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            layer_inputs.append(arguments[0])

        with recording_attention_maps() as maps_by_layer, ExitStack() as restore:
            # Recomputing a layer in the backward pass would record it a second time.
            restore.callback(setattr, self, "_recomputes_activations", self._recomputes_activations)
            self._recomputes_activations = False
            for layer in self.layers:
                restore.enter_context(layer.register_forward_pre_hook(record_input))
            final_states = self(tokens)

        token_count = len(final_states)
        states = torch.stack([x[:token_count].float() for x in (*layer_inputs, final_states)])
        states_by_sequence = states.split(tokens.plan.lengths.tolist(), dim=1)
        maps_by_sequence = zip(*maps_by_layer, strict=True)
        return [
            Internals(hidden_states, torch.stack(maps))
            for hidden_states, maps in zip(states_by_sequence, maps_by_sequence, strict=True)
        ]

    def load(self, checkpoint: Weights) -> None:
        unused = {name for name in checkpoint if name.startswith(self.checkpoint_prefixes)} - HF_BUFFERS
        weights = self.pooler.state_dict(prefix="pooler.")
        for name, hf_names in self._hf_names_by_parameter().items():
            missing = [hf_name for hf_name in hf_names if hf_name not in checkpoint]
            if missing:
                raise checkpoint_mismatch(missing[0], "is missing")
            if len(hf_names) == 1:
                weights[name] = checkpoint[hf_names[0]]  # not copied, which would raise the peak memory
            else:
                weights[name] = torch.cat([checkpoint[hf_name] for hf_name in hf_names])
            unused -= set(hf_names)
        if unused:
            raise checkpoint_mismatch(min(unused), "is left over")
        load_parameters(self, weights, "The backbone")

    def export(self) -> Weights:
        exported: Weights = {}
        for name, hf_names in self._hf_names_by_parameter().items():
            parts = self.get_parameter(name).detach().chunk(len(hf_names))
            for hf_name, part in zip(hf_names, parts, strict=True):
                exported[hf_name] = part.clone()
        return exported

    def _hf_names_by_parameter(self) -> dict[str, list[str]]:
        hf_names = {}
        for name, _ in self.named_parameters():
            module, suffix = name.rsplit(".", 1)  # the suffix is "weight" or "bias"
            if module != "pooler":
                hf_names[name] = [f"{hf_module}.{suffix}" for hf_module in self.hf_parameter_names(module)]
        return hf_names
