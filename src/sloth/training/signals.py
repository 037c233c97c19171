"""The signals that ask a run to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sloth.errors import Interrupted

# Schedulers warn of pre-emption with SIGTERM or SIGUSR1, and submitit with SIGUSR2.
NAMES = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]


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
