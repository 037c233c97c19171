"""`compile=true`"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sloth.console import log


@cache
class Compiled:
    """A function for any number of tokens. If the compiler fails, the plain one."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.plain = function
        # Torch's own random numbers, so that a second pass can replay the dropout of the first.
        self.chosen = torch.compile(function, dynamic=True, options={"fallback_random": True})

    def __call__(self, *arguments: Any) -> Tensor:
        try:
            return self.chosen(*arguments)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            log.info(
                f"torch.compile failed, so training goes on without it: {str(error).splitlines()[0]:.200}"
            )
            self.chosen = self.plain
            return self.plain(*arguments)
