"""From the tokens' final states to one vector for each sequence."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sloth.config.settings import Component
from sloth.errors import SlothError

SEGMENT_DEVICES = ("cpu", "cuda")  # Apple's GPUs have no kernel for segment_reduce


def reduce_sequences(hidden: Tensor, how: str, offsets: Tensor) -> Tensor:
    if hidden.device.type in SEGMENT_DEVICES:
        return torch.segment_reduce(hidden, how, offsets=offsets, unsafe=True)
    parts = hidden.split(offsets.diff().tolist())
    return torch.stack([part.mean(0) if how == "mean" else part.amax(0) for part in parts])


class OwnPooling(nn.Module):
    """A user's module from `pooling._target_`: `own(states, mask)`, on padded sequences."""

    def __init__(self, named: Component, hidden: int) -> None:
        super().__init__()
        self.own = named.make("pooling", nn.Module, width=hidden, hidden_size=hidden)
        states = torch.linspace(-1, 1, 8 * hidden).view(8, hidden).sin()
        with torch.no_grad(), named.refusals_explained("pooling"):
            together, alone = self.eval()(states, [3, 5]), self(states[:3], [3])
        if together.ndim != 2 or len(together) != 2:
            raise SlothError(
                f"pooling._target_ must give [sequences, width], and gave {list(together.shape)} for 2."
            )
        if not torch.allclose(together[:1], alone, atol=1e-4):
            raise SlothError(
                f"pooling: {named.target} reads padding, so a text's vector would depend on its batch. "
                "Leave out the tokens where the mask is false."
            )
        self.width = together.shape[1]
        self.train()

    def forward(self, hidden: Tensor, lengths: list[int]) -> Tensor:
        states = pad_sequence(list(hidden.split(lengths)), batch_first=True)
        mask = torch.arange(states.shape[1]) < torch.tensor(lengths)[:, None]
        with torch.autocast(hidden.device.type, enabled=False):
            return self.own(states, mask.to(hidden.device))
