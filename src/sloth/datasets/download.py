"""Where data sets live, and fetching their files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from sloth.console import log, stderr
from sloth.errors import SlothError
from sloth.files import checksum

TIMEOUT_SECONDS = 20
RETRIES = 2


def data_dir() -> Path:
    return Path(os.environ.get("SLOTH_DATA_DIR") or platformdirs.user_cache_dir("sloth")).expanduser()


def fetch(url: str, pinned: Mapping[str, str], folder: Path, optional: str | None = None) -> dict[str, str]:
    """Make sure that `folder` has the files, and return their checksums. Files in place are left alone.

    The `optional` file is not added to a folder that the user has filled: it might not match theirs.
    """
    found = {name: checksum(folder / name) for name in pinned if (folder / name).is_file()}
    foreign = [name for name in found if found[name] != pinned[name]]
    for name in foreign:
        log.info(f"{folder / name} is not the pinned file. Using it as it is; scores may not be comparable.")
    missing = [name for name in pinned if name not in found]
    if missing == [optional]:
        log.info(f"{folder} has no {optional}, so there will be no test predictions.")
        return found
    # The optional file comes first, so that a download that breaks off is finished by the next run.
    missing.sort(key=lambda name: name != optional)
    while missing:
        try:
            _download(url, folder / missing[0], pinned[missing[0]])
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
    import pooch
    import requests

    def verified(url: str, partial: str, _: Any) -> None:
        """Pooch's own hashes are not git's. It tries again after a ValueError, and keeps no bad file."""
        pooch.HTTPDownloader(progressbar=stderr.is_terminal, timeout=TIMEOUT_SECONDS)(url, partial, None)
        if (actual := checksum(Path(partial))) != expected:
            raise ValueError(f"it has checksum {actual}, not {expected}")

    try:
        store = pooch.create(path.parent, f"{url}/", registry={path.name: None}, retry_if_failed=RETRIES)
        store.fetch(path.name, downloader=verified)
        path.chmod(path.parent.stat().st_mode & 0o666)  # it was a private temporary file
    except requests.RequestException as error:
        cause = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
        raise SlothError(f"Could not download {path.name} ({cause}).") from error
    except (ValueError, OSError) as error:
        raise SlothError(f"Could not download {path.name}: {error}.") from error
