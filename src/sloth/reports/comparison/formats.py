"""Writing a whole comparison for a terminal, a program or a document."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sloth.config.keys import show
from sloth.reports.comparison.findings import columns_of, describe_left_out, findings, notes, title
from sloth.reports.comparison.table import Comparison, ComparisonTable, Row, standard_deviation
from sloth.reports.markup import (
    LATEX_PREAMBLE_NOTE,
    csv_table,
    escape_latex,
    escape_markdown,
    latex_table,
    markdown_table,
)
from sloth.reports.wording import one_line

JSON_FORMAT = 1
OPTIONAL_COSTS = ("megabytes", "rows_per_second")  # runs of early releases have neither
VERDICT_STYLES = {"better": "green", "worse": "red", "baseline": "bold"}
COLUMN_GAP = "  "


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print each table with its findings, and then the notes.

    Args:
        comparison: What to print.
        console: Where to print it. Its width decides how the tables are laid out.
    """
    for table in comparison.tables:
        console.print(Text(one_line(title(table)), style="bold"))
        for line in _terminal_lines(table, console.width):
            console.print(line, soft_wrap=True)
        console.print(Text("\n".join(["", *map(one_line, findings(table)), ""])))
    for remark in _closing_remarks(comparison):
        console.print(Text(one_line(remark)))


def as_terminal(comparison: Comparison) -> str:
    """Write a comparison as a terminal of 120 columns shows it, without colours."""
    text = io.StringIO()
    print_comparison(comparison, Console(file=text, width=120, color_system=None))
    return text.getvalue()


def as_json(comparison: Comparison) -> str:
    """Write a comparison as JSON, with the keys that docs/reference-comparisons.md lists."""
    tables = [
        {
            **_describe_table(table),
            "dev_checksums": {
                name: scored_set.checksum
                for name, scored_set in zip(table.set_titles, table.sets, strict=True)
            },
            "settings": [_describe_row(row) for row in table.rows],
            "findings": list(findings(table)),
        }
        for table in comparison.tables
    ]
    content = {
        "format": JSON_FORMAT,
        "comparisons": len(comparison.tested),
        "tables": tables,
        "notes": list(notes(comparison)),
        "left_out": [asdict(run) for run in comparison.left_out],
    }
    text = json.dumps(content, indent=2, ensure_ascii=False, default=str)
    # A list of numbers on one line keeps result files short. No string holds a raw line break.
    return re.sub(r"\[\n[-+\d\s.,e]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text) + "\n"


def as_csv(comparison: Comparison) -> str:
    """Write a comparison as CSV: a line for each setting in each table, then one for each run left out."""
    lines = [_csv_line(table, row) for table in comparison.tables for row in table.rows]
    lines += [{"name": run.setting, "verdict": run.status} for run in comparison.left_out]

    columns = ["task", "metric", "rows", "name"]
    if not all(table.is_dev for table in comparison.tables):
        columns.insert(1, "set")
    for table in comparison.tables:
        columns += table.keys
    columns.append("seeds")
    for table in comparison.tables:
        columns += [f"{name} {part}" for name in table.rows[0].set_scores for part in ("mean", "sd")]
    columns += ["mean", "sd", "train_seconds", "baseline", "difference", "low", "high"]
    columns += ["p", "corrected_p", "verdict"]
    columns += [key for key in OPTIONAL_COSTS if any(key in line for line in lines)]
    columns = list(dict.fromkeys(columns))
    return csv_table(columns, ([line.get(column) for column in columns] for line in lines))


def as_markdown(comparison: Comparison) -> str:
    """Write a comparison as Markdown: each table with its findings, and then the notes as a list."""
    blocks = []
    for table in comparison.tables:
        header, *rows = _cells(table, escape_markdown)
        blocks.append(f"**{escape_markdown(title(table))}**")
        blocks.append(markdown_table(header, rows, _alignment(table)))
        blocks.append(escape_markdown(" ".join(findings(table))))
    blocks.append("\n".join(f"- {escape_markdown(remark)}" for remark in _closing_remarks(comparison)))
    return "\n\n".join(blocks).rstrip() + "\n"


def as_latex(comparison: Comparison) -> str:
    """Write a comparison as LaTeX tables, with the findings as captions and the notes as comments."""
    lines = [LATEX_PREAMBLE_NOTE]
    for table in comparison.tables:
        header, *rows = _cells(table, escape_latex)
        caption = escape_latex(" ".join([title(table) + ".", *findings(table)]))
        lines += latex_table(header, rows, _alignment(table), caption)
    lines += [f"% {one_line(remark)}" for remark in _closing_remarks(comparison)]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "terminal": as_terminal,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}


def _terminal_lines(table: ComparisonTable, width: int) -> Iterator[Text]:
    """Lay out a table. If it is too wide, each setting's name goes on a line of its own above its numbers."""
    header, *rows = _cells(table, one_line)
    alignment = _alignment(table)
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    first_column = 0
    if sum(widths) + len(COLUMN_GAP) * (len(widths) - 1) > width:
        first_column = alignment.index("r")

    def aligned(cells: list[str], style: str) -> Text:
        padded = []
        for cell, side, column_width in zip(cells, alignment, widths, strict=True):
            text = Text(cell)
            text.align("left" if side == "l" else "right", column_width)
            padded.append(text.plain)
        return Text(COLUMN_GAP.join(padded[first_column:]).rstrip(), style)

    yield aligned(header, "dim")
    for row, cells in zip(table.rows, rows, strict=True):
        style = VERDICT_STYLES.get(row.verdict, "")
        if first_column:
            name = row.name
            if row.baseline and len(table.baselines) > 1:
                name += f" (against {row.baseline.name})"
            yield Text(one_line(name), style)
        yield aligned(cells, style)


def _describe_table(table: ComparisonTable) -> dict[str, Any]:
    description: dict[str, Any] = {"task": table.task}
    if not table.is_dev:
        description["set"] = table.subject
    return description | {"metric": table.metric, "rows": table.examples}


def _describe_row(row: Row) -> dict[str, Any]:
    description: dict[str, Any] = {
        "name": row.name,
        "values": row.values,
        "seeds": row.seeds,
        **_describe_scores(row.scores),
    }
    if row.set_scores:
        description["sets"] = {name: _describe_scores(scores) for name, scores in row.set_scores.items()}
    description["train_seconds"] = _rounded(row.mean_of("train_seconds"), ".1f")
    for key in OPTIONAL_COSTS:
        cost = row.mean_of(key)
        if cost is not None:
            description[key] = round(cost, 1)

    description |= dict.fromkeys(["baseline", "difference", "low", "high", "p", "corrected_p"])
    if row.baseline:
        description["baseline"] = row.baseline.name
        description["difference"] = _rounded(row.gain)
    if row.difference:
        description["low"] = _rounded(row.difference.low)
        description["high"] = _rounded(row.difference.high)
        description["p"] = _rounded(row.difference.p, ".3g")
        description["corrected_p"] = _rounded(row.corrected_p, ".3g")
    description["verdict"] = row.verdict
    return description


def _describe_scores(scores: list[float]) -> dict[str, Any]:
    return {
        "scores": [_rounded(score) for score in scores],
        "mean": _rounded(fmean(scores)),
        "sd": _rounded(standard_deviation(scores)),
    }


def _rounded(number: float | None, number_format: str = "z.5f") -> float | None:
    if number is None:
        return None
    return float(format(number, number_format))


def _csv_line(table: ComparisonTable, row: Row) -> dict[str, Any]:
    line: dict[str, Any] = {}
    for key, value in row.values.items():
        is_number = type(value) in (int, float)
        line[key] = value if is_number else show(value)
    line |= _describe_table(table)
    line |= _describe_row(row)
    line["seeds"] = len(row.scores)
    for name, scores in line.pop("sets", {}).items():
        line[f"{name} mean"] = scores["mean"]
        line[f"{name} sd"] = scores["sd"]
    return line


def _cells(table: ComparisonTable, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the escaped headings, and then each row's escaped cells."""
    columns = [[column.heading, *column.cells] for column in columns_of(table)]
    return [[escape(cell) for cell in line] for line in zip(*columns, strict=True)]


def _alignment(table: ComparisonTable) -> str:
    return "".join("r" if column.role == "number" else "l" for column in columns_of(table))


def _closing_remarks(comparison: Comparison) -> Iterator[str]:
    yield from notes(comparison)
    for run in comparison.left_out:
        yield f"Left out, {describe_left_out(run)}"
