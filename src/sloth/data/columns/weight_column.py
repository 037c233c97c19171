"""Reading the column that says how much each row counts in training."""

import math
from collections.abc import Collection, Sequence

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import read_numbers
from sloth.data.tables import Row, Table
from sloth.errors import SlothError


def read_weights(
    table: Table, rows: Sequence[Row], position: int, trained: Collection[int], decimal: str | None
) -> list[float]:
    """Read the weights of the rows that are trained on.

    Args:
        table: The table.
        rows: Its rows.
        position: The column of weights.
        trained: The indices of the rows that need a weight. The cells of the others are not read.
        decimal: The decimal mark, if the user has named it.

    Returns:
        A weight for each of `rows`, which is 0 for those that need none.

    Raises:
        SlothError: If a weight is empty, negative or no finite number, or if all of them are 0.
    """
    name = table.columns[position]
    cells = [row[position] if index in trained else 0 for index, row in enumerate(rows)]
    column = LabelColumn.read(table, name, cells, decimal)
    if "" in column.texts:
        raise SlothError(
            f"{table.name}, row {column.texts.index('') + 1:,}: the weight in {name} is empty. "
            "Write 1 for an ordinary row, or 0 to leave it out."
        )
    weights = {text: float(number) for text, number in read_numbers(column).items()}
    for text in column.counts:
        if not 0 <= weights.get(text, math.nan) < math.inf:
            raise column.refuse(text, "is no weight. Write a number above 0, or 0 to leave the row out.")
    if not any(weights.values()):
        raise SlothError(
            f"Every weight in the column {name} of {table.name} is 0, so there is nothing to train on. "
            "Give some labelled rows a weight above 0."
        )
    return [weights[text] for text in column.texts]
