"""Loss terms that let a test see into, or strike at, a run in another process."""

import os
import signal
from pathlib import Path

import torch

from sloth.losses import Term


class Probe(Term):
    """Adds nothing to the loss. The environment, which is no part of a run's config, says what it does."""

    def forward(self, step):
        if self.fails and torch.distributed.get_rank() == 1:
            raise RuntimeError("planted failure")
        return step.outputs.new_zeros(())

    def __init__(self, fails=False):
        super().__init__()
        self.fails = fails

    def after_update(self, encoder, progress):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if folder := os.environ.get("PROBE_DUMP"):
            Path(folder).mkdir(exist_ok=True)
            state = {name: (each.detach(), each.grad) for name, each in encoder.named_parameters()}
            torch.save(state, Path(folder) / f"{rank}-{progress:.2f}.pt")
        name, _, at = os.environ.get("PROBE_SIGNAL", "").partition("@")
        if name and abs(progress - float(at)) < 1e-6 and rank == int(os.environ.get("PROBE_RANK", 0)):
            if name == "SIGKILL-in-save":
                os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
            elif name == "full-disk":
                import resource

                # From here on, the kernel refuses to let any file grow past 100 kB.
                resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            else:
                os.kill(os.getpid(), signal.Signals[name])
