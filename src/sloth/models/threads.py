"""Torch's threads in a container, and across a fork."""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

OMP_PAUSE_SOFT = 1


@cache
def usable_cpus() -> int:
    """Within the affinity mask and a container's quota. Torch knows no quota."""
    import joblib

    return joblib.cpu_count()


def is_users_choice() -> bool:
    """Torch does not record whether it was told a count. Untold, it takes the machine's cores."""
    machine = torch.cpu.get_capabilities()
    defaults = [machine.get("num_physical_cores"), machine.get("num_logical_cores")]
    defaults += [len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else []
    is_set = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    return bool(is_set) or torch.get_num_threads() not in defaults


def thread_count() -> int:
    threads = torch.get_num_threads()
    return threads if threads <= usable_cpus() or is_users_choice() else usable_cpus()


@contextmanager
def within_quota() -> Iterator[None]:
    """More threads than the quota use it up by spinning, and then all wait. Puts the count back."""
    before, count = torch.get_num_threads(), thread_count()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


def on_a_core_each(work: Callable[[Any], None], items: Iterable[Any], threads: int) -> None:
    before = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            list(pool.map(work, items))
    finally:
        torch.set_num_threads(before)  # it is also the count that new threads start with


# A fork has none of its parent's threads, and GNU's OpenMP would wait for them for ever.
# Once they are dismissed, parent and child each start their own when they next need them.
if hasattr(os, "register_at_fork") and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
    os.register_at_fork(before=partial(pause, OMP_PAUSE_SOFT))
