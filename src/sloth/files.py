"""Finding and checking files, and writing them so that a reader never sees half of one."""

import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from sloth.errors import SlothError


def conf_dir() -> Path:
    """Return the folder of Hydra configs, which is inside the package in a wheel and at a checkout's top."""
    package = Path(__file__).parent
    if (package / "conf").is_dir():
        return package / "conf"
    return package.parents[1] / "conf"


def cache_dir() -> Path:
    """Return the folder where sloth keeps files for the user between runs. It may not exist yet."""
    return Path(os.environ.get("SLOTH_CACHE_DIR") or platformdirs.user_cache_dir("sloth")).expanduser()


def check_no_overwrite(
    inputs: Iterable[str | Path], outputs: Iterable[str | Path], *, loss: str = "data"
) -> None:
    """Refuse to replace or delete an output that is an input, holds one, or is part of one.

    Either may be a file or a folder, under any of its names; "-" is standard input or output.
    An output that does not exist yet destroys nothing, wherever it lies.
    """
    existing_outputs = {output: _identity(output, sys.stdout) for output in outputs}
    for source in inputs:
        source_key = _identity(source, sys.stdin)
        for output, output_key in existing_outputs.items():
            if source_key is None or output_key is None:
                continue
            if output_key == source_key:
                relation = "is"
            elif output_key in _folders_above(source):
                relation = "holds"
            elif source_key in _folders_above(output):
                relation = "is part of"
            else:
                continue
            written = "Standard output" if output == "-" else f"The output {output}"
            read = "the file on standard input" if source == "-" else f"the input {source}"
            raise SlothError(
                f"{written} {relation} {read}, so writing it would destroy {loss}. "
                "Choose another place for it."
            )


def is_same_file(source: str | Path, output: str | Path) -> bool:
    """Return whether an input, which may be "-" for standard input, and an output are one file."""
    source_key = _identity(source, sys.stdin)
    return source_key is not None and source_key == _identity(output)


def _identity(path: str | Path, standard_stream: Any = None) -> tuple[int, int] | None:
    """Return a file's or folder's device and inode, or None for a pipe, a terminal or a missing file."""
    try:
        if path == "-":
            status = os.fstat(standard_stream.fileno())
        else:
            status = Path(path).expanduser().resolve().stat()
    except (OSError, ValueError, RuntimeError):
        return None
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        return status.st_dev, status.st_ino
    return None


def _folders_above(path: str | Path) -> set[tuple[int, int] | None]:
    """Return the identities of all folders that contain a path or, if it is a link, its target."""
    if path == "-":
        return set()
    path = Path(path).expanduser()
    locations = [path.resolve()]
    if path.is_symlink():
        locations.append(path.parent.resolve() / path.name)
    return {_identity(folder) for location in locations for folder in location.parents}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds.

    A link stays, and its target is replaced. A pipe or a device is written to.
    """
    target = Path(os.path.realpath(path))
    # Beside the target, because a rename is atomic only within one file system.
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # a private table stays private when predictions are added to it
                shutil.copymode(path, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        kept = " The earlier version is untouched." if path.is_file() else ""
        raise SlothError(f"Could not write {path}: {error.strerror or error}.{kept}") from error


def require_free(path: Path) -> None:
    """Raise SlothError unless an output path is unused or is an empty folder."""
    try:
        is_taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    except OSError as error:
        raise SlothError(f"Cannot use {path}: {error.strerror}. Choose another folder with -o.") from error
    if is_taken:
        raise SlothError(f"{path} exists and is not an empty folder. Choose another with -o, or delete it.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `path` only if the block succeeds."""
    require_free(path)
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.mkdir(parents=True)
        yield partial
        require_free(path)
        if target.is_dir():  # it is filled, not replaced: it may be a mount, or a shell's working folder
            for entry in list(partial.iterdir()):
                shutil.move(entry, target)
        else:
            partial.rename(target)
    except OSError as error:
        raise SlothError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def damage_explained(
    path: Path, *errors: type[Exception], cure: str = "Restore it from a copy"
) -> Iterator[None]:
    """Turn a failure to read a file in the block into a SlothError that says it is missing or damaged.

    Args:
        path: The file.
        *errors: What its parser may raise, beside OSError and ValueError.
        cure: The advice that ends the message.
    """
    errors += (OSError, ValueError)
    try:
        yield
    except errors as error:
        state = "damaged" if path.exists() else "missing"
        raise SlothError(f"{path} is {state} ({error}). {cure}.") from error


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `newest`."""
    with damage_explained(path, KeyError, TypeError):
        content = json.loads(path.read_text(encoding="utf-8"))
        is_newer = content["format"] > newest
    if is_newer:
        raise SlothError(
            f"{path} has format {content['format']}, and this sloth reads up to {newest}. Upgrade sloth."
        )
    return content


def checksum(path: Path) -> str:
    """Compute a file's checksum, which is the one that `git hash-object` prints."""
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()
