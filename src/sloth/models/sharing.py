"""Computing a result once for all the jobs of a sweep, each of which has a process of its own.

What is shared is always the whole result of one call, under a key that names all of its inputs. A matrix
product rounds a little differently for each shape, so reusing single rows of another job's batches would make
a job's numbers depend on what ran before it.
"""

import hashlib
import platform
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from sloth.errors import SlothError
from sloth.files import replacing
from sloth.runtime.network import Network
from sloth.runtime.threads import thread_count
from sloth.runtime.tokenizer import Joined

Arrays = dict[str, np.ndarray]

MAX_SHARED_BYTES = 2**32  # on disk, for a whole sweep
MAX_SHARE_OF_FREE_DISK = 0.25  # for one result, since the jobs need room for their checkpoints

_folder: ContextVar[Path | None] = ContextVar("shared_results", default=None)


@contextmanager
def sharing_results(folder: Path | None) -> Iterator[None]:
    """Share results with other processes within the block.

    Args:
        folder: Where the results are kept. Whoever chose it deletes it. None turns sharing off.
    """
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def is_sharing() -> bool:
    """Return whether this process is within a block of `sharing_results` that has a folder."""
    return _folder.get() is not None


def shared_result(compute: Callable[[], Arrays], inputs: Iterable[str | bytes | np.ndarray]) -> Arrays:
    """Read a result that another job has computed, or compute it and leave it for the others.

    While one job computes a result, the others that need it wait. Outside a sweep this only computes it.

    Args:
        compute: Computes the result.
        inputs: Everything that the result depends on, apart from the machine and its threads.

    Returns:
        The arrays that `compute` gives.
    """
    folder = _folder.get()
    if folder is None:
        return compute()

    path = folder / f"{checksum_of([_describe_machine(), *inputs])}.npz"
    # A folder that cannot be read or written costs time, but must not stop the job.
    with ExitStack() as lock:
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            folder.mkdir(parents=True, exist_ok=True)
            lock.enter_context(FileLock(path.with_suffix(".lock")))
            with np.load(path, allow_pickle=False) as stored:
                return dict(stored)

        result = compute()
        with suppress(OSError, SlothError):
            _store_if_room(result, path)
        return result


def checksum_of(parts: Iterable[str | bytes | np.ndarray]) -> str:
    """Hash a sequence of texts, bytes and arrays."""
    digest = hashlib.sha256()
    for part in parts:
        content: Any = part
        if isinstance(part, str):
            content = part.encode(errors="surrogatepass")
        elif isinstance(part, np.ndarray):
            content = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()


def _describe_machine() -> str:
    """Name what decides how arithmetic rounds. A sweep on a cluster has jobs on several machines."""
    parts = [platform.node(), thread_count()]
    torch = sys.modules.get("torch")
    if torch:
        parts += [torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision()]
    return repr(parts)


def _store_if_room(result: Arrays, path: Path) -> None:
    size = sum(array.nbytes for array in result.values())
    used = sum(file.stat().st_size for file in path.parent.glob("*.npz"))
    room = min(MAX_SHARED_BYTES - used, MAX_SHARE_OF_FREE_DISK * shutil.disk_usage(path.parent).free)
    if size <= room:
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **result)  # type: ignore[arg-type]


class SharedNetwork:
    """A `Network` whose pooled vectors are shared between the jobs of a sweep. Its heads are its own.

    Args:
        network: The network that computes them. Its weights below the heads must not change.
        identity: A checksum of those weights, and of all else that decides a vector.
    """

    def __init__(self, network: Network, identity: str) -> None:
        self.network = network
        self.identity = identity

    @property
    def width(self) -> int:
        """The size of a pooled vector."""
        return self.network.width

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, unless a job has encoded these very sequences before."""
        shapes = np.array([(len(sequence.ids), sequence.second_segment) for sequence in sequences])
        token_ids = np.concatenate([sequence.ids for sequence in sequences])
        inputs = ["vectors", self.identity, checksum_of([shapes, token_ids])]
        return shared_result(lambda: {"vectors": self.network.pool(sequences)}, inputs)["vectors"]

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Compute a task's logits or scores from pooled vectors."""
        return self.network.apply_head(task, vectors)

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which a task's head takes cosines."""
        return self.network.project(task, vectors)
