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
    """conf/ is inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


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
    existing = [(output, key) for output in outputs if (key := _identity(output, sys.stdout))]
    for source in inputs:
        if not (source_key := _identity(source, sys.stdin)):
            continue
        for output, output_key in existing:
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
    return (key := _identity(source, sys.stdin)) is not None and key == _identity(output)


def _identity(path: str | Path, standard: Any = None) -> tuple[int, int] | None:
    """Equal for all names of a file or folder. None for what stores nothing: a pipe, a terminal, no file."""
    try:
        status = os.fstat(standard.fileno()) if path == "-" else Path(path).expanduser().resolve().stat()
    except (OSError, ValueError, RuntimeError):
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None


def _folders_above(path: str | Path) -> set[tuple[int, int] | None]:
    """Those that hold it, and if it is a link, also those that hold its target."""
    if path == "-":
        return set()
    path = Path(path).expanduser()
    places = [path.resolve(), path.parent.resolve() / path.name] if path.is_symlink() else [path.resolve()]
    return {_identity(folder) for place in places for folder in place.parents}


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
        if target.is_dir():  # the user's own stays: it may be a mount, or their shell may be in it
            for entry in list(partial.iterdir()):
                shutil.move(entry, target)
        else:
            partial.rename(target)
    except OSError as error:
        raise SlothError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def damage_explained(
    path: Path, *errors: type[Exception], cure: str = "Restore it from a copy"
) -> Iterator[None]:
    """Around the reading of a file, whose parser may raise these `errors` too."""
    errors += (OSError, ValueError)
    try:
        yield
    except errors as error:
        raise SlothError(
            f"{path} is {'damaged' if path.exists() else 'missing'} ({error}). {cure}."
        ) from error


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
    """What `git hash-object` prints for the file."""
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()
