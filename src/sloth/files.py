"""Finding and checking files, and writing them so that a reader never sees half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sloth.errors import SlothError


def conf_dir() -> Path:
    """conf/ is inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    # Beside the target, because a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        kept = " The earlier version is untouched." if path.is_file() else ""
        raise SlothError(f"Could not write {path}: {error.strerror or error}.{kept}") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `newest`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        is_newer = content["format"] > newest
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SlothError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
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
