"""A folder that keeps a corpus's vectors, so that only new or changed documents are encoded."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional as F

from sloth.console import notice
from sloth.errors import SlothError
from sloth.files import read_versioned_json, replacing, write_json
from sloth.inference.identity import weights_identity
from sloth.inference.predictor import CHUNK
from sloth.inference.search.scorers import Embedder

INDEX_FORMAT = 1
ABOUT, VECTORS, HASHES = "index.json", "vectors.npy", "hashes.npy"


def stored_vectors(folder: Path, texts: Sequence[str], embedder: Embedder) -> Tensor:
    """A row for each text, mapped from the disk."""
    try:
        if folder.exists() and not (folder / ABOUT).is_file() and any(folder.glob("[!.]*")):
            raise SlothError(f"{folder} holds other files, and no index. Name a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        model = _model_of(embedder)
        hashes = np.array([hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts], "S16")
        if (vectors := _current(folder, model, hashes)) is None:
            with FileLock(folder / ".lock"):
                _update(folder, model, hashes, texts, embedder)
                vectors = np.load(folder / VECTORS, mmap_mode="c")
    except OSError as error:
        raise SlothError(f"Could not keep an index in {folder}: {error.strerror or error}.") from error
    return torch.from_numpy(vectors)


def _model_of(embedder: Embedder) -> str:
    projection = embedder.task if embedder.projects else ""
    return f"{weights_identity(embedder.encoder)} {embedder.predictor.precision} {projection}".strip()


def _read(folder: Path, model: str) -> tuple[np.ndarray, np.ndarray] | str:
    """The hashes and the vectors, or why there are none."""
    if not (folder / ABOUT).is_file():
        return "is new"
    if (about := read_versioned_json(folder / ABOUT, INDEX_FORMAT)).get("model") != model:
        return "is of another model" if about.get("model") else "was left unfinished"
    try:
        hashes, vectors = np.load(folder / HASHES), np.load(folder / VECTORS, mmap_mode="c")
    except (OSError, ValueError, EOFError):
        return "is damaged"
    is_unchanged = read_versioned_json(folder / ABOUT, INDEX_FORMAT) == about  # by another process, meanwhile
    return (hashes, vectors) if is_unchanged and len(hashes) == len(vectors) else "is damaged"


def _current(folder: Path, model: str, hashes: np.ndarray) -> np.ndarray | None:
    stored = _read(folder, model)
    return None if isinstance(stored, str) or not np.array_equal(stored[0], hashes) else stored[1]


def _update(folder: Path, model: str, hashes: np.ndarray, texts: Sequence[str], embedder: Embedder) -> None:
    stored, earlier = _read(folder, model), np.full(len(hashes), -1)
    if not isinstance(stored, str):
        order = stored[0].argsort()
        nearest = order[stored[0].searchsorted(hashes, sorter=order).clip(max=len(order) - 1)]
        earlier = np.where(stored[0][nearest] == hashes, nearest, -1)
    new = np.flatnonzero(earlier < 0)
    why = stored if isinstance(stored, str) else "is of an earlier corpus"
    notice(f"The index in {folder} {why}: encoding {len(new):,} of {len(texts):,} documents.")

    encoded = embedder.chunks([texts[place] for place in new.tolist()], embedder.document_prompt)
    with replacing(folder / VECTORS) as partial:
        with partial.open("wb") as file:  # not through a mapping, which a full disk would answer with a crash
            shape = len(texts), embedder.width
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            waiting = np.empty((0, shape[1]), dtype=np.float32)
            for start in range(0, len(texts), CHUNK):
                own = earlier[start : start + CHUNK]
                block, count = np.empty((len(own), shape[1]), dtype=np.float32), np.count_nonzero(own < 0)
                if len(waiting) < count:
                    waiting = np.concatenate([waiting, F.normalize(next(encoded)).numpy()])
                block[own < 0], waiting = waiting[:count], waiting[count:]
                if not isinstance(stored, str):
                    block[own >= 0] = stored[1][own[own >= 0]]
                file.write(block.data)
        write_json(folder / ABOUT, {"format": INDEX_FORMAT, "model": None})  # until the two arrays agree
    with replacing(folder / HASHES) as partial, partial.open("wb") as file:
        np.save(file, hashes)
    corpus = hashlib.sha256(hashes.tobytes()).hexdigest()
    write_json(folder / ABOUT, {"format": INDEX_FORMAT, "model": model, "corpus": corpus, "shape": shape})
