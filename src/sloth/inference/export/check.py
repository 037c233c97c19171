"""Running an export beside the original: their answers must agree, and the cost of int8 is measured."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sloth.data.examples import Examples
from sloth.data.scores import main_metric
from sloth.errors import SlothError
from sloth.inference.export.check_rows import CheckData, probe_rows, unseen_indices
from sloth.inference.export.original import Original, Written
from sloth.models.tasks.scoring import score_estimates
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.exported import read_export
from sloth.runtime.rows import Texts

TOLERANCE = 1e-4
BATCH_SIZE = 8

Runner = Callable[[Sequence[Texts]], np.ndarray]  # one way to run an export, from rows to its outputs


def check(
    source: Original, written: Written, folder: Path, examples: Examples | None, data: CheckData
) -> dict[str, Any]:
    """Run an export in every way that its README shows, and compare it with the original.

    Args:
        source: The original.
        written: What the format wrote.
        folder: The export.
        examples: Real rows, if there are any. Built-in probes are added to them.
        data: Where those rows came from.

    Returns:
        What was measured, as the `check` of sloth.json.

    Raises:
        SlothError: If an output differs from the original's by more than the tolerance.
    """
    real_rows = list(examples.texts) if examples else []
    probes = probe_rows(source)
    rows = [*real_rows, *probes]
    if written.vectors:
        rows = [source.spec.full_texts(row) for row in rows]
        if source.layout.is_siamese:
            rows = [(text,) for row in rows for text in row]
        expected = written.vectors(rows)
    else:
        expected = source.ensemble.estimate(rows).estimates

    differences = _differences(source, written, folder, rows, expected)
    gc.collect()  # a recipe maps the weights into memory, and Windows cannot move or delete a mapped file
    difference = float(np.max(differences))
    allowed = _tolerance(source, written)
    if not difference <= allowed:  # also if it is NaN
        raise SlothError(
            f"The export differs from the original by {difference:.1e}, and {allowed:.0e} is allowed, so it "
            f"was not kept. Upgrade with pip install -U {written.requires}, or choose another --format."
        )
    report: dict[str, Any] = {"rows": len(real_rows), "probes": len(probes), "largest_difference": difference}
    if written.lacks or not (source.dropped or written.has_runtime):
        return report

    # A model is sure of the rows that it trained on, so on those even rounding would seem to cost nothing.
    indices = unseen_indices(source, examples, data) if examples else []
    unseen = None
    if examples and indices:
        unseen = examples.take(indices)
    else:
        indices = [len(real_rows) + index for index in _rows_of_one_window(source, probes)]
    measured_rows = [rows[index] for index in indices]
    exact = expected[indices]

    if source.dropped and unseen and unseen.labels:
        metric, score = _main_score(source, exact, unseen)
        report["score"] = {"rows": len(unseen), "metric": metric, "value": score}
    for name, run in _int8_runners(source, written, folder).items():
        report[name] = _int8_cost(source, exact, run(measured_rows), unseen)
    return report


def _differences(
    source: Original, written: Written, folder: Path, rows: Sequence[Texts], expected: np.ndarray
) -> list[float]:
    """Run the export in fp32 in each of its ways, and return their largest differences from the original."""
    differences = []
    if written.has_runtime:
        differences.append(np.abs(_run_runtime(folder, False, rows) - expected).max())
    if written.recipe:
        indices = _rows_of_one_window(source, rows)  # a recipe cuts the others, as the README says
        outputs = _run_recipe(source, written.recipe.Model(str(folder)), [rows[index] for index in indices])
        differences.append(np.abs(outputs - expected[indices]).max())
    return differences


def _rows_of_one_window(source: Original, rows: Sequence[Texts]) -> list[int]:
    return np.flatnonzero(~source.need_windows(rows)).tolist()


def _int8_runners(source: Original, written: Written, folder: Path) -> dict[str, Runner]:
    """Return the ways to run the export in int8, under their keys in the report."""
    runners: dict[str, Runner] = {}
    if written.has_runtime:
        runners["int8"] = partial(_run_runtime, folder, True)
    if written.recipe and written.int8_graph:
        model = written.recipe.Model(str(folder), written.int8_graph)
        runners["int8_graph"] = partial(_run_recipe, source, model)
    return runners


def _run_runtime(folder: Path, int8: bool, rows: Sequence[Texts]) -> np.ndarray:
    model = read_export(folder, int8)
    outputs = model.predictor.read(model.task, rows).outputs
    return model.predictor.estimate(model.task, outputs)


def _run_recipe(source: Original, model: Callable[[list], np.ndarray], rows: Sequence[Texts]) -> np.ndarray:
    rows = [source.spec.full_texts(row) for row in rows]
    order = np.argsort([sum(map(len, row)) for row in rows], kind="stable")  # for less padding
    inputs: list[Texts | str] = []
    for index in order:
        texts = tuple(f" {text}\n" for text in rows[index])  # a recipe must strip them, as sloth does
        inputs.append(texts if len(texts) == 2 else texts[0])
    batches = [model(inputs[start : start + BATCH_SIZE]) for start in range(0, len(inputs), BATCH_SIZE)]
    return np.concatenate(batches)[order.argsort()].astype(np.float64)


def _tolerance(source: Original, written: Written) -> float:
    """Return the largest difference allowed. It grows with a score's scale, since fp32 has seven digits."""
    if source.spec.classes or written.lacks:
        return TOLERANCE
    return TOLERANCE * max(1, abs(source.spec.low) / TOP_SCORE, abs(source.spec.high) / TOP_SCORE)


def _int8_cost(
    source: Original, exact: np.ndarray, rounded: np.ndarray, examples: Examples | None
) -> dict[str, Any]:
    """Measure how much int8 changes an export's outputs and, on real rows, its predictions and score."""
    cost: dict[str, Any] = {
        "rows": len(examples or ()),
        "mean_difference": float(np.abs(rounded - exact).mean()),
    }
    if examples and source.spec.classes:
        answers = zip(source.ensemble.decode(exact), source.ensemble.decode(rounded), strict=True)
        cost["changed"] = sum(before != after for before, after in answers)
    if examples and examples.labels:
        cost["metric"], cost["fp32"] = _main_score(source, exact, examples)
        _, cost["int8"] = _main_score(source, rounded, examples)
    return cost


def _main_score(source: Original, estimates: np.ndarray, examples: Examples) -> tuple[str, float | None]:
    """Return the name and the value of the task's main metric, on labelled examples."""
    scores = score_estimates(source.task, estimates, examples.labels or [], source.ensemble.threshold).scores
    metric = main_metric(scores)
    return metric, scores[metric]
