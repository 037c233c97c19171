"""A disk cache for tensors that take long to compute, in the user's cache folder."""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import safetensors.torch
from filelock import FileLock
from safetensors import SafetensorError
from torch import Tensor

from sloth.errors import SlothError
from sloth.files import cache_dir, replacing
from sloth.version import __version__


def computed_once(compute: Callable[[], Tensor], *inputs: Any) -> Tensor:
    """Read a tensor from the disk cache, or compute it and store it there.

    The processes of a run, its resumes and the jobs of a sweep all share the cache. While one process
    computes a tensor, the others wait for it.

    Args:
        compute: Computes the tensor if it is not cached.
        *inputs: Everything that the tensor depends on, as JSON values. They make the cache key.

    Returns:
        The tensor.
    """
    key = hashlib.sha256(json.dumps([__version__, inputs]).encode()).hexdigest()
    path = cache_dir() / "distill" / f"{key}.safetensors"
    # A cache that cannot be read or written costs time, but must not stop the run.
    with ExitStack() as lock:
        with suppress(OSError, SafetensorError):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.enter_context(FileLock(path.with_suffix(".lock")))
            return safetensors.torch.load(path.read_bytes())["result"]

        result = compute().contiguous()
        with suppress(SlothError), replacing(path) as partial:
            partial.write_bytes(safetensors.torch.save({"result": result}))
        return result
