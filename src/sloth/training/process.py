"""Process-wide matters of a run: the signals that stop it, and its use of memory."""

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sloth.errors import Interrupted, SlothError

# Schedulers warn of pre-emption with SIGTERM or SIGUSR1, and submitit with SIGUSR2.
STOP_SIGNAL_NAMES = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = [getattr(signal, name) for name in STOP_SIGNAL_NAMES if hasattr(signal, name)]

# Parameters of glibc's `mallopt`, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

OUT_OF_MEMORY_PHRASES = (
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
    """Call a function for each stop signal that arrives during the block.

    Outside the main thread, where Python cannot handle signals, this does nothing.

    Args:
        handler: Takes the signal's number.
    """
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            previous_handlers[number] = signal.signal(number, lambda received, _: handler(received))
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def raise_interrupted(number: int) -> None:
    """Raise `Interrupted`. It is a handler for `handling_stop_signals`.

    Args:
        number: The signal's number.
    """
    raise Interrupted(number)


def is_running(pid: int) -> bool:
    """Return whether a process still exists. On Windows, where asking would kill it, this assumes so.

    Args:
        pid: The process's id.
    """
    if os.name != "posix":
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def reuse_freed_memory() -> None:
    """Stop glibc from handing large freed blocks back to the kernel, for the rest of this process.

    Every training step frees its gradients and activations and then allocates them again. Without this, it
    would pay for a page fault on each of their pages.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """Turn running out of memory in the block into a `SlothError` that says which keys to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(phrase in str(error) for phrase in OUT_OF_MEMORY_PHRASES):
            raise SlothError(f"Out of memory. {MEMORY_ADVICE}") from error
        raise
