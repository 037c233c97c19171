"""Checking a user's subclass: what its `forward` is for, and whether a model folder can hold it."""

import warnings
from typing import Any

import torch
from torch import Tensor

from sloth.data.batch import Batch
from sloth.errors import SlothError, SlothWarning
from sloth.lightning.modes import eval_mode, full_precision
from sloth.models.encoders import Encoder
from sloth.models.store.saved import SavedModel

PROBE_TEXTS = ("Where is my parcel?", "The soup was cold, and the waiter did not say sorry.")
# The methods of a module that take part in computing its outputs.
COMPUTING_METHODS = ("forward", "forward_pass", "pool")


@torch.no_grad()
def forward_gives_outputs(module: Any) -> bool:
    """Return whether a subclass's `forward` maps a batch to its task's outputs, as sloth's own does.

    If so, training and scoring run it. Lightning leaves `forward` to the user, so it may as well take texts
    or return vectors. Such a method is only for the user's own code to call.

    Args:
        module: A `SlothModule` whose class overrides `forward`.
    """
    for task in module.encoder.tasks:
        batch = _probe_batch(module.encoder, task)
        with eval_mode(module), full_precision(module.encoder.device):
            expected = module.forward_pass(batch).outputs
            try:
                outputs = module(batch)
            except Exception as error:  # anyone's method
                warnings.warn(
                    f"{type(module).__name__}.forward does not take a batch ({type(error).__name__}: "
                    f"{error}). sloth trains, scores and saves the model of forward_pass, without it.",
                    SlothWarning,
                    stacklevel=1,
                )
                return False
        if not isinstance(outputs, Tensor) or outputs.shape != expected.shape:
            return False
    return True


@torch.no_grad()
def check_survives_saving(module: Any, saved: SavedModel) -> None:
    """Check that a module would give the same outputs and vectors after being saved and loaded.

    A folder holds settings and weights. Whatever a subclass or a patch computes in their place is lost.

    Args:
        module: A `SlothModule`.
        saved: The result of its `as_saved`.

    Raises:
        SlothError: If the two differ.
    """
    encoder = saved.encoder
    try:
        reloaded = saved.as_reloaded().to(encoder.device)
        for task in encoder.tasks:
            batch = _probe_batch(encoder, task)
            reloaded_batch = _probe_batch(reloaded, task)
            layout = reloaded.layouts[task]
            both_orders = reloaded.pack(task, layout.orders(reloaded_batch.rows)).to(reloaded.device)
            with eval_mode(module), full_precision(encoder.device):
                before = [module.scored_outputs(batch), module.pool(batch)]
                after = [layout.mean_over_orders(reloaded(both_orders)), reloaded.pool(reloaded_batch)]
            torch.testing.assert_close(before, after, atol=1e-3, rtol=1e-3, equal_nan=True)
    except (AssertionError, SlothError) as error:
        raise SlothError(
            f"{_overridden_methods(module)} computes something that a model folder cannot hold, so the saved "
            "model would answer differently from the one that is scored. Move it into a class for "
            "pooling._target_ or head._target_, apply it only if self.training, or use your own Trainer "
            "and keep the module with trainer.save_checkpoint."
        ) from error


def _probe_batch(encoder: Encoder, task: str) -> Batch:
    text_count = len(encoder.tasks[task].spec.text_columns)
    rows = [texts[:text_count] for texts in (PROBE_TEXTS, PROBE_TEXTS[::-1])]
    return encoder.pack(task, encoder.tokenize(task, rows)).to(encoder.device)


def _overridden_methods(module: Any) -> str:
    methods = [getattr(type(module), name) for name in COMPUTING_METHODS]
    names = [method.__qualname__ for method in methods if not method.__module__.startswith("sloth.")]
    return " or ".join(names) or "This module"
