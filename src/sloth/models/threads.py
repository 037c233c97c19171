"""Keeping torch's threads within a container's CPU quota, and safe across a fork."""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from sloth.runtime.threads import thread_count

OMP_PAUSE_SOFT = 1


@contextmanager
def within_quota() -> Iterator[None]:
    """Limit torch to `thread_count()` threads for the block, and restore its count afterwards.

    Torch knows nothing of quotas. Threads beyond one use it up by spinning, and then all of them wait.
    """
    previous = torch.get_num_threads()
    count = thread_count()
    if count == previous:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def on_a_core_each(work: Callable[[Any], None], items: Iterable[Any], threads: int) -> None:
    """Call `work` on each item from a pool of threads, each of which runs torch on a single core."""
    previous = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            list(pool.map(work, items))
    finally:
        torch.set_num_threads(previous)  # the workers also changed the count that new threads start with


def _release_openmp_threads_before_forks() -> None:
    # A forked child has none of its parent's threads, and GNU's OpenMP would wait for them for ever.
    # Once they are released, parent and child each start their own when they next need them.
    if not hasattr(os, "register_at_fork"):
        return
    pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
    if pause is not None:
        os.register_at_fork(before=partial(pause, OMP_PAUSE_SOFT))


_release_openmp_threads_before_forks()
