"""Tensors that take long to compute, kept in the user's cache folder."""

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
    """For all processes of a run, its resumes, and the jobs of a sweep. Whoever comes second waits and reads.

    `inputs` is all that decides the result.
    """
    key = hashlib.sha256(json.dumps([__version__, inputs]).encode()).hexdigest()
    path = cache_dir() / "distill" / f"{key}.safetensors"
    # A cache that cannot be read or written costs time, never the run.
    with ExitStack() as held:
        with suppress(OSError, SafetensorError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
            return safetensors.torch.load(path.read_bytes())["result"]
        result = compute().contiguous()
        with suppress(SlothError), replacing(path) as partial:
            partial.write_bytes(safetensors.torch.save({"result": result}))
        return result
