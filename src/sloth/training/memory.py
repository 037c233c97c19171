"""Keeping freed memory for the next batch."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, for the rest of this process.

    Every step frees its gradients and activations and asks for them again, and would fault their pages
    in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
