"""Finding wrong labels: each row is judged by a linear model of the other rows' vectors."""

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
from sloth.training.inspection.report import Inspection, excerpt

FOLDS = 5
C = 10.0  # the inverse of the penalty, as scikit-learn has it. A weaker one would fit the wrong labels too
ITERATIONS, FEWEST_ITERATIONS = 60, 15
MOST_WORK = 3 * 10**8  # iterations times rows times classes
CELLS_AT_ONCE = 2**19  # of rows by classes, to stay in the cache


class Suspect(NamedTuple):
    id: str
    text: Texts
    label: Label
    suggestion: Label
    doubt: float  # up to 1


def suspects_of(report: Inspection, model: str) -> list[Suspect]:
    if report.task is None or len(report.examples) < 2 * FOLDS:
        raise SlothError(
            f"To find wrong labels, {report.loaded.table.name} needs {2 * FOLDS} labelled rows or more."
        )
    if make_task(report.task).has_queries:
        raise SlothError("--model checks classes and scores, and this file is a ranking. Leave it out.")
    predictor = LoadedModels.open([model]).only
    if not predictor.is_checkpoint:
        log.info(
            f"If {model} was trained on these rows, it has learnt their mistakes. Then try --model minilm."
        )
    return find_suspects(predictor, report.task, report.examples)


def as_lines(suspects: list[Suspect], rows: int, top: int) -> list[str]:
    lines = [
        "",
        f"Labels that the other rows speak against: {len(suspects):,} of {rows:,}, by doubt from 0 to 1",
    ]
    for each in suspects[:top]:
        label, suggestion = (
            f"{one:.3g}" if isinstance(one, float) else str(one) for one in (each.label, each.suggestion)
        )
        texts = " | ".join(map(excerpt, each.text))
        lines.append(
            one_line(
                f"{each.doubt:.2f}  id {each.id}  {texts}: {label or 'none'}, rather {suggestion or 'none'}"
            )
        )
    return lines


def write(path: Path, suspects: list[Suspect], text_columns: list[str]) -> None:
    rows = ([each.id, *each.text, each.label, each.suggestion, each.doubt] for each in suspects)
    write_table(path, ["id", *text_columns, "label", "suggestion", "doubt"], rows)
    log.info(f"Wrote {path}")


def find_suspects(predictor: Predictor, spec: TaskSpec, examples: Examples) -> list[Suspect]:
    """Find the rows whose label the others speak against, the likeliest mistake first."""
    task = make_task(spec)
    labels = examples.labels or []
    features = _features(predictor, task, examples.texts)
    targets = task.targets(labels)
    outputs = torch.empty(len(labels), task.size)
    for is_held in _fold_masks(examples):
        outputs[is_held] = F.linear(features[is_held], *_fit(task, features[~is_held], targets[~is_held]))
    estimates = task.predict_proba(outputs)
    doubts = task.disagreement(estimates, labels)
    suggestions = task.decoder.predict_labels(estimates)
    return [
        Suspect(examples.ids[row], examples.texts[row], labels[row], suggestions[row], round(doubt, 6))
        for row in np.argsort(-doubts, kind="stable").tolist()
        if (doubt := doubts[row].item()) > 0
    ]


def _fold_masks(examples: Examples) -> list[Tensor]:
    """Deal folds in which near-duplicates stay together, or a wrong label would vouch for its own copy."""
    first_rows: dict[object, int] = {}
    keys = near_duplicate_keys(examples.texts, examples.labels)
    leaders = [first_rows.setdefault(key or row, row) for row, key in enumerate(keys)]
    masks = fold_masks(len(examples), FOLDS)
    linked_masks = [mask[leaders] for mask in masks]
    if any(2 * mask.sum() > len(examples) for mask in linked_masks):  # too little would be left to learn from
        return masks
    return linked_masks


def _features(predictor: Predictor, task: Task, texts: list[Texts]) -> Tensor:
    layout = make_layout(predictor.spec, task.spec, predictor.tokenizer)
    features = F.normalize(torch.from_numpy(predictor.vectors(layout, texts)))
    if layout.is_siamese:
        u, v = features[0::2], features[1::2]
        features = torch.cat([(u - v).abs(), u * v, (u * v).sum(1, keepdim=True)], dim=1)
    return features - features.mean(0)


def _fit(task: Task, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """By the task's own loss, so it is logistic or ridge regression as the labels need."""
    weight = torch.zeros(task.size, features.shape[1], requires_grad=True)
    bias = torch.full([task.size], task.start_bias, requires_grad=True)
    iterations = min(max(MOST_WORK // (len(targets) * task.size), FEWEST_ITERATIONS), ITERATIONS)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=iterations, line_search_fn="strong_wolfe")
    blocks = [each.split(max(CELLS_AT_ONCE // task.size, 1)) for each in (features, targets)]

    def objective() -> Tensor:
        optimizer.zero_grad()
        (total := weight.square().sum() / (2 * C * len(targets))).backward()
        for rows, own in zip(*blocks, strict=True):
            (loss := task.loss(F.linear(rows, weight, bias), own) * (len(own) / len(targets))).backward()
            total = total.detach() + loss.detach()
        return total

    optimizer.step(objective)
    return weight.detach(), bias.detach()
