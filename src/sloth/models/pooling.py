"""Pooling: from the final states of a sequence's tokens to one vector for the sequence."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sloth.config.instantiating import constructor_errors_explained, instantiate
from sloth.config.settings import Component
from sloth.errors import SlothError

SEGMENT_DEVICES = ("cpu", "cuda")  # Apple's GPUs have no kernel for segment_reduce


def reduce_sequences(hidden: Tensor, how: str, offsets: Tensor) -> Tensor:
    """Take the mean or the maximum over the tokens of each packed sequence.

    Args:
        hidden: The tokens' states, as [tokens, hidden].
        how: "mean" or "max".
        offsets: Where each sequence starts, and then the number of tokens.

    Returns:
        One vector for each sequence, as [sequences, hidden].
    """
    if hidden.device.type in SEGMENT_DEVICES:
        return torch.segment_reduce(hidden, how, offsets=offsets, unsafe=True)
    reduce = torch.mean if how == "mean" else torch.amax
    sequences = hidden.split(offsets.diff().tolist())
    return torch.stack([reduce(sequence, 0) for sequence in sequences])


class OwnPooling(nn.Module):
    """A wrapper for the user's pooling module, which is called as `own(states, mask)` on padded sequences.

    Args:
        component: The class and the arguments that `pooling._target_` names.
        hidden: The width of the backbone's states.

    Raises:
        SlothError: If the module gives the wrong shape, or lets padding change a vector.
    """

    def __init__(self, component: Component, hidden: int) -> None:
        super().__init__()
        self.own = instantiate(
            component, "pooling", nn.Module, _recursive_=False, width=hidden, hidden_size=hidden
        )

        # Pool a short sequence twice: padded beside a longer one, and alone.
        states = torch.linspace(-1, 1, 8 * hidden).view(8, hidden).sin()
        self.eval()
        with torch.no_grad(), constructor_errors_explained(component, "pooling"):
            together = self(states, [3, 5])
            alone = self(states[:3], [3])
        self.train()

        if together.ndim != 2 or len(together) != 2:
            raise SlothError(
                f"pooling._target_ must give [sequences, width], and gave {list(together.shape)} for 2."
            )
        if not torch.allclose(together[:1], alone, atol=1e-4):
            raise SlothError(
                f"pooling: {component.target} reads padding, so a text's vector would depend on its batch. "
                "Leave out the tokens where the mask is false."
            )
        self.width = together.shape[1]

    def forward(self, hidden: Tensor, lengths: list[int]) -> Tensor:
        states = pad_sequence(list(hidden.split(lengths)), batch_first=True)  # [sequences, length, hidden]
        mask = torch.arange(states.shape[1]) < torch.tensor(lengths)[:, None]
        with torch.autocast(hidden.device.type, enabled=False):
            return self.own(states, mask.to(hidden.device))
