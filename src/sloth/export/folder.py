"""The export folder: made in private, checked, and only then given its name."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sloth.errors import SlothError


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
        if (
            target.is_dir()
        ):  # keep the user's own empty folder: it may be a mount, or their shell may be in it
            for entry in list(partial.iterdir()):
                shutil.move(entry, target)
        else:
            partial.rename(target)
    except OSError as error:
        raise SlothError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
