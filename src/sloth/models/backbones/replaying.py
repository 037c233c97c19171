"""Deciding when a training step replays its layers from CUDA graphs, in place of running them in Python.

A replay runs no Python, so it must not be used where anything but sloth's own code would have run.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sloth.console import log
from sloth.data.batch import Tokens
from sloth.models.backbones.attention import uses_flash
from sloth.models.backbones.cuda_graphs import LayerArguments, RecordedLayers

# Tokens times the squared width, for each of a GPU's multiprocessors: 8,000 tokens of BERT-base on an H100.
# A larger batch keeps the GPU busy anyway, and would only lose by its padding.
MAX_WORK = 60 * 768**2
MAX_TOKENS = 16384
MAX_CHANGES = 8  # recording takes several steps' time, so it does not pay for layers that keep changing

OWN_CODE = "sloth.models.backbones."
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Replayer:
    """Keeps a backbone's recorded layers for as long as they match the real ones."""

    def __init__(self) -> None:
        self._recorded: RecordedLayers | None = None
        self._fingerprint: list[object] | None = None
        self._changes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy of a model has other weights, so it starts with no recordings

    def run(
        self, layers: Sequence[nn.Module], layer_arguments: LayerArguments, x: Tensor, tokens: Tokens
    ) -> Tensor | None:
        """Replay the layers on a batch, if that is faster and gives the same result.

        Args:
            layers: The layers, from the lowest.
            layer_arguments: Computes their further arguments.
            x: The first layer's input, as [tokens, hidden].
            tokens: The packed sequences.

        Returns:
            The final states of all tokens, or None if the layers must be run in the usual way.
        """
        if self._changes > MAX_CHANGES or not is_small_gpu_batch(x):
            return None
        fingerprint = _fingerprint(layers)
        if fingerprint is None or not _all_use_flash(layers, x):
            return None

        if self._recorded is None or fingerprint != self._fingerprint:
            self._recorded = RecordedLayers(layers, layer_arguments)
            self._fingerprint = fingerprint
            self._changes += 1
        try:
            return self._recorded(x, tokens)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            log.info(f"CUDA graphs are not used here ({reason:.200}), so small batches train more slowly.")
            self._recorded = None
            self._changes = MAX_CHANGES + 1
            return None


def is_small_gpu_batch(x: Tensor) -> bool:
    """Return whether a GPU in mixed precision would get through these states faster than Python feeds it."""
    if not x.is_cuda or not torch.is_autocast_enabled("cuda"):
        return False
    if torch.is_inference_mode_enabled() or torch.compiler.is_compiling():
        return False
    token_count, width = x.shape
    multiprocessors = torch.cuda.get_device_properties(x.device).multi_processor_count
    return token_count <= min(MAX_WORK * multiprocessors / width**2, MAX_TOKENS)


def _all_use_flash(layers: Sequence[Any], x: Tensor) -> bool:
    """Whether attention needs no padded groups, whose shapes differ from batch to batch."""
    dtype = torch.get_autocast_dtype(x.device.type)
    kinds = {(layer.heads, layer.window) for layer in layers}
    return all(uses_flash(x.device, dtype, x.shape[1], heads, window) for heads, window in kinds)


def _fingerprint(layers: Sequence[nn.Module]) -> list[object] | None:
    """List all that a recording of the layers depends on, or return None if they cannot be recorded."""
    if any(getattr(torch.nn.modules.module, f"_global{hooks}") for hooks in HOOKS):
        return None

    fingerprint: list[object] = []
    has_trained_weights = False
    modules = list(layers)
    while modules:  # one walk for both modules and weights, since this runs at every step
        module = modules.pop()
        if not _is_unchanged(module):
            return None
        modules.extend(module._modules.values())  # type: ignore[arg-type]
        fingerprint.append(module.training)
        for weight in module._parameters.values():
            if weight is None:
                continue
            if type(weight) is not nn.Parameter:  # it was swapped for another tensor, or is sharded
                return None
            fingerprint.append((id(weight), weight.data_ptr(), weight.requires_grad))
            has_trained_weights |= weight.requires_grad
    return fingerprint if has_trained_weights else None


def _is_unchanged(module: nn.Module) -> bool:
    """Whether a module is as sloth built it, with no adapter, hook or compiled part."""
    kind = type(module)
    if kind not in (nn.LayerNorm, nn.Identity) and not kind.__module__.startswith(OWN_CODE):
        return False
    attributes = vars(module)
    return not any(map(attributes.get, (*HOOKS, "forward", "is_compiled")))
