"""The metadata at the top of a model card, which the Hugging Face hub indexes a model by."""

import re
from pathlib import Path
from typing import Any

from sloth.data.labels.kinds import make_label_kind
from sloth.data.scores import distinct_figures
from sloth.models.spec import ModelSpec
from sloth.models.store.hub import without_static
from sloth.reports.runs.reading import Run
from sloth.runtime.task_spec import TaskSpec


def hub_metadata(run: Run, model: ModelSpec, language: str | None) -> dict[str, object]:
    """Build a model card's front matter. Entries that are not known are left out.

    Args:
        run: The run that trained the model.
        model: The saved model's description.
        language: The code of the training texts' language, if it is known.
    """
    metadata: dict[str, object] = {
        "library_name": "sloth",
        "pipeline_tag": _pipeline_tag(model, model.tasks[0]),
    }
    if language:
        metadata["language"] = [language]
    backbone = without_static(model.backbone)
    if is_hub_id(backbone):
        metadata["base_model"] = backbone
    hub_dataset = hub_dataset_of(run)
    if hub_dataset:
        metadata["datasets"] = [hub_dataset]
    if run.tasks:
        metadata["metrics"] = list(dict.fromkeys(map(run.main_metric, run.tasks)))
    results = [_result(run, model, task) for task in model.tasks if task.name in run.tasks]
    if results:
        metadata["model-index"] = [{"name": "sloth model", "results": results}]
    return metadata


def hub_dataset_of(run: Run) -> str | None:
    """Return the id of the Hugging Face data set that a run trained on, if it trained on one."""
    dataset = run.config["dataset"]
    if dataset["name"] == "hub" and is_hub_id(dataset["path"]):
        return dataset["path"]
    return None


def is_hub_id(name: str) -> bool:
    """Return whether a name has the hub's form `owner/name`, and is not a path that exists."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).exists()


def _result(run: Run, model: ModelSpec, task: TaskSpec) -> dict[str, Any]:
    dataset_type = hub_dataset_of(run) or run.config["dataset"]["name"]
    return {
        "task": {"type": _pipeline_tag(model, task)},
        "dataset": {"name": task.name, "type": dataset_type, "split": "validation"},
        "metrics": [
            {"type": name, "value": round(value, 4)}
            for name, value in distinct_figures(run.metrics["dev"][task.name]).items()
            if value is not None and "threshold" not in name
        ],
    }


def _pipeline_tag(model: ModelSpec, task: TaskSpec) -> str:
    """Return the hub's name for the kind of task."""
    if task.is_pair and not task.classes:
        return "sentence-similarity" if model.is_siamese else "text-ranking"
    if make_label_kind(task).reads_tokens:
        return "fill-mask"
    return "text-classification"
