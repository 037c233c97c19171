"""Recording a stack of layers as CUDA graphs, so that a small batch does not wait for Python.

On an H100, BERT-base needs 7 ms for a step of 32 short pairs, and Python needs several times as long to
launch its 800 kernels. A CUDA graph launches them all in one call, but only on tensors of fixed shapes at
fixed addresses. So each batch is copied into buffers of one of a few sizes, and each size is recorded once.

`torch.cuda.make_graphed_callables` would not do: it allows one forward pass before each backward pass, and
SMART and R-Drop run several.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from sloth.data.batch import AttentionPlan, Tokens, to_device
from sloth.models.randomness import from_random_state, keeping_random_state, random_state

# Computes what a layer takes besides its states, its tokens and its selection.
LayerArguments = Callable[[Tokens], tuple[object, ...]]

TOKEN_MULTIPLE = 256
SHORTEST_LIMIT = 128  # flash attention works on blocks of this many tokens anyway
FEWEST_SEQUENCES = 16


class Shape(NamedTuple):
    """The sizes that a recording is made for. Each is at least that of the batches that replay it."""

    tokens: int
    sequences: int
    longest: int

    @classmethod
    def around(cls, lengths: np.ndarray) -> "Shape":
        """Round the sizes of a batch up, so that similar batches share a recording."""
        token_count = int(lengths.sum())
        multiple = max(TOKEN_MULTIPLE, _power_of_two(token_count) // 8)
        longest = max(_power_of_two(int(lengths.max())), SHORTEST_LIMIT)
        sequences = _power_of_two(len(lengths)) + ceil(multiple / longest)  # with room for the padding's
        return cls(multiple * ceil(token_count / multiple), max(sequences, FEWEST_SEQUENCES), longest)

    def offsets_for(self, lengths: np.ndarray) -> np.ndarray:
        """Return where each sequence starts in a padded batch, and then the number of tokens.

        The padding forms sequences of its own, since attention leaves any other token's context unwritten.
        Sequences that are left over are empty.
        """
        extra_lengths = np.full(self.sequences - len(lengths), self.longest)
        offsets = np.concatenate([[0], lengths, extra_lengths]).cumsum()
        return offsets.clip(max=self.tokens).astype(np.int32)


class Recorder:
    """Records functions as CUDA graphs that share one pool of memory.

    Args:
        device: The GPU.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)  # the default stream cannot be recorded
        self.pool = torch.cuda.graph_pool_handle()

    def record(self, *steps: Callable[[], None]) -> list[Callable[[], None]]:
        """Record steps that run one after another, and return a function to replay each."""
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        replays = []
        with torch.cuda.stream(self.stream):
            for step in steps:
                step()  # libraries set themselves up in their first call, which must not be recorded
            for step in steps:
                graph = torch.cuda.CUDAGraph()
                # Other threads, such as DDP's, may go on using the GPU.
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
                replays.append(graph.replay)
        torch.cuda.current_stream(self.device).wait_stream(self.stream)
        return replays


class RecordedLayers:
    """Runs a stack of layers by replaying recordings, with the same outputs and gradients.

    All recordings share their memory, so only the latest forward pass has its activations. The backward pass
    of an earlier one first repeats its forward pass, with the same dropout.

    Args:
        layers: The layers, from the lowest. Their weights must stay at their addresses.
        layer_arguments: Computes the layers' further arguments.

    Attributes:
        weights: The parameters that are trained.
        weight_gradients: One buffer for the gradients of them all, which every backward pass fills.
        latest_pass: The forward pass whose activations are in memory, if any.
    """

    def __init__(self, layers: Sequence[nn.Module], layer_arguments: LayerArguments) -> None:
        self.layers = layers
        self.layer_arguments = layer_arguments
        self.weights = [weight for layer in layers for weight in layer.parameters() if weight.requires_grad]
        self.sizes = [weight.numel() for weight in self.weights]
        self.weight_gradients = self.weights[0].new_empty(sum(self.sizes))
        self.recorder = Recorder(self.weights[0].device)
        self.latest_pass: object | None = None
        self._recordings: dict[tuple[object, ...], Recording] = {}

    def __call__(self, x: Tensor, tokens: Tokens) -> Tensor:
        """Map states [tokens, hidden] to those after the last layer."""
        shape = Shape.around(tokens.plan.lengths)
        precision = torch.get_autocast_dtype(x.device.type)
        key = (shape, precision, x.dtype, x.requires_grad)
        if key not in self._recordings:
            self.latest_pass = None
            self._recordings[key] = Recording(self, shape, x)
        return _Replay.apply(self, self._recordings[key], tokens, x, *self.weights)


class Recording:
    """The forward and the backward graph for one shape, with the buffers that they read and write.

    Args:
        stack: The layers to record.
        shape: The sizes of the buffers.
        x: An input of the right width and type, which needs a gradient if later inputs do.
    """

    output: Tensor
    input_gradient: Tensor | None = None

    def __init__(self, stack: RecordedLayers, shape: Shape, x: Tensor) -> None:
        self.shape = shape
        self.input = x.new_zeros(shape.tokens, x.shape[1]).requires_grad_(x.requires_grad)
        self.output_gradient = torch.zeros_like(self.input, dtype=torch.float32)
        self.positions = x.new_zeros(shape.tokens, dtype=torch.int64)
        self.offsets = to_device(torch.from_numpy(_padding_offsets(shape)), x.device)

        # Aliases keep the recording away from the hooks of the real parameters, such as DDP's.
        aliases = [_aliases_of_weights(layer) for layer in stack.layers]
        with _apart_from_the_step(x.device):
            self._replay_forward, self._replay_backward = stack.recorder.record(
                partial(self._forward, stack.layers, aliases, stack.layer_arguments),
                partial(self._backward, aliases, stack.weight_gradients),
            )

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        """Replay the forward pass on a batch. The next replay of any recording overwrites the result."""
        _copy_with_padding(x, self.input.detach())
        _copy_with_padding(tokens.positions, self.positions)
        offsets = torch.from_numpy(self.shape.offsets_for(tokens.plan.lengths))
        self.offsets.copy_(to_device(offsets, x.device))
        self._replay_forward()
        return self.output.detach()[: len(x)]

    def backward(self, gradient: Tensor) -> Tensor | None:
        """Replay the backward pass of the latest forward pass, and return its input's gradient."""
        _copy_with_padding(gradient, self.output_gradient)
        self._replay_backward()
        if self.input_gradient is None:
            return None
        return self.input_gradient[: len(gradient)].clone()

    def _forward(
        self, layers: Sequence[nn.Module], aliases: list[dict[str, Tensor]], layer_arguments: LayerArguments
    ) -> None:
        # Flash attention reads only the offsets and the longest length.
        unused = self.positions[:0]
        plan = AttentionPlan(unused, unused, unused, (), self.offsets, np.array([self.shape.longest]))
        tokens = Tokens(unused, unused, self.positions, unused, plan)

        x = self.input
        extra = layer_arguments(tokens)
        for layer, weights in zip(layers, aliases, strict=True):
            x = torch.func.functional_call(layer, weights, (x, tokens, "all", *extra))
        self.output = x

    def _backward(self, aliases: list[dict[str, Tensor]], weight_gradients: Tensor) -> None:
        leaves = [weight for weights in aliases for weight in weights.values()]
        if self.input.requires_grad:
            leaves.append(self.input)
        with torch.autocast(self.input.device.type, enabled=False):
            gradients = list(torch.autograd.grad(self.output, leaves, self.output_gradient))
        self.output = self.output.detach()

        if self.input.requires_grad:
            self.input_gradient = gradients.pop()
        torch.cat([gradient.flatten() for gradient in gradients], out=weight_gradients)


class _Replay(torch.autograd.Function):
    """Makes a recording's two graphs one operation of autograd."""

    @staticmethod
    def forward(
        ctx: Any, stack: RecordedLayers, recording: Recording, tokens: Tokens, x: Tensor, *weights: Tensor
    ) -> Tensor:
        ctx.stack = stack
        ctx.recording = recording
        ctx.tokens = tokens
        ctx.random_state = random_state(x.device)
        ctx.identity = object()
        ctx.save_for_backward(x, *weights)  # so that torch objects if they change before the backward pass

        stack.latest_pass = ctx.identity
        return recording.forward(x, tokens).clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        stack = ctx.stack
        x, *weights = ctx.saved_tensors
        if stack.latest_pass is not ctx.identity:
            with from_random_state(x.device, ctx.random_state):
                ctx.recording.forward(x, ctx.tokens)
        stack.latest_pass = None  # the backward pass reuses the activations' memory

        input_gradient = ctx.recording.backward(gradient)
        parts = stack.weight_gradients.clone().split(stack.sizes)
        weight_gradients = [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
        return None, None, None, input_gradient, *weight_gradients


@contextmanager
def _apart_from_the_step(device: torch.device) -> Iterator[None]:
    """Keep a recording independent of the step that it is made in, and leave that step as it was."""
    dtype = torch.get_autocast_dtype(device.type)
    with (
        keeping_random_state(device),
        torch.enable_grad(),
        # A cached cast of a weight would not be recorded, and so would never see an update.
        torch.autocast(device.type, dtype, torch.is_autocast_enabled(device.type), cache_enabled=False),
        # Activation checkpointing must not count the recording's saved tensors among its own.
        torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x),
    ):
        yield


def _aliases_of_weights(layer: nn.Module) -> dict[str, Tensor]:
    """Make new leaves of autograd that share their memory with a layer's trained weights."""
    trained = {name: weight for name, weight in layer.named_parameters() if weight.requires_grad}
    return {name: weight.detach().requires_grad_() for name, weight in trained.items()}


def _padding_offsets(shape: Shape) -> np.ndarray:
    """Return the offsets of a batch that is all padding."""
    return shape.offsets_for(np.array([], dtype=int))


def _copy_with_padding(values: Tensor, buffer: Tensor) -> None:
    buffer[: len(values)] = values
    buffer[len(values) :].zero_()


def _power_of_two(count: int) -> int:
    """Return the lowest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()
