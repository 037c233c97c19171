"""A comparison as one table for a paper: a row for each setting, and a column for each set and metric."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sloth.config.keys import show
from sloth.data.tables import count_of
from sloth.reports.comparison.table import Comparison, ComparisonTable, Row
from sloth.reports.markup import (
    LATEX_PREAMBLE_NOTE,
    csv_table,
    escape_latex,
    escape_markdown,
    latex_table,
    markdown_table,
)
from sloth.reports.runs.settings import Setting, describe, format_value, shorten_paths, value_order
from sloth.reports.wording import NOTHING, join_with_and, metric_name, numbered

ARROWS = {"better": "↑", "worse": "↓"}
CSV_PARTS = ("mean", "sd", "seeds", "best", "verdict")

RowName = tuple[str, ...]  # the cells that name a setting


class Cell(NamedTuple):
    """One setting's score on one set of rows."""

    table: ComparisonTable
    row: Row

    @property
    def is_best(self) -> bool:
        """Whether no setting has a better mean in this column, at the precision that is printed."""
        table = self.table
        if len(table.rows) == 1 or not table.has_direction:
            return False
        return table.format_score(self.row.mean) == table.format_score(table.rows[0].mean)

    def text(self, escape: Callable[[str], str], bold: str) -> str:
        """Write the mean ± the standard deviation, with an arrow if it differs from the baseline's.

        Args:
            escape: Escapes text for the output format.
            bold: A template that makes its `%s` bold in that format.
        """
        text = escape(self.table.format_score(self.row.mean))
        if self.is_best:
            text = bold % text
        if self.row.sd is not None:
            text += " " + escape(f"± {self.table.format_score(self.row.sd)}")
        return text + escape(ARROWS.get(self.row.verdict, ""))


class PaperTable:
    """The tables of a comparison joined into one, in which each of them is a column.

    Args:
        comparison: A comparison with at least one table.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.tables = sorted(comparison.tables, key=lambda table: (not table.is_dev, table.is_combined))
        self.headings = numbered([_heading(table) for table in self.tables])
        self.keys = distinguishing_keys(self.tables)
        self.has_labels = any(table.has_labels for table in self.tables)
        self.name_headings = ["setting"]
        if self.keys and not self.has_labels:
            self.name_headings = [key.removesuffix("._target_") for key in self.keys]
        self.rows = self._arrange_rows()

    def _arrange_rows(self) -> dict[RowName, dict[ComparisonTable, Cell]]:
        cells = [Cell(table, row) for table in self.tables for row in table.rows]
        cells.sort(key=_reading_order)
        settings = shorten_paths([cell.row.group.setting for cell in cells])
        rows: dict[RowName, dict[ComparisonTable, Cell]] = {}
        for cell, setting in zip(cells, settings, strict=True):
            name = self._name(cell.row, setting)
            # Two groups have one setting if their runs had different dev sets for another task.
            while cell.table in rows.get(name, ()):
                name = (*name[:-1], name[-1] + "'")
            rows.setdefault(name, {})[cell.table] = cell
        return rows

    def _name(self, row: Row, setting: Setting) -> RowName:
        if row.label:
            return (row.label,)
        if not self.keys:
            return ("all runs",)
        if self.has_labels:
            return (describe({key: setting[key] for key in self.keys if key in setting}) or NOTHING,)
        return tuple(_format_key(setting, key) for key in self.keys)

    @property
    def caption(self) -> str:
        """The sentences that say how to read the table."""
        return " ".join(f"{sentence}." for sentence in self._caption_sentences())

    def _caption_sentences(self) -> Iterator[str]:
        seed_counts = [len(row.scores) for table in self.tables for row in table.rows]
        if max(seed_counts) == 1:
            yield "One seed"
        elif min(seed_counts) == max(seed_counts):
            yield f"Mean ± standard deviation over {max(seed_counts)} seeds"
        else:
            yield f"Mean ± standard deviation over {min(seed_counts)} to {max(seed_counts)} seeds"

        are_on_dev = [table.is_dev and "/" not in table.metric for table in self.tables]
        if all(are_on_dev):
            yield "Scores are on dev"
        elif any(are_on_dev):
            yield "Scores are on dev unless named otherwise"
        for table, heading in zip(self.tables, self.headings, strict=True):
            if table.is_mean:
                yield f"The {heading} is over {join_with_and(table.set_titles)}"
        if any(table.scale > 1 for table in self.tables):
            yield "Shares and correlations are × 100"
        stopped_count = sum(run.status == "stopped" for run in self.comparison.left_out)
        if stopped_count:
            yield f"Left out: {count_of(stopped_count, 'run')} that pruning stopped early"
        yield "The best mean is in bold"
        if self.comparison.tested:
            baseline = "the first row" if self._first_row_is_only_baseline() else "its baseline"
            yield f"↑ is better and ↓ worse than {baseline} (p < 0.05, with Holm's correction)"

    def _first_row_is_only_baseline(self) -> bool:
        first_row = next(iter(self.rows.values()))
        return all(table in first_row and table.baselines == [first_row[table].row] for table in self.tables)

    def _cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """Return the escaped headings, and then each row's escaped cells."""
        lines = [[escape(heading) for heading in (*self.name_headings, *self.headings)]]
        for name, cells in self.rows.items():
            line = [escape(part) for part in name]
            for table in self.tables:
                if table in cells:
                    line.append(cells[table].text(escape, bold))
                else:
                    line.append(escape(NOTHING))
            lines.append(line)
        return lines

    @property
    def _alignment(self) -> str:
        return "l" * len(self.name_headings) + "r" * len(self.tables)

    def as_markdown(self) -> str:
        """Write the table and its caption as Markdown."""
        header, *rows = self._cells(escape_markdown, "**%s**")
        return f"{markdown_table(header, rows, self._alignment)}\n\n{escape_markdown(self.caption)}\n"

    def as_latex(self) -> str:
        """Write the table and its caption as LaTeX."""
        header, *rows = self._cells(escape_latex, r"\textbf{%s}")
        lines = latex_table(header, rows, self._alignment, escape_latex(self.caption))
        return "\n".join([LATEX_PREAMBLE_NOTE, *lines, ""])

    def as_csv(self) -> str:
        """Write the table as CSV, with the numbers as they were logged and each in a cell of its own."""
        header = [
            *self.name_headings,
            *(f"{heading} {part}" for heading in self.headings for part in CSV_PARTS),
        ]
        lines = []
        for name, cells in self.rows.items():
            line: list[object] = list(name)
            for table in self.tables:
                if table in cells:
                    row = cells[table].row
                    line += [row.mean, row.sd, len(row.scores), cells[table].is_best, row.verdict]
                else:
                    line += [None] * len(CSV_PARTS)
            lines.append(line)
        return csv_table(header, lines)


TABLE_FORMATS = {".md": PaperTable.as_markdown, ".csv": PaperTable.as_csv, ".tex": PaperTable.as_latex}


def distinguishing_keys(tables: Sequence[ComparisonTable]) -> list[str]:
    """Return the config keys that tell the tables' rows apart.

    The checksums of users' code are included only if the other keys do not suffice.

    Args:
        tables: The tables whose rows must be told apart.
    """
    keys = list(dict.fromkeys(key for table in tables for key in table.keys))
    readable_keys = [key for key in keys if not key.endswith(".code")]
    for table in tables:
        names = {tuple(format_value(row.values, key) for key in readable_keys) for row in table.rows}
        if len(names) < len(table.rows):
            return keys
    return readable_keys


def _heading(table: ComparisonTable) -> str:
    if table.is_overall:
        return "overall"
    return f"{table.subject} {metric_name(table.metric)}"


def _format_key(setting: Setting, key: str) -> str:
    text = format_value(setting, key)
    if key.endswith("._target_"):
        return text.rpartition(".")[2]  # the class, without its module
    return text


def _reading_order(cell: Cell) -> tuple[float, bool, list[tuple[float, str]]]:
    """Return a sort key that puts named rows in the user's order, then baselines, then the rest by value."""
    row = cell.row
    return (
        row.label_rank,
        row.baseline is not None,
        [value_order(show(value)) for value in row.values.values()],
    )
