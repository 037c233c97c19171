"""Finding likely label errors, by cross-validating a linear model on the rows' embeddings."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.console import log
from sloth.data.examples import Examples
from sloth.data.splits.grouping import near_duplicate_keys
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.inference.loading import LoadedModels
from sloth.models.tasks import Task, make_task
from sloth.models.tasks.thresholds import fold_masks
from sloth.reports.wording import one_line
from sloth.runtime.labels import Label
from sloth.runtime.layouts import make_layout
from sloth.runtime.predictor import Predictor
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.training.inspection.result import Inspection, excerpt

FOLDS = 5
MIN_ROWS = 2 * FOLDS
INVERSE_PENALTY = 10.0  # scikit-learn's C. With a weaker penalty, the model would fit the wrong labels too
MAX_ITERATIONS = 60
MIN_ITERATIONS = 15
MAX_WORK = 3 * 10**8  # iterations times rows times classes
OUTPUTS_PER_CHUNK = 2**19  # rows times classes, few enough to stay in the CPU's cache


class Suspect(NamedTuple):
    """A row whose label is probably wrong.

    Attributes:
        id: The row's id.
        text: Its text, or its pair of texts.
        label: The label that the file gives it.
        suggestion: The label that a model fitted on other rows predicts.
        doubt: How strongly that model disagrees with the file, above 0 and up to 1.
    """

    id: str
    text: Texts
    label: Label
    suggestion: Label
    doubt: float


def suspects_of(report: Inspection, model: str) -> list[Suspect]:
    """Load an embedding model, and find the likely label errors in an inspected file.

    Args:
        report: The inspection of the file.
        model: A model folder, a backbone preset or a hub id.

    Returns:
        The doubtful rows, the likeliest mistake first.

    Raises:
        SlothError: If the file has too few labelled rows or is a ranking, or the model cannot be loaded.
    """
    if report.task is None or len(report.examples) < MIN_ROWS:
        raise SlothError(
            f"To find wrong labels, {report.loaded.table.name} needs {MIN_ROWS} labelled rows or more."
        )
    if make_task(report.task).has_queries:
        raise SlothError("--model checks classes and scores, and this file is a ranking. Leave it out.")
    predictor = LoadedModels.open([model]).only
    if not predictor.is_checkpoint:
        log.info(
            f"If {model} was trained on these rows, it has learnt their mistakes. Then try --model minilm."
        )
    return find_suspects(predictor, report.task, report.examples)


def describe_suspects(suspects: list[Suspect], rows: int, top: int) -> list[str]:
    """Format the most doubtful rows as lines of text for a terminal.

    Args:
        suspects: The doubtful rows, the likeliest mistake first.
        rows: The number of rows that were checked.
        top: How many to show.
    """
    lines = [
        "",
        f"Labels that the other rows speak against: {len(suspects):,} of {rows:,}, by doubt from 0 to 1",
    ]
    for suspect in suspects[:top]:
        texts = " | ".join(map(excerpt, suspect.text))
        labels = f"{_format_label(suspect.label)}, rather {_format_label(suspect.suggestion)}"
        lines.append(one_line(f"{suspect.doubt:.2f}  id {suspect.id}  {texts}: {labels}"))
    return lines


def _format_label(label: Label) -> str:
    if isinstance(label, float):
        return f"{label:.3g}"
    return str(label) or "none"


def write_suspects(path: Path, suspects: list[Suspect], text_columns: list[str]) -> None:
    """Write the doubtful rows to a table, with their texts under the given column names."""
    rows = (
        [suspect.id, *suspect.text, suspect.label, suspect.suggestion, suspect.doubt] for suspect in suspects
    )
    write_table(path, ["id", *text_columns, "label", "suggestion", "doubt"], rows)
    log.info(f"Wrote {path}")


def find_suspects(predictor: Predictor, spec: TaskSpec, examples: Examples) -> list[Suspect]:
    """Find the rows whose label disagrees with a linear model that was fitted on the other rows.

    Args:
        predictor: The model that embeds the texts. Its heads are not used.
        spec: The task that the labels pose.
        examples: The labelled rows.

    Returns:
        The doubtful rows, the likeliest mistake first.
    """
    task = make_task(spec)
    labels = examples.labels or []
    features = _features(predictor, task, examples.texts)
    targets = task.targets(labels)
    outputs = torch.empty(len(labels), task.size)
    for held_out in _fold_masks(examples):
        weight, bias = _fit_linear_model(task, features[~held_out], targets[~held_out])
        outputs[held_out] = F.linear(features[held_out], weight, bias)

    estimates = task.predict_proba(outputs)
    doubts = task.disagreement(estimates, labels)
    suggestions = task.decoder.predict_labels(estimates)
    suspects = []
    for row in np.argsort(-doubts, kind="stable").tolist():
        doubt = doubts[row].item()
        if doubt > 0:
            suspects.append(
                Suspect(
                    examples.ids[row], examples.texts[row], labels[row], suggestions[row], round(doubt, 6)
                )
            )
    return suspects


def _fold_masks(examples: Examples) -> list[Tensor]:
    """Split the rows into folds that keep near-duplicates together, so that no label vouches for its copy."""
    first_rows: dict[object, int] = {}
    keys = near_duplicate_keys(examples.texts, examples.labels)
    first_of_cluster = [first_rows.setdefault(key or row, row) for row, key in enumerate(keys)]
    masks = fold_masks(len(examples), FOLDS)
    linked_masks = [mask[first_of_cluster] for mask in masks]
    if any(2 * mask.sum() > len(examples) for mask in linked_masks):  # too little would be left to learn from
        return masks
    return linked_masks


def _features(predictor: Predictor, task: Task, texts: list[Texts]) -> Tensor:
    """Embed the rows as centred features. A siamese pair gives |u − v|, u ⊙ v and its cosine."""
    layout = make_layout(predictor.spec, task.spec, predictor.tokenizer)
    features = F.normalize(torch.from_numpy(predictor.vectors(layout, texts)))
    if layout.is_siamese:
        u = features[0::2]
        v = features[1::2]
        features = torch.cat([(u - v).abs(), u * v, (u * v).sum(1, keepdim=True)], dim=1)
    return features - features.mean(0)


def _fit_linear_model(task: Task, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a weight and a bias with the task's loss and an L2 penalty: logistic or ridge regression."""
    weight = torch.zeros(task.size, features.shape[1], requires_grad=True)
    bias = torch.full([task.size], task.start_bias, requires_grad=True)
    affordable_iterations = MAX_WORK // (len(targets) * task.size)
    iterations = min(max(affordable_iterations, MIN_ITERATIONS), MAX_ITERATIONS)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=iterations, line_search_fn="strong_wolfe")
    chunk_size = max(OUTPUTS_PER_CHUNK // task.size, 1)
    chunks = list(zip(features.split(chunk_size), targets.split(chunk_size), strict=True))

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = weight.square().sum() / (2 * INVERSE_PENALTY * len(targets))
        penalty.backward()
        total = penalty.detach()
        for chunk_features, chunk_targets in chunks:
            share_of_rows = len(chunk_targets) / len(targets)
            loss = task.loss(F.linear(chunk_features, weight, bias), chunk_targets) * share_of_rows
            loss.backward()
            total = total + loss.detach()
        return total

    optimizer.step(objective)
    return weight.detach(), bias.detach()
