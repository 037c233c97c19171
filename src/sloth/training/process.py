"""What a run asks of its process: to hear the signals that stop it, and to make do with its memory."""

import ctypes
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sloth.errors import Interrupted, SlothError

# Schedulers warn of pre-emption with SIGTERM or SIGUSR1, and submitit with SIGUSR2.
NAMES = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "Cannot allocate",
)
MEMORY_ADVICE = (
    "Halve batch_size and double trainer.accumulate_grad_batches, which gives the same updates; "
    "or set backbone.activation_checkpointing=true; or lower max_length."
)


@contextmanager
def handling_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    earlier = {number: signal.signal(number, lambda number, _: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


def raise_interrupted(number: int) -> None:
    raise Interrupted(number)


def reuse_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, for the rest of this process.

    Every step frees its gradients and activations and asks for them again, and would fault their pages
    in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in OUT_OF_MEMORY):
            raise SlothError(f"Out of memory. {MEMORY_ADVICE}") from error
        raise
