"""Finding a pre-trained checkpoint, and downloading the files that sloth needs. It imports no torch."""

import glob
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.models.backbones.architecture import STATIC, read_architecture, read_json
from sloth.models.store.checkpoint_files import (
    ADD_ONS,
    EXTRA_TOKENIZER_FILES,
    OPTION_FILES,
    SENTENCE_TRANSFORMERS_FILES,
    VOCABULARY_FILES,
    WEIGHT_FILES,
    checked_relative_path,
    missing_part,
    weight_files,
)
from sloth.models.store.filenames import CARD, SAVED_FILES

AUTO = "auto"  # the backbone's name until the plan has chosen a checkpoint


def presets() -> dict[str, str]:
    """Map each preset in conf/backbone to the name of its checkpoint."""
    checkpoints = {}
    for file in sorted((conf_dir() / "backbone").glob("*.yaml")):
        name = yaml.safe_load(file.read_text(encoding="utf-8"))["name"]
        if name != AUTO:
            checkpoints[file.stem] = name
    checkpoints[STATIC] = as_static(checkpoints["minilm"])
    return checkpoints


def as_static(name: str) -> str:
    """Return the name of the static embedding table that is distilled from a checkpoint: `static:NAME`."""
    return f"{STATIC}:{without_static(name)}"


def without_static(name: str) -> str:
    """Remove the `static:` prefix from a backbone's name, if it has one."""
    return name.removeprefix(f"{STATIC}:")


def locate(name: str, or_saved: bool = False) -> Path:
    """Find the local folder of a checkpoint, downloading it from the hub on first use.

    Args:
        name: A folder or a hub id, with or without the `static:` prefix.
        or_saved: Whether a hub id may also be that of a model that sloth saved.

    Returns:
        The folder.

    Raises:
        SlothError: If the checkpoint cannot be fetched, is incomplete, or has an unsupported architecture.
    """
    name = without_static(name)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
        if or_saved and (folder / "model.json").is_file():
            return folder

    read_architecture(folder, name)  # raises if it is not supported
    missing = missing_part(folder)
    if missing:
        raise SlothError(f"The backbone {name} has no {missing}.")
    return folder


def _from_hub(name: str) -> Path:
    """Return a hub model's folder. A complete cached copy needs no network, so a run starts at once."""
    cached, lacking = _look_in_cache(name)
    if cached and not lacking:
        return cached
    try:
        return _download(name)
    except SlothError:
        raise
    except Exception as error:  # the hub, its HTTP client and the disk each have errors of their own
        lacks_a_module = any("/" in file for file in lacking)
        if cached is None or missing_part(cached) or lacks_a_module:
            raise SlothError(_explain_failed_download(name, error)) from error
        _log_if_results_may_differ(name, lacking)
        return cached


def _log_if_results_may_differ(name: str, lacking: list[str]) -> None:
    affect_results = {*OPTION_FILES, *SENTENCE_TRANSFORMERS_FILES}.union(*ADD_ONS.values())
    doubtful = [file for file in lacking if file in affect_results]
    if doubtful:
        log.info(
            f"The hub is out of reach, so {name} comes from the cache, which has no {doubtful[0]}. "
            "If the hub has one, results will differ."
        )


def _look_in_cache(name: str) -> tuple[Path | None, list[str]]:
    """Return a model's folder in the Hugging Face cache, if any, and the files that it may still lack."""
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    def hub_may_have(file: str) -> bool:
        try:
            return any(entry.path == file for entry in hub.get_cached_repo_tree(name))
        except CachedRepoTreeNotFoundError:  # it was fetched file by file, with a mark for each absent one
            return hub.try_to_load_from_cache(name, file) is not hub._CACHED_NO_EXIST

    with suppress(ValueError):  # the name is not a valid hub id
        spec_file = hub.try_to_load_from_cache(name, "model.json")
        if isinstance(spec_file, str):
            return Path(spec_file).parent, []
        config_file = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config_file, str):
            folder = Path(config_file).parent
            return folder, _files_to_fetch(name, folder, hub_may_have)
    return None, []


def _download(name: str) -> Path:
    from huggingface_hub import list_repo_files, snapshot_download

    # Without a network this call fails, whereas `snapshot_download` would silently return the cached copy.
    hub_files = list_repo_files(name)

    if "model.json" in hub_files and "config.json" not in hub_files:
        # model.json comes last, because the cached copy counts as complete once it is there.
        other_files = [file for file in (*SAVED_FILES, CARD) if file != "model.json"]
        folder = Path(snapshot_download(name, allow_patterns=other_files))
        return Path(snapshot_download(name, revision=folder.name, allow_patterns="model.json"))

    folder = Path(snapshot_download(name, allow_patterns="config.json"))
    read_architecture(folder, name)  # refuses an unsupported model before its weights are downloaded
    for _ in range(2):  # the files of the first round name those of the second: modules and shards
        files = _files_to_fetch(name, folder, hub_files.__contains__)
        if files:
            patterns = [glob.escape(file) for file in files]
            snapshot_download(name, revision=folder.name, allow_patterns=patterns)
    return folder


def _files_to_fetch(name: str, folder: Path, hub_may_have: Callable[[str], bool]) -> list[str]:
    """List the files that a partly downloaded checkpoint still needs, as far as its present files tell."""
    files = [*VOCABULARY_FILES, *OPTION_FILES, *EXTRA_TOKENIZER_FILES, *weight_files(folder)]
    alternatives: list[Sequence[str]] = [WEIGHT_FILES]  # of each group, only the first that exists is needed
    if name not in presets().values():  # the presets have no add-ons, so the hub need not be asked
        alternatives += ADD_ONS.values()

    modules = read_json(folder / "modules.json", absent=[])
    if modules:
        files += SENTENCE_TRANSFORMERS_FILES
    for module in modules:
        if not module.get("path") or "Normalize" in module["type"]:
            continue
        path = checked_relative_path(module["path"])
        files.append(f"{path}/config.json")
        if "Pooling" not in module["type"]:
            alternatives.append([f"{path}/model.safetensors", f"{path}/pytorch_model.bin"])

    for group in alternatives:
        preferred = next(filter(hub_may_have, group), None)
        if preferred:
            files.append(preferred)
    return [file for file in files if hub_may_have(file) and not (folder / file).is_file()]


def _explain_failed_download(name: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return f"{name} is gated. Accept its terms on its page of the hub, then run `hf auth login`."
    if isinstance(error, HFValidationError):
        return f"{name} is not a folder, and is no hub id."

    problem = f"{name} is not a folder, and could not be fetched from the Hugging Face hub"
    status = _http_status(error)
    if not status:
        cause = getattr(error, "strerror", None) or type(error).__name__
        return f"{problem} ({cause}). Check the network and try again, or give a folder."
    if status >= 429:  # a rate limit, or a fault of the server's
        return f"{problem} (HTTP {status}). Try again later."
    return f"{problem} (HTTP {status}). Check the name; if it is private, run `hf auth login`."


def _http_status(error: BaseException) -> int | None:
    for exception in (error, error.__cause__):
        response = getattr(exception, "response", None)
        if response is not None:
            return response.status_code
    return None
