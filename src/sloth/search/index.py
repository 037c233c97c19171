"""A folder that keeps a corpus's vectors, so that only new or changed documents are encoded."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional as F

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import read_versioned_json, replacing, write_json
from sloth.inference.predictor import CHUNK
from sloth.search.index_folder import ABOUT, HASHES, LOCK, VECTORS, require_own
from sloth.search.scorers import Embedder
from sloth.store.identity import config_identity, weights_identity

INDEX_FORMAT = 2
PROBES, TOLERANCE = 8, 2e-6  # documents that vouch for an index of format 1, and how far a vector may be off


class Stored(NamedTuple):
    """A corpus's documents, as an index has them."""

    vectors: np.ndarray
    rows: np.ndarray  # of each document in `vectors`, or -1 if it is not there
    are_cut: np.ndarray

    @property
    def is_current(self) -> bool:
        return np.array_equal(self.rows, np.arange(len(self.vectors)))


def stored_vectors(folder: Path, texts: Sequence[str], embedder: Embedder) -> tuple[Tensor, np.ndarray]:
    """A row for each text, mapped from the disk; and whether each was cut to the model's length."""
    folder = folder.expanduser()
    try:
        require_own(folder)
        folder.mkdir(parents=True, exist_ok=True)
        model = _model_of(embedder)
        hashes = np.array([hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts], "S16")
        stored = _read(folder, model, hashes, texts, embedder)
        if isinstance(stored, str) or not stored.is_current:
            with FileLock(folder / LOCK):
                stored = _update(folder, model, hashes, texts, embedder)
    except OSError as error:
        raise SlothError(f"Could not keep an index in {folder}: {error.strerror or error}.") from error
    return torch.from_numpy(stored.vectors), stored.are_cut


def _model_of(embedder: Embedder) -> dict[str, str]:
    projection = embedder.task if embedder.projects else ""
    return {
        "model": f"{weights_identity(embedder.encoder)} {embedder.predictor.precision} {projection}".strip(),
        "config": config_identity(embedder.encoder),
    }


def _read(
    folder: Path, model: dict[str, str], hashes: np.ndarray, texts: Sequence[str], embedder: Embedder
) -> Stored | str:
    """What the index has of this corpus, or why it has nothing."""
    if not (folder / ABOUT).is_file():
        return "is new"
    about = read_versioned_json(folder / ABOUT, INDEX_FORMAT)
    if any(about.get(key, own) != own for key, own in model.items()):
        return "is of another model" if about["model"] else "was left unfinished"
    try:
        known, vectors = np.load(folder / HASHES), np.load(folder / VECTORS, mmap_mode="c")
        cut_bits = np.frombuffer(b64decode(about.get("cut", "")), dtype=np.uint8)
    except (OSError, ValueError, EOFError):
        return "is damaged"
    is_unchanged = read_versioned_json(folder / ABOUT, INDEX_FORMAT) == about  # by another process, meanwhile
    if not (is_unchanged and vectors.shape == (len(known), embedder.width)):
        return "is damaged"
    rows = _places(hashes, known)
    if "config" in about:
        return Stored(vectors, rows, np.unpackbits(cut_bits, count=len(known)).astype(bool)[rows])
    # Format 1 records neither the config nor what was cut.
    kept = np.flatnonzero(rows >= 0)
    probes = kept[:: len(kept) // PROBES + 1].tolist()
    probes += [max(kept.tolist(), key=lambda place: len(texts[place]))] if probes else []
    again = embedder.directions([texts[place] for place in probes], embedder.document_prompt)
    if not np.allclose(again.numpy(), vectors[rows[probes]], rtol=0, atol=TOLERANCE):
        return "is of another model"
    return Stored(vectors, rows, embedder.are_cut(texts, embedder.document_prompt))


def _places(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    if np.array_equal(hashes, known):
        return np.arange(len(hashes))
    order = known.argsort()
    nearest = order[known.searchsorted(hashes, sorter=order).clip(max=len(order) - 1)]
    return np.where(known[nearest] == hashes, nearest, -1)


def _update(
    folder: Path, model: dict[str, str], hashes: np.ndarray, texts: Sequence[str], embedder: Embedder
) -> Stored:
    if isinstance(stored := _read(folder, model, hashes, texts, embedder), str):
        why, nothing = stored, np.empty((0, embedder.width), dtype=np.float32)
        stored = Stored(nothing, np.full(len(texts), -1), np.zeros(len(texts), dtype=bool))
    else:
        why = "is of an earlier corpus"
    earlier, are_cut = stored.rows, stored.are_cut
    new = [texts[place] for place in np.flatnonzero(earlier < 0).tolist()]
    log.info(f"The index in {folder} {why}: encoding {len(new):,} of {len(texts):,} documents.")
    are_cut[earlier < 0] = embedder.are_cut(new, embedder.document_prompt)

    encoded = embedder.chunks(new, embedder.document_prompt)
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
                block[own >= 0] = stored.vectors[own[own >= 0]]
                file.write(block.data)
        write_json(folder / ABOUT, {"format": INDEX_FORMAT, "model": None})  # until the two arrays agree
    with replacing(folder / HASHES) as partial, partial.open("wb") as file:
        np.save(file, hashes)
    corpus = hashlib.sha256(hashes.tobytes()).hexdigest()
    cut = b64encode(np.packbits(are_cut).tobytes()).decode()  # a bit for each document
    write_json(
        folder / ABOUT, {"format": INDEX_FORMAT, **model, "corpus": corpus, "shape": shape, "cut": cut}
    )
    return Stored(np.load(folder / VECTORS, mmap_mode="c"), np.arange(len(texts)), are_cut)
