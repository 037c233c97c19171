"""Finding a model's folder, and reading its model.json. It needs no torch."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from sloth.config.legacy.models import with_column_types
from sloth.config.settings import describe
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError
from sloth.files import read_versioned_json
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import REPLACEMENT
from sloth.models.store.hub import locate, presets, without_static
from sloth.runtime.task_spec import TaskSpec

MODEL_FORMAT = 4


def find_model(path: str | Path) -> Path:
    """Find the folder of a model that sloth saved.

    Args:
        path: A model folder, or the run folder that holds it.

    Returns:
        The folder that has the model.json.

    Raises:
        SlothError: If there is no such model.
    """
    path = Path(path).expanduser()
    # While a new run is copied over an old one, the replacement's model is the only whole one.
    for folder in (path, path / "model", path / REPLACEMENT / "model"):
        if (folder / "model.json").is_file():
            return folder

    if path.is_dir():
        cause = "has no model.json and no model/model.json"
    else:
        cause = "is not a folder"
    raise SlothError(f"{path} {cause}. Give the output_dir of a run that has saved a model, or its model/.")


def find_any_model(name: str | Path) -> Path:
    """Find the folder of a saved model or of a pre-trained checkpoint, downloading it if need be.

    Args:
        name: A run, model or checkpoint folder, a backbone preset, or a hub id.

    Returns:
        A folder that has a model.json, or else a checkpoint's config.json.

    Raises:
        SlothError: If there is no such model.
    """
    path = Path(without_static(str(name))).expanduser()
    if (path / "config.json").is_file() and not (path / "model.json").is_file():
        return locate(str(path))

    # A hub id is NAME or OWNER/NAME. A typing mistake in runs/NAME is not worth asking the hub about.
    is_local = os.path.lexists(path) or len(path.parts) not in (1, 2) or Path(path.parts[0]).is_dir()
    if is_local:
        return find_model(path)
    hub_id = presets().get(str(name), path.as_posix())
    return locate(hub_id, or_saved=True)


def read_spec(folder: Path) -> ModelSpec:
    """Read a model folder's model.json.

    Args:
        folder: The model folder, of this release or an earlier one.

    Returns:
        The spec, with a type for each column that its tasks read.

    Raises:
        SlothError: If the file is damaged, or of a newer format.
    """
    path = folder / "model.json"
    try:
        spec = ModelSpec.model_validate(read_versioned_json(path, MODEL_FORMAT))
    except ValidationError as error:
        raise SlothError(f"{path} is damaged. Restore it from a copy.\n{describe(error)}") from None
    return spec.replace(tasks=with_column_types(spec.tasks, spec.blends, folder))


def ranked_columns(tasks: Sequence[TaskSpec]) -> tuple[str | None, str | None]:
    """Return the query and document columns that a ranker was trained on, or two Nones for other models."""
    for task in tasks:
        if kind_named(task.kind).has_queries:
            query, document = task.text_columns
            return query, document
    return None, None
