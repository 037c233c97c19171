"""Where data sets live, and fetching their files."""

import os
from collections.abc import Mapping
from pathlib import Path

import platformdirs
from rich.progress import DownloadColumn, Progress

from sloth.console import notice, stderr
from sloth.errors import SlothError
from sloth.files import checksum, replacing

TIMEOUT_SECONDS = 20


def data_dir() -> Path:
    return Path(os.environ.get("SLOTH_DATA_DIR") or platformdirs.user_cache_dir("sloth")).expanduser()


def fetch(url: str, pinned: Mapping[str, str], folder: Path, optional: str | None = None) -> dict[str, str]:
    """Make sure that `folder` has the files, and return their checksums. Files in place are left alone.

    The `optional` file is not added to a folder that the user has filled: it might not match theirs.
    """
    found = {name: checksum(folder / name) for name in pinned if (folder / name).is_file()}
    foreign = [name for name in found if found[name] != pinned[name]]
    for name in foreign:
        notice(f"{folder / name} is not the pinned file. Using it as it is; scores may not be comparable.")
    missing = [name for name in pinned if name not in found]
    if missing == [optional]:
        notice(f"{folder} has no {optional}, so there will be no test predictions.")
        return found
    # The optional file comes first, so that a download that breaks off is finished by the next run.
    missing.sort(key=lambda name: name != optional)
    while missing:
        try:
            _download(f"{url}/{missing[0]}", folder / missing[0], pinned[missing[0]])
        except SlothError as error:
            addresses = "".join(f"\n  {url}/{name}" for name in missing)
            raise SlothError(
                f"{error}\nPut these files in {folder}, or set SLOTH_DATA_DIR to the folder that holds "
                f"{folder.name}/:{addresses}"
            ) from error
        name = missing.pop(0)
        found[name] = pinned[name]
    return found


def _download(url: str, path: Path, expected: str) -> None:
    import requests

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                # A compressed response's length is not that of the file.
                size = (
                    None if "Content-Encoding" in response.headers else response.headers.get("Content-Length")
                )
                with Progress(*columns, console=stderr) as progress:
                    bar = progress.add_task(path.name, total=int(size) if size else None)
                    for block in response.iter_content(1 << 16):
                        progress.advance(bar, file.write(block))
        except requests.RequestException as error:
            cause = (
                f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
            )
            raise SlothError(f"Could not download {path.name} ({cause}).") from error
        file.flush()
        if (actual := checksum(partial)) != expected:
            raise SlothError(
                f"The download of {path.name} has checksum {actual}, not {expected}; it was dropped."
            )
