"""Running an export by its recipe, beside the original."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Examples, Texts
from sloth.data.scores import main_metric
from sloth.errors import SlothError
from sloth.export.original import Original, Written
from sloth.export.samples import Data, probes, unseen_rows
from sloth.tasks import TOP_SCORE

TOLERANCE = 1e-4
BATCH = 8


def check(
    source: Original, written: Written, folder: Path, examples: Examples | None, data: Data
) -> dict[str, Any]:
    """Refuse an export that differs from the original. Return what was measured."""
    own_rows, probe_rows = examples.texts if examples else [], probes(source)
    rows = [*own_rows, *probe_rows]
    if written.vectors:
        rows = [(text,) for row in rows for text in row] if source.layout.is_siamese else rows
        expected = written.vectors(rows)
    else:
        expected = source.ensemble.estimate(rows).estimates
    found = _run(written.recipe.Model(str(folder)), rows)
    difference, allowed = (found - expected).abs().max().item(), _tolerance(source, written)
    if not difference <= allowed:  # also if it is NaN
        raise SlothError(
            f"The export differs from the original by {difference:.1e}, and {allowed:.0e} is allowed, so it "
            f"was not kept. Upgrade with pip install -U {written.requires}, or choose another --format."
        )
    report = {"rows": len(own_rows), "probes": len(probe_rows), "largest_difference": difference}
    if written.int8 is None:
        return report
    # A model is sure of the rows that it trained on, so on those rounding would seem to cost nothing.
    places = unseen_rows(source, examples, data) if examples else []
    unseen = examples.take(places) if examples and places else None
    exact = found[places] if unseen else found[len(own_rows) :]
    rounded = _run(written.recipe.Model(str(folder), written.int8), unseen.texts if unseen else probe_rows)
    return report | {"int8": _cost(source, exact, rounded, unseen)}


def _tolerance(source: Original, written: Written) -> float:
    """fp32 has seven digits, so a scale that runs to 1,000 cannot be held to the same four decimals."""
    if source.spec.classes or written.lacks:
        return TOLERANCE
    return TOLERANCE * max(1, abs(source.spec.low) / TOP_SCORE, abs(source.spec.high) / TOP_SCORE)


def _run(model: Callable[[list], np.ndarray], rows: Sequence[Texts]) -> Tensor:
    order = np.argsort([sum(map(len, row)) for row in rows], kind="stable")  # for less padding
    untidy = [tuple(f" {text}\n" for text in rows[place]) for place in order]  # a recipe must strip them too
    inputs = [row if len(row) == 2 else row[0] for row in untidy]
    outputs = np.concatenate([model(inputs[start : start + BATCH]) for start in range(0, len(rows), BATCH)])
    return torch.from_numpy(outputs[order.argsort()]).double()


def _cost(source: Original, exact: Tensor, rounded: Tensor, examples: Examples | None) -> dict[str, Any]:
    cost: dict[str, Any] = {
        "rows": len(examples or ()),
        "mean_difference": (rounded - exact).abs().mean().item(),
    }
    if examples and source.spec.classes:
        answers = zip(source.ensemble.decode(exact), source.ensemble.decode(rounded), strict=True)
        cost["changed"] = sum(before != after for before, after in answers)
    if examples and examples.labels:
        threshold = source.ensemble.threshold
        before, after = (
            source.task.metrics(each, examples.labels, source.task.scored_choices(each, threshold))
            for each in (exact, rounded)
        )
        metric = main_metric(before)
        cost |= {"metric": metric, "fp32": before[metric], "int8": after[metric]}
    return cost
