"""From tables to examples, for a task that is known or one that the table itself defines."""

from collections.abc import Sequence
from pathlib import Path

from sloth.console import notice
from sloth.data.columns import (
    describe_columns,
    find_column,
    find_text_columns,
    infer_label_column,
    read_ids,
    require_column,
)
from sloth.data.examples import Examples, TaskSpec
from sloth.data.labels import convert_labels, read_label_column
from sloth.data.tables import ReadOptions, Row, Source, Table, cell_text, open_table
from sloth.data.tables.table import count_of
from sloth.errors import SlothError

__all__ = ["cell_text", "find_text_columns", "read_examples"]


def read_examples(
    source: Source,
    task: TaskSpec,
    *,
    labelled: bool,
    text: Sequence[str] | None = None,
    label: str | None = None,
    options: ReadOptions = ReadOptions(),
) -> Examples:
    """One split of a known task. `text` and `label` name columns that are not named as the task's are."""
    table = open_table(source, options)
    rows = list(table.rows())
    if not rows:
        raise SlothError(f"{table.name} has a header and no rows. Add some.")
    text_positions = find_text_columns(table, task, text)
    label_position = _find_label(table, rows, task, label, text_positions) if labelled else None
    ids = read_ids(table, rows, [*text_positions, label_position])
    texts = [tuple(cell_text(row[position]) for position in text_positions) for row in rows]
    if label_position is None:
        return Examples(ids, texts)
    cells = [row[label_position] for row in rows]
    column = read_label_column(table.name, table.columns[label_position], cells, options.decimal_mark)
    labels = convert_labels(column, task)
    kept = [row for row, value in enumerate(labels) if value is not None]
    if not kept:
        raise SlothError(f"The column {column.name} of {table.name} is empty. Fill in the labels.")
    if len(kept) < len(rows):
        skipped = count_of(len(rows) - len(kept), "row")
        notice(
            f"{table.name}: skipped {skipped} with no label, the first being row {labels.index(None) + 1:,}."
        )
    return Examples(
        [ids[row] for row in kept], [texts[row] for row in kept], [v for v in labels if v is not None]
    )


def _find_label(table: Table, rows: list[Row], task: TaskSpec, label: str | None, taken: list[int]) -> int:
    if label is not None:
        return require_column(table, label)
    if table.has_header and (position := find_column(table, task.label_column)) is not None:
        return position
    return infer_label_column(table, [c for c in describe_columns(table, rows) if c.position not in taken])
