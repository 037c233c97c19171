"""The baselines of a model's blends, as one file of arrays."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from sloth.baselines import BASELINES, Baseline
from sloth.errors import SlothError
from sloth.files import replacing
from sloth.nn.spec import ModelSpec
from sloth.tasks import make_task

FILE = "baselines.safetensors"


def write_baselines(folder: Path, by_task: Mapping[str, Mapping[str, Baseline]]) -> None:
    arrays = {
        f"{task}/{name}/{key}": array
        for task, own in by_task.items()
        for name, baseline in own.items()
        for key, array in baseline.arrays.items()
    }
    if arrays:
        with replacing(folder / FILE) as partial:
            partial.write_bytes(safetensors.numpy.save(arrays))


def read_baselines(folder: Path, spec: ModelSpec) -> dict[str, dict[str, Baseline]]:
    blended = [task for task in spec.tasks if task.name in spec.blends and spec.blends[task.name].baselines]
    found: dict[str, dict[str, Baseline]] = {task.name: {} for task in blended}
    try:
        arrays = safetensors.numpy.load_file(folder / FILE) if blended else {}
        for task in blended:
            for name in spec.blends[task.name].baselines:
                start = f"{task.name}/{name}/"
                own = {key.removeprefix(start): each for key, each in arrays.items() if key.startswith(start)}
                found[task.name][name] = baseline = BASELINES[name](make_task(task), own)
                baseline.outputs([("",) * len(task.text_columns)])  # so that a missing array shows now
    except (OSError, SafetensorError, LookupError, ValueError) as error:
        raise SlothError(
            f"{folder / FILE} is missing or damaged ({error}). Restore it from a copy."
        ) from error
    return found
