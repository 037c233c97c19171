"""Running an export by its recipe, beside the original, and the rows to do that on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.from_tables import read_examples
from sloth.data.datasets.trained_on import TrainedOn
from sloth.data.examples import Examples
from sloth.data.scores import main_metric
from sloth.data.splits.subsets import sample_rows
from sloth.data.tables import DETECT, ReadOptions
from sloth.errors import SlothError
from sloth.inference.export.original import Original, Written
from sloth.models.store.lineage import rows_of
from sloth.models.tasks.scoring import score_estimates
from sloth.reports.runs.reading import Run
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.rows import Texts

SENTENCE = "The parcel came two days late, but support was quick to help."
TOLERANCE = 1e-4
BATCH = 8


@dataclass(frozen=True)
class Data:
    """Where to find rows. With no `file`, the run's dev rows are used, if it still has them."""

    file: str | None = None
    text: list[str] | None = None
    label: str | None = None
    options: ReadOptions = DETECT
    rows: int | None = None  # a sample of at most this many


def find_examples(source: Original, data: Data) -> Examples | None:
    examples = _dev(source) if data.file is None else _read(source, data)
    examples = examples and sample_rows(examples, data.rows)
    return examples and replace(examples, texts=list(map(source.spec.full_texts, examples.texts)))


def _unseen_rows(source: Original, examples: Examples, data: Data) -> list[int]:
    """The places of the rows that the model has not trained on. Only they show what int8 costs."""
    spec = source.spec
    folder = source.saved.folder.resolve()
    # A model of an earlier release has no record. For a user's file, it is made again from the train file.
    record = rows_of([str(folder)]) if data.file else TrainedOn({*source.saved.trained_on.hashes})
    with suppress(SlothError):  # the model may be without its run
        is_cross_validated = "folds" in Run.around(folder).metrics.get("dev", {}).get(spec.name, {})
        if is_cross_validated and (dev := _dev(source)):  # then those are rows of train
            record.add(dev.texts, spec)
    return record.unseen(examples, spec)


def _dev(source: Original) -> Examples | None:
    spec = source.spec.without_fields()  # a file of predictions has only the texts
    folder = source.saved.folder.resolve()
    dev = folder.parent / "predictions" / f"{spec.name}-dev.csv"
    if folder.name != "model" or not dev.is_file():
        return None
    if source.task.has_queries:  # whose file has a row for each query
        return read_examples(dev, spec, labelled=False, text=["text1", "label"])
    text = ["text1", "text2"][: len(spec.text_columns)]
    as_written = ReadOptions(missing=[])  # every row has a label, though it may be an empty set
    return read_examples(dev, spec, labelled=True, text=text, label="label", options=as_written)


def _probes(source: Original) -> list[Texts]:
    """What dev may lack: an empty text, other scripts, and texts that must be cut on either side."""
    too_long = " ".join([SENTENCE] * (source.encoder.tokenizer.max_length // 8))
    texts = ["", SENTENCE, "Ça coûte 20 €? 東京 — Привет 🙂", too_long]
    return list(product(texts, repeat=len(source.spec.text_columns)))


def _read(source: Original, data: Data) -> Examples:
    table = ExampleTable.for_task(data.file, source.spec, data.text, data.options)
    if source.task.has_queries:  # only its scores are compared
        return table.unlabelled()
    try:
        table.find_label(source.spec, data.label)
        return table.labelled(source.spec)
    except SlothError as error:
        if data.label:
            raise
        log.info(f"Checking without labels. {error}")
        return table.unlabelled()


def check(
    source: Original, written: Written, folder: Path, examples: Examples | None, data: Data
) -> dict[str, Any]:
    """Refuse an export that differs from the original. Return what was measured."""
    own_rows, probe_rows = examples.texts if examples else [], _probes(source)
    rows = [*own_rows, *probe_rows]
    if written.vectors:
        rows = [(text,) for row in rows for text in row] if source.layout.is_siamese else rows
        expected = written.vectors(rows).detach().numpy()
    else:
        expected = source.ensemble.estimate(rows).estimates
    found = _run(written.recipe.Model(str(folder)), rows)
    difference, allowed = float(np.abs(found - expected).max()), _tolerance(source, written)
    if not difference <= allowed:  # also if it is NaN
        raise SlothError(
            f"The export differs from the original by {difference:.1e}, and {allowed:.0e} is allowed, so it "
            f"was not kept. Upgrade with pip install -U {written.requires}, or choose another --format."
        )
    report = {"rows": len(own_rows), "probes": len(probe_rows), "largest_difference": difference}
    if written.int8 is None:
        return report
    # A model is sure of the rows that it trained on, so on those rounding would seem to cost nothing.
    places = _unseen_rows(source, examples, data) if examples else []
    unseen = examples.take(places) if examples and places else None
    exact = found[places] if unseen else found[len(own_rows) :]
    rounded = _run(written.recipe.Model(str(folder), written.int8), unseen.texts if unseen else probe_rows)
    return report | {"int8": _cost(source, exact, rounded, unseen)}


def _tolerance(source: Original, written: Written) -> float:
    """fp32 has seven digits, so a scale that runs to 1,000 cannot be held to the same four decimals."""
    if source.spec.classes or written.lacks:
        return TOLERANCE
    return TOLERANCE * max(1, abs(source.spec.low) / TOP_SCORE, abs(source.spec.high) / TOP_SCORE)


def _run(model: Callable[[list], np.ndarray], rows: Sequence[Texts]) -> np.ndarray:
    order = np.argsort([sum(map(len, row)) for row in rows], kind="stable")  # for less padding
    untidy = [tuple(f" {text}\n" for text in rows[place]) for place in order]  # a recipe must strip them too
    inputs = [row if len(row) == 2 else row[0] for row in untidy]
    outputs = np.concatenate([model(inputs[start : start + BATCH]) for start in range(0, len(rows), BATCH)])
    return outputs[order.argsort()].astype(np.float64)


def _cost(
    source: Original, exact: np.ndarray, rounded: np.ndarray, examples: Examples | None
) -> dict[str, Any]:
    cost: dict[str, Any] = {
        "rows": len(examples or ()),
        "mean_difference": float(np.abs(rounded - exact).mean()),
    }
    if examples and source.spec.classes:
        answers = zip(source.ensemble.decode(exact), source.ensemble.decode(rounded), strict=True)
        cost["changed"] = sum(before != after for before, after in answers)
    if examples and examples.labels:
        task = source.task
        threshold = source.ensemble.threshold
        before, after = (
            score_estimates(task, estimates, examples.labels, threshold).scores
            for estimates in (exact, rounded)
        )
        metric = main_metric(before)
        cost |= {"metric": metric, "fp32": before[metric], "int8": after[metric]}
    return cost
