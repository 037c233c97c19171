"""Opening any model for prediction: a folder of sloth's, or another library's checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from sloth.console import log
from sloth.errors import SlothError
from sloth.models.store.checkpoint_arrays import open_without_torch
from sloth.models.store.hub import presets, without_static
from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.pretrained_spec import PretrainedSpec
from sloth.models.store.saved import Precision, SavedModel
from sloth.models.store.spec import find_any_model
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec


def open_model(
    name: str | Path, specs: Sequence[TaskSpec] = (), device: str = "cpu", precision: Precision = "fp32"
) -> SavedModel:
    """Open a model of sloth's, or a checkpoint so that it answers as it does in its own library.

    Args:
        name: A run folder, a model folder, a checkpoint's folder, a backbone's preset or a hub id.
        specs: Tasks for a checkpoint to answer, in place of its own. It keeps those that its head fits.
        device: Where to run the model.
        precision: What to compute in.

    Returns:
        The whole model.

    Raises:
        SlothError: If there is no such model, it is damaged, or it has parts that sloth cannot run.
    """
    folder = find_any_model(name)
    if (folder / "model.json").is_file():
        if str(name) != without_static(str(name)):
            raise SlothError(
                f"A table is distilled from a checkpoint. First: sloth export {folder} --format transformers"
            )
        return SavedModel.load(folder, device, precision)

    spec = _read_checkpoint_spec(folder, str(name))
    if spec.has_vectors:  # a cosine can score a pair, but cannot choose a class
        specs = [task for task in specs if task.is_pair and not task.classes]

    model = None
    if device == "cpu" and precision != "bf16" and not specs:
        model = open_without_torch(spec, precision)
    if model is None:
        from sloth.models.store.checkpoint_encoder import open_with_torch

        model = open_with_torch(spec, specs, device, precision)
    model.spec.backbone = str(name)
    model.is_checkpoint = True
    model.reads_either = not (spec.has_vectors or specs)
    return model


def _read_checkpoint_spec(folder: Path, name: str) -> PretrainedSpec:
    spec = read_pretrained(folder, presets().get(name, name))
    if spec.unsupported:
        raise SlothError(
            f"sloth cannot run {' or '.join(spec.unsupported)}, so {name} would not answer as it should. "
            f"To fine-tune its encoder, train with backbone.name={name}."
        )
    if spec.trained_as is None:
        log.info(f"{name} is only pre-trained. Its vectors are the mean of its tokens, and will be poor.")
        return spec.replace(pipeline=Pipeline(), has_vectors=True)
    return spec
