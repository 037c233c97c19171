"""A folder that keeps a corpus's vectors, so that only new or changed documents are encoded.

It imports no torch, so that a command can check its output against an index at once.
"""

import hashlib
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.lib.format import write_array_header_1_0

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, read_versioned_json, replacing, write_json

if TYPE_CHECKING:
    from sloth.inference.search.scorers import Embedder

ABOUT, VECTORS, HASHES, LOCK = FILES = "index.json", "vectors.npy", "hashes.npy", ".sloth.lock"
PASSAGES = "passages"  # an index inside it, of the long documents' passages
INDEX_FORMAT = 2
MODEL = re.compile(r"[0-9a-f]{64} (fp32|bf16|int8)( .+)?")
PROBES, TOLERANCE = 8, 2e-6  # documents that vouch for an index of format 1, and how far a vector may be off


class Stored(NamedTuple):
    """A corpus's documents, as an index has them."""

    vectors: np.ndarray
    rows: np.ndarray  # of each document in `vectors`, or -1 if it is not there
    are_cut: np.ndarray

    @property
    def is_current(self) -> bool:
        return np.array_equal(self.rows, np.arange(len(self.vectors)))


class Index:
    """The vectors that `embedder` gives these `texts`, kept in `folder`."""

    def __init__(self, folder: Path, texts: Sequence[str], embedder: "Embedder") -> None:
        self.folder, self.texts, self.embedder = folder.expanduser(), texts, embedder
        self.model = embedder.identity()
        digests = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
        self.hashes = np.array(digests, "S16")

    def load(self) -> Stored:
        """With a row for each text, mapped from the disk. Those that the folder lacks are encoded first."""
        try:
            _require_own(self.folder)
            self.folder.mkdir(parents=True, exist_ok=True)
            if isinstance(stored := self._read(), Stored) and stored.is_current:
                return stored
            with FileLock(self.folder / LOCK):
                return self._update()
        except OSError as error:
            raise SlothError(
                f"Could not keep an index in {self.folder}: {error.strerror or error}."
            ) from error

    def clusters_file(self) -> Path:
        """For an approximate search. It is named after its vectors, and those of earlier ones are removed."""
        name = hashlib.sha256(json.dumps(self.model).encode() + self.hashes.tobytes()).hexdigest()[:16]
        for file in self.folder.glob("clusters-*.faiss"):
            if name not in file.name:
                file.unlink(missing_ok=True)
        return self.folder / f"clusters-{name}.faiss"

    def _read(self) -> Stored | str:
        """What the index has of this corpus, or why it has nothing."""
        folder, texts, embedder = self.folder, self.texts, self.embedder
        if not (folder / ABOUT).is_file():
            return "is new"
        about = read_versioned_json(folder / ABOUT, INDEX_FORMAT)
        if any(about.get(key, own) != own for key, own in self.model.items()):
            return "is of another model" if about["model"] else "was left unfinished"
        try:
            known, vectors = np.load(folder / HASHES), np.load(folder / VECTORS, mmap_mode="c")
            cut_bits = np.frombuffer(b64decode(about.get("cut", "")), dtype=np.uint8)
        except (OSError, ValueError, EOFError):
            return "is damaged"
        has_changed = read_versioned_json(folder / ABOUT, INDEX_FORMAT) != about  # by another process
        if has_changed or vectors.shape != (len(known), embedder.width):
            return "is damaged"
        rows = _places(self.hashes, known)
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

    def _update(self) -> Stored:
        folder, texts, embedder = self.folder, self.texts, self.embedder
        why, stored = "is of an earlier corpus", self._read()
        if isinstance(stored, str):
            why, stored = stored, Stored(np.empty(0), np.full(len(texts), -1), np.zeros(len(texts), bool))
        new = [texts[place] for place in np.flatnonzero(stored.rows < 0).tolist()]
        log.info(f"The index in {folder} {why}: encoding {len(new):,} of {len(texts):,} documents.")
        stored.are_cut[stored.rows < 0] = embedder.are_cut(new, embedder.document_prompt)

        shape, earlier = (len(texts), embedder.width), np.asarray(stored.vectors)
        encoded = chain.from_iterable(
            embedder.chunks(new, embedder.document_prompt, normalize=embedder.is_cosine)
        )
        with replacing(folder / VECTORS) as partial:
            # Not through a mapping, which a full disk would answer with a crash.
            with partial.open("wb", buffering=2**20) as file:
                write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
                for row in stored.rows.tolist():
                    file.write(np.asarray(next(encoded) if row < 0 else earlier[row], "<f4").tobytes())
            write_json(folder / ABOUT, {"format": INDEX_FORMAT, "model": None})  # until the two arrays agree
        with replacing(folder / HASHES) as partial, partial.open("wb") as file:
            np.save(file, self.hashes)
        about = {
            "format": INDEX_FORMAT,
            **self.model,
            "corpus": hashlib.sha256(self.hashes.tobytes()).hexdigest(),
            "shape": shape,
            "cut": b64encode(np.packbits(stored.are_cut).tobytes()).decode(),  # a bit for each document
        }
        write_json(folder / ABOUT, about)
        return Stored(np.load(folder / VECTORS, mmap_mode="c"), np.arange(len(texts)), stored.are_cut)


def _places(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    if np.array_equal(hashes, known):
        return np.arange(len(hashes))
    order = known.argsort()
    nearest = order[known.searchsorted(hashes, sorter=order).clip(max=len(order) - 1)]
    return np.where(known[nearest] == hashes, nearest, -1)


def _require_own(folder: Path) -> None:
    """Other tools use the same file names, so it is what index.json says that shows whose they are."""
    names = sorted(each.name for each in folder.glob("[!.]*"))
    if names and not _is_ours(folder / ABOUT):
        raise SlothError(
            f"{folder} holds other files, such as {names[0]}, and no index that sloth wrote. "
            "Name a new or empty folder."
        )


def _is_ours(path: Path) -> bool:
    try:
        about = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    match about:
        case {"format": int(), "model": str(model), "corpus": str(), "shape": [int(), int()]}:
            return MODEL.fullmatch(model) is not None
        case {"format": int(), "model": None, **rest}:  # it was left unfinished
            return not rest
    return False


def check_outside_index(output: Path | None, folder: Path) -> None:
    """Refuse an output in the place of a file of the index, whether that exists yet or not."""
    files = [Path(os.path.realpath(folder.expanduser() / name)) for name in (*FILES, PASSAGES)]
    if output is None:
        check_no_overwrite(files, ["-"], loss="the index")
        return
    place = Path(os.path.realpath(output.expanduser()))
    # Case is ignored because some file systems ignore it.
    if {str(each).casefold() for each in files} & {str(each).casefold() for each in (place, *place.parents)}:
        raise SlothError(
            f"The output {output} would take the place of a file of the index in {folder}. "
            "Choose another name for it."
        )
