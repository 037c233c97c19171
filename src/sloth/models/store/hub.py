"""Finding a pre-trained checkpoint, and downloading what is needed of it, without importing torch."""

import glob
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

import yaml

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.models.backbones.architecture import STATIC, read_architecture, read_json
from sloth.models.store.filenames import SAVED_FILES

WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model"),
    *("spiece.model", "spm.model"),
)
# A checkpoint loads without these, but may then mean something else.
OPTION_FILES = ("tokenizer_config.json", "modules.json")
OTHER_FILES = ("merges.txt", "special_tokens_map.json", "added_tokens.json")
SENTENCE_TRANSFORMERS_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")
# Parts that other libraries add to a checkpoint, and the files that give them away. None is ever opened.
ADD_ONS = {
    "its SetFit head": ("config_setfit.json", "model_head.pkl"),
    "its PEFT adapter": ("adapter_config.json",),
}


AUTO = "auto"  # in place of a checkpoint, until a plan has chosen one


def presets() -> dict[str, str]:
    """The checkpoint of each preset in conf/backbone."""
    files = sorted((conf_dir() / "backbone").glob("*.yaml"))
    names = {file.stem: yaml.safe_load(file.read_text(encoding="utf-8"))["name"] for file in files}
    return {preset: name for preset, name in names.items() if name != AUTO} | {
        STATIC: as_static(names["minilm"])
    }


def as_static(name: str) -> str:
    return f"{STATIC}:{without_static(name)}"


def without_static(name: str) -> str:
    return name.removeprefix(f"{STATIC}:")


def locate(name: str, or_saved: bool = False) -> Path:
    """The folder of a checkpoint, given as a folder or as a hub id, which is downloaded on first use.

    With `or_saved`, the hub may also have a model that sloth has saved.
    """
    folder = Path(name := without_static(name)).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
        if or_saved and (folder / "model.json").is_file():
            return folder
    read_architecture(folder, name)
    if missing := _missing(folder):
        raise SlothError(f"The backbone {name} has no {missing}.")
    return folder


def weight_files(folder: Path) -> list[str]:
    """One file, or the shards that an index names. Empty if there are none."""
    for name in (name for name in WEIGHT_FILES if (folder / name).is_file()):
        if not name.endswith(".json"):
            return [name]
        return sorted(map(inside, set(read_json(folder / name).get("weight_map", {}).values())))
    return []


def inside(path: str) -> str:
    """A path that one of a checkpoint's files names."""
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise SlothError(f"The checkpoint names {path}, which is outside its folder.")
    return path


def _missing(folder: Path) -> str | None:
    if not (weights := weight_files(folder)):
        return "weights: it needs model.safetensors or pytorch_model.bin, whole or in shards"
    if not any((folder / file).is_file() for file in VOCABULARY_FILES):
        return f"vocabulary: it needs {' or '.join(VOCABULARY_FILES)}"
    return next((file for file in weights if not (folder / file).is_file()), None)


def _to_fetch(name: str, folder: Path, may_have: Callable[[str], bool]) -> list[str]:
    """What `folder` lacks of the files that its own show the need for. Of alternatives, only the first."""
    modules = read_json(folder / "modules.json", absent=[])
    files = [*VOCABULARY_FILES, *OPTION_FILES, *OTHER_FILES, *weight_files(folder)]
    files += SENTENCE_TRANSFORMERS_FILES if modules else []
    choices: list[Sequence[str]] = [WEIGHT_FILES]
    if name not in presets().values():  # they have none, and need not ask the hub to learn it
        choices += ADD_ONS.values()
    for module in (module for module in modules if module.get("path") and "Normalize" not in module["type"]):
        files.append(f"{inside(module['path'])}/config.json")
        if "Pooling" not in module["type"]:
            choices.append([f"{module['path']}/{file}" for file in WEIGHT_FILES[::2]])
    files += [file for choice in choices for file in islice(filter(may_have, choice), 1)]
    return [file for file in files if may_have(file) and not (folder / file).is_file()]


def _from_hub(name: str) -> Path:
    """A complete copy in the cache is used as it is, so that a run starts at once, and offline."""
    cached, lacking = _from_cache(name)
    if cached and not lacking:
        return cached
    try:
        return _download(name)
    except SlothError:
        raise
    except Exception as error:  # the hub, its HTTP client and the disk each have errors of their own
        if cached is None or _missing(cached) or any("/" in file for file in lacking):
            raise SlothError(_explain(name, error)) from error
        telling = {*OPTION_FILES, *SENTENCE_TRANSFORMERS_FILES}.union(*ADD_ONS.values())
        if doubtful := [file for file in lacking if file in telling]:
            log.info(
                f"The hub is out of reach, so {name} comes from the cache, which has no {doubtful[0]}. "
                "If the hub has one, results will differ."
            )
        return cached


def _from_cache(name: str) -> tuple[Path | None, list[str]]:
    """Its folder there, and the files that this may lack."""
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    def may_have(file: str) -> bool:
        try:
            return any(each.path == file for each in hub.get_cached_repo_tree(name))
        except CachedRepoTreeNotFoundError:  # it was fetched file by file, with a mark for each absent one
            return hub.try_to_load_from_cache(name, file) is not hub._CACHED_NO_EXIST

    with suppress(ValueError):  # no hub id
        if isinstance(spec := hub.try_to_load_from_cache(name, "model.json"), str):
            return Path(spec).parent, []
        if isinstance(config := hub.try_to_load_from_cache(name, "config.json"), str):
            return (folder := Path(config).parent), _to_fetch(name, folder, may_have)
    return None, []


def _download(name: str) -> Path:
    from huggingface_hub import list_repo_files, snapshot_download

    listed = list_repo_files(name)  # which fails without the hub, where `snapshot_download` takes the cache
    if "model.json" in listed and "config.json" not in listed:
        folder = Path(snapshot_download(name, allow_patterns=[*SAVED_FILES[1:], "README.md"]))
        return Path(snapshot_download(name, revision=folder.name, allow_patterns="model.json"))  # last
    folder = Path(snapshot_download(name, allow_patterns="config.json"))
    read_architecture(folder, name)  # refuse before downloading weights
    for _ in range(2):  # the first files name the others: modules and shards
        if files := _to_fetch(name, folder, listed.__contains__):
            snapshot_download(name, revision=folder.name, allow_patterns=list(map(glob.escape, files)))
    return folder


def _status(error: BaseException) -> int | None:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _explain(name: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return f"{name} is gated. Accept its terms on its page of the hub, then run `hf auth login`."
    if isinstance(error, HFValidationError):
        return f"{name} is not a folder, and is no hub id."
    start = f"{name} is not a folder, and could not be fetched from the Hugging Face hub"
    if status := _status(error):
        advice = (
            "Try again later." if status >= 429 else "Check the name; if it is private, run `hf auth login`."
        )
        return f"{start} (HTTP {status}). {advice}"
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"{start} ({cause}). Check the network and try again, or give a folder."
