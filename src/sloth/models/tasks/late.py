"""torch, imported at its first use. Tasks also read and split data, which must not wait seconds for it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Batch", "F", "Step", "Tensor", "Tokenizer", "measures", "torch"]


class LateModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.nn import functional as F
    from torchmetrics import functional as measures

    from sloth.data.batch import Batch
    from sloth.losses.term import Step
    from sloth.runtime.tokenizer import Tokenizer
else:
    torch, F = LateModule("torch"), LateModule("torch.nn.functional")
    measures = LateModule("torchmetrics.functional")
    Batch = Step = Tensor = Tokenizer = Any  # for annotations
