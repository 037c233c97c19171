"""The tables that a finished run sends to W&B."""

from collections import Counter
from typing import Any

from sloth.analysis.mistakes import worst_first
from sloth.runs.predictions import Predictions
from sloth.runs.reading import Run

MISTAKES = 100
ColumnsAndRows = tuple[list[Any], list[list[Any]]]  # columns and rows


def tracking_tables(run: Run, with_rows: bool) -> dict[str, ColumnsAndRows]:
    tables = {}
    for task in run.tasks:
        if (predictions := run.predictions(task)) is not None:
            if with_rows:
                tables[f"mistakes/{task}"] = _mistakes(predictions)
            if predictions.classes and not predictions.has_sets:
                tables[f"confusion/{task}"] = _confusion(predictions)
    return tables


def _mistakes(predictions: Predictions) -> ColumnsAndRows:
    if queries := predictions.queries:
        return ["id", "query", "relevant", "first", "rank"], [
            [
                predictions.ids[row],
                *predictions.texts[row],
                queries.relevant[row],
                queries.first[row],
                int(queries.ranks[row]) or None,
            ]
            for row in worst_first(predictions)[:MISTAKES]
        ]
    rows = [
        [
            predictions.ids[row],
            *predictions.texts[row],
            predictions.shown(predictions.labels[row]),
            predictions.shown(predictions.predicted[row]),
            None if predictions.confidence is None else float(predictions.confidence[row]),
        ]
        for row in worst_first(predictions)[:MISTAKES]
    ]
    return ["id", *("text1", "text2")[: len(predictions.texts[0])], "label", "prediction", "confidence"], rows


def _confusion(predictions: Predictions) -> ColumnsAndRows:
    counts = Counter(zip(predictions.labels.tolist(), predictions.predicted.tolist(), strict=True))
    names = predictions.classes
    rows = [[names[label], names[guess], count] for (label, guess), count in sorted(counts.items())]
    return ["label", "prediction", "rows"], rows
