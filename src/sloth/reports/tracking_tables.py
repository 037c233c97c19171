"""The tables that a finished run sends to Weights & Biases: its confusion matrices and worst mistakes."""

from collections import Counter
from typing import Any

from sloth.reports.mistakes import worst_first
from sloth.reports.runs.predictions import Predictions, Queries
from sloth.reports.runs.reading import Run

MAX_MISTAKES = 100

ColumnsAndRows = tuple[list[Any], list[list[Any]]]


def tracking_tables(run: Run, with_rows: bool) -> dict[str, ColumnsAndRows]:
    """Build each task's tables from a run's dev predictions.

    Args:
        run: A finished run.
        with_rows: Whether to include the mistakes, which quote the user's texts.

    Returns:
        The column names and rows of each table, by the names `confusion/TASK` and `mistakes/TASK`.
    """
    tables = {}
    for task in run.tasks:
        predictions = run.predictions(task)
        if predictions is None:
            continue
        if with_rows and predictions.queries:
            tables[f"mistakes/{task}"] = _worst_queries(predictions, predictions.queries)
        elif with_rows:
            tables[f"mistakes/{task}"] = _worst_rows(predictions)
        if predictions.classes and not predictions.has_sets:
            tables[f"confusion/{task}"] = _confusion(predictions)
    return tables


def _confusion(predictions: Predictions) -> ColumnsAndRows:
    names = predictions.classes
    counts = Counter(zip(predictions.labels.tolist(), predictions.predicted.tolist(), strict=True))
    rows = [[names[label], names[predicted], count] for (label, predicted), count in sorted(counts.items())]
    return ["label", "prediction", "rows"], rows


def _worst_rows(predictions: Predictions) -> ColumnsAndRows:
    rows = []
    for index in worst_first(predictions)[:MAX_MISTAKES]:
        label = predictions.to_label(predictions.labels[index])
        predicted = predictions.to_label(predictions.predicted[index])
        confidence = None
        if predictions.confidence is not None:
            confidence = float(predictions.confidence[index])
        rows.append([predictions.ids[index], *predictions.texts[index], label, predicted, confidence])
    text_columns = [f"text{number}" for number, _ in enumerate(predictions.texts[0], start=1)]
    return ["id", *text_columns, "label", "prediction", "confidence"], rows


def _worst_queries(predictions: Predictions, queries: Queries) -> ColumnsAndRows:
    rows = []
    for index in worst_first(predictions)[:MAX_MISTAKES]:
        documents = [queries.relevant[index], queries.first[index]]
        rank = int(queries.ranks[index]) or None
        rows.append([predictions.ids[index], *predictions.texts[index], *documents, rank])
    return ["id", "query", "relevant", "first", "rank"], rows
