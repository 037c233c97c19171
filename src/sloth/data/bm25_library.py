"""Importing the bm25s library without letting it start JAX."""

import sys
from functools import cache
from types import ModuleType


@cache
def import_bm25s() -> ModuleType:
    """Import and return bm25s, with JAX hidden from it.

    Where JAX is installed, as on Colab, bm25s starts it on import. JAX then takes three quarters of the
    GPU's memory, and sloth uses nothing of bm25s that needs it.
    """
    jax = sys.modules.get("jax")
    sys.modules["jax"] = None  # type: ignore[assignment]  # which makes its import fail
    try:
        import bm25s
    finally:
        del sys.modules["jax"]
        if jax is not None:
            sys.modules["jax"] = jax
    return bm25s
