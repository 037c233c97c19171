"""A folder that keeps a corpus's vectors, so that only new or changed documents are encoded.

This module imports no torch, so that a command can check its output path against an index at once.
"""

import hashlib
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.lib.format import write_array_header_1_0

from sloth.config.legacy.indexes import is_from_this_model
from sloth.console import log
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, read_versioned_json, replacing, write_json

if TYPE_CHECKING:
    from sloth.inference.search.scorers import Embedder

MANIFEST_FILE = "index.json"
VECTORS_FILE = "vectors.npy"
HASHES_FILE = "hashes.npy"
LOCK_FILE = ".sloth.lock"
PASSAGES_FOLDER = "passages"  # a second index inside the first, for the passages of long documents

INDEX_FORMAT = 2
MODEL_IDENTITY = re.compile(r"[0-9a-f]{64} (fp32|bf16|int8)( .+)?")


class StoredVectors(NamedTuple):
    """What an index holds of a corpus.

    Attributes:
        vectors: All the stored vectors, mapped from the disk.
        rows: For each document of the corpus, its row in `vectors`, or -1 if it is not there.
        are_truncated: For each document, whether it is longer than the model's window.
    """

    vectors: np.ndarray
    rows: np.ndarray
    are_truncated: np.ndarray

    @property
    def is_current(self) -> bool:
        """Whether the index holds exactly this corpus, in its order."""
        return np.array_equal(self.rows, np.arange(len(self.vectors)))


class _UnusableIndexError(Exception):
    """The folder has no vectors that can be reused. The message completes "The index in FOLDER ..."."""


class Index:
    """The vectors of a corpus, kept in a folder.

    Args:
        folder: A new or empty folder, or one that holds an index.
        texts: The documents.
        embedder: The model that encodes them.
    """

    def __init__(self, folder: Path, texts: Sequence[str], embedder: "Embedder") -> None:
        self._folder = folder.expanduser()
        self._texts = texts
        self._embedder = embedder
        self._identity = embedder.identity()
        digests = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
        self._hashes = np.array(digests, "S16")

    def load(self) -> StoredVectors:
        """Bring the folder up to date with the corpus, encoding what it lacks, and open it.

        Returns:
            A vector for each document, in the corpus's order.

        Raises:
            SlothError: If the folder holds other files, or cannot be read or written.
        """
        with self._opening():
            stored = self._read_if_usable()
            if stored is not None and stored.is_current:
                return stored
            del stored  # see `_update`
            return self._update()

    def load_vectors(self) -> np.ndarray:
        """Get a vector for each text, rewriting the folder only if it lacks some of them.

        Returns:
            [texts, width].

        Raises:
            SlothError: If the folder holds other files, or cannot be read or written.
        """
        with self._opening():
            stored = self._read_if_usable()
            if stored is None or (stored.rows < 0).any():
                del stored  # see `_update`
                return self._update().vectors
            if stored.is_current:
                return stored.vectors
            return stored.vectors[stored.rows]

    def clusters_file(self) -> Path:
        """Return the path for these vectors' FAISS clusters, and delete the clusters of earlier vectors."""
        fingerprint = json.dumps(self._identity).encode() + self._hashes.tobytes()
        name = hashlib.sha256(fingerprint).hexdigest()[:16]
        for file in self._folder.glob("clusters-*.faiss"):
            if name not in file.name:
                file.unlink(missing_ok=True)
        return self._folder / f"clusters-{name}.faiss"

    @contextmanager
    def _opening(self) -> Iterator[None]:
        """Create the folder, refuse one that is not an index, and explain errors of the file system."""
        try:
            _require_index_or_empty(self._folder)
            self._folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            cause = error.strerror or error
            raise SlothError(f"Could not keep an index in {self._folder}: {cause}.") from error

    def _read_if_usable(self) -> StoredVectors | None:
        try:
            return self._read()
        except _UnusableIndexError:
            return None

    def _read(self) -> StoredVectors:
        manifest_path = self._folder / MANIFEST_FILE
        if not manifest_path.is_file():
            raise _UnusableIndexError("is new")
        manifest = read_versioned_json(manifest_path, INDEX_FORMAT)
        if any(manifest.get(key, value) != value for key, value in self._identity.items()):
            raise _UnusableIndexError("is of another model" if manifest["model"] else "was left unfinished")

        try:
            stored_hashes = np.load(self._folder / HASHES_FILE)
            vectors = np.load(self._folder / VECTORS_FILE, mmap_mode="c")
            truncation_bits = np.frombuffer(b64decode(manifest.get("cut", "")), dtype=np.uint8)
        except (OSError, ValueError, EOFError) as error:
            raise _UnusableIndexError("is damaged") from error
        was_rewritten_meanwhile = read_versioned_json(manifest_path, INDEX_FORMAT) != manifest
        if was_rewritten_meanwhile or vectors.shape != (len(stored_hashes), self._embedder.width):
            raise _UnusableIndexError("is damaged")

        rows = _find_rows(self._hashes, stored_hashes)
        if "config" not in manifest:
            return self._verify_format_1(vectors, rows)
        are_truncated = np.unpackbits(truncation_bits, count=len(stored_hashes)).astype(bool)
        return StoredVectors(vectors, rows, are_truncated[rows])

    def _verify_format_1(self, vectors: np.ndarray, rows: np.ndarray) -> StoredVectors:
        """Check that an index in the oldest format is this model's, by encoding some documents again.

        Such an index records neither the model's config nor which documents were truncated.
        """
        prompt = self._embedder.document_prompt

        def embed(texts: list[str]) -> np.ndarray:
            return self._embedder.embed(texts, prompt)

        if not is_from_this_model(self._texts, vectors, rows, embed):
            raise _UnusableIndexError("is of another model")
        return StoredVectors(vectors, rows, self._embedder.are_truncated(self._texts, prompt))

    def _update(self) -> StoredVectors:
        """Encode the documents that the folder lacks, and rewrite it to hold exactly this corpus."""
        count = len(self._texts)
        with FileLock(self._folder / LOCK_FILE):
            try:
                stored = self._read()  # again, because another process may have written while we waited
                reason = "is of an earlier corpus"
            except _UnusableIndexError as error:
                stored = StoredVectors(np.empty(0), np.full(count, -1), np.zeros(count, dtype=bool))
                reason = str(error)

            is_new = stored.rows < 0
            new_texts = [self._texts[index] for index in np.flatnonzero(is_new).tolist()]
            log.info(
                f"The index in {self._folder} {reason}: encoding {len(new_texts):,} of {count:,} documents."
            )
            are_truncated = stored.are_truncated
            are_truncated[is_new] = self._embedder.are_truncated(new_texts, self._embedder.document_prompt)

            with replacing(self._folder / VECTORS_FILE) as partial:
                self._write_vectors(partial, stored, new_texts)
                del stored  # Windows refuses to replace a file that is still mapped into memory
                # The index is marked as unfinished until the vectors and the hashes agree again.
                write_json(self._folder / MANIFEST_FILE, {"format": INDEX_FORMAT, "model": None})
            with replacing(self._folder / HASHES_FILE) as partial, partial.open("wb") as file:
                np.save(file, self._hashes)
            self._write_manifest(are_truncated)

            vectors = np.load(self._folder / VECTORS_FILE, mmap_mode="c")
            return StoredVectors(vectors, np.arange(count), are_truncated)

    def _write_vectors(self, path: Path, stored: StoredVectors, new_texts: list[str]) -> None:
        embedder = self._embedder
        chunks = embedder.chunks(new_texts, embedder.document_prompt, normalize=embedder.is_cosine)
        new_vectors = chain.from_iterable(chunks)
        old_vectors = np.asarray(stored.vectors)
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(self._texts), embedder.width)}

        # Writing through a memory map would crash the process on a full disk, and not raise an error.
        with path.open("wb", buffering=2**20) as file:
            write_array_header_1_0(file, header)
            for row in stored.rows.tolist():
                vector = next(new_vectors) if row < 0 else old_vectors[row]
                file.write(np.asarray(vector, "<f4").tobytes())

    def _write_manifest(self, are_truncated: np.ndarray) -> None:
        manifest = {
            "format": INDEX_FORMAT,
            **self._identity,
            "corpus": hashlib.sha256(self._hashes.tobytes()).hexdigest(),
            "shape": (len(self._texts), self._embedder.width),
            "cut": b64encode(np.packbits(are_truncated).tobytes()).decode(),  # a bit for each document
        }
        write_json(self._folder / MANIFEST_FILE, manifest)


def _find_rows(hashes: np.ndarray, stored_hashes: np.ndarray) -> np.ndarray:
    """The position of each hash among the stored ones, or -1."""
    if np.array_equal(hashes, stored_hashes):
        return np.arange(len(hashes))
    order = stored_hashes.argsort()
    insertion_points = stored_hashes.searchsorted(hashes, sorter=order).clip(max=len(order) - 1)
    rows = order[insertion_points]
    return np.where(stored_hashes[rows] == hashes, rows, -1)


def _require_index_or_empty(folder: Path) -> None:
    names = sorted(path.name for path in folder.glob("[!.]*"))
    if names and not _is_sloth_manifest(folder / MANIFEST_FILE):
        raise SlothError(
            f"{folder} holds other files, such as {names[0]}, and no index that sloth wrote. "
            "Name a new or empty folder."
        )


def _is_sloth_manifest(path: Path) -> bool:
    """Whether sloth wrote this index.json. Other tools use the same file names, so only its content tells."""
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    match manifest:
        case {"format": int(), "model": str(model), "corpus": str(), "shape": [int(), int()]}:
            return MODEL_IDENTITY.fullmatch(model) is not None
        case {"format": int(), "model": None, **other_keys}:  # an index that was left unfinished
            return not other_keys
    return False


def check_outside_index(output: Path | None, folder: Path) -> None:
    """Refuse an output that would take the place of a file of an index, even one that does not exist yet.

    Args:
        output: The path that a command will write, or None for standard output.
        folder: The index's folder.

    Raises:
        SlothError: If the output is, or lies under, one of the index's files.
    """
    names = (MANIFEST_FILE, VECTORS_FILE, HASHES_FILE, LOCK_FILE, PASSAGES_FOLDER)
    index_paths = [Path(os.path.realpath(folder.expanduser() / name)) for name in names]
    if output is None:
        check_no_overwrite(index_paths, ["-"], loss="the index")
        return

    # Case is ignored because some file systems ignore it.
    reserved = {str(path).casefold() for path in index_paths}
    target = Path(os.path.realpath(output.expanduser()))
    if any(str(path).casefold() in reserved for path in (target, *target.parents)):
        raise SlothError(
            f"The output {output} would take the place of a file of the index in {folder}. "
            "Choose another name for it."
        )
