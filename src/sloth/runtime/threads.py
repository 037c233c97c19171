"""Choosing how many threads to compute with."""

import math
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def thread_count() -> int:
    """Return how many threads to compute with.

    A count that the user has set holds, whether in `OMP_NUM_THREADS` or with `torch.set_num_threads`.
    Otherwise there is one thread for each physical core, within a container's CPU quota.
    """
    requested = _count_in_environment()
    torch = sys.modules.get("torch")  # a program that has not imported torch cannot have set its count
    if torch is None:
        return requested or min(usable_cpus(), physical_cores())

    threads: int = torch.get_num_threads()
    if threads <= usable_cpus() or requested or not _is_torch_default(torch, threads):
        return threads
    return usable_cpus()


@cache
def usable_cpus() -> int:
    """Count the CPUs that this process may use, within its affinity mask and a container's quota."""
    allowed = len(_allowed_cpus())
    quota = _cpu_quota()
    if quota is None:
        return allowed
    return min(allowed, math.ceil(quota))


def _count_in_environment() -> int | None:
    for name in THREAD_VARIABLES:
        value = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP takes a count for each level
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return None


def _is_torch_default(torch: ModuleType, threads: int) -> bool:
    # Torch does not record a call of `set_num_threads`, but its default is one of the machine's core counts.
    machine = torch.cpu.get_capabilities()
    defaults = (machine.get("num_physical_cores"), machine.get("num_logical_cores"), len(_allowed_cpus()))
    return threads in defaults


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def physical_cores() -> int:
    """Count the allowed CPUs, taking those that share a core as one where the system says which do."""
    cores = set()
    for cpu in _allowed_cpus():
        siblings = _read_system_file(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.add(siblings or str(cpu))
    return len(cores)


def _cpu_quota() -> float | None:
    """Read how many CPUs' worth of time a container may use, from either version of Linux's cgroups."""
    quota, _, period = _read_system_file("/sys/fs/cgroup/cpu.max").partition(" ")
    if not quota:
        quota = _read_system_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
        period = _read_system_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    if not (quota.isdecimal() and period.isdecimal()):  # "max" and -1 mean that there is no limit
        return None
    return int(quota) / int(period)


def _read_system_file(path: str) -> str:
    try:
        return Path(path).read_text(encoding="ascii").strip()
    except OSError:
        return ""
