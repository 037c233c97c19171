"""Which files of a folder are an index's. Checked without importing torch."""

import json
import os
import re
from pathlib import Path

from sloth.errors import SlothError
from sloth.files import check_no_overwrite

ABOUT, VECTORS, HASHES, LOCK = FILES = "index.json", "vectors.npy", "hashes.npy", ".sloth.lock"
MODEL = re.compile(r"[0-9a-f]{64} (fp32|bf16|int8)( .+)?")


def require_own(folder: Path) -> None:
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


def check_spares_index(folder: Path | None, output: Path | None) -> None:
    """Refuse an output in the place of a file of the index, whether that exists yet or not."""
    if folder is None:
        return
    files = [Path(os.path.realpath(folder.expanduser() / name)) for name in FILES]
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
