"""A comparison for a terminal, a program or a paper."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sloth.config.keys import show
from sloth.data.tables.writing import write_csv
from sloth.reports.comparison import Comparison, ComparisonTable, Entry
from sloth.reports.findings import absence, columns_of, findings, notes, title
from sloth.reports.wording import one_line
from sloth.runtime.cells import spell

JSON_FORMAT = 1
COSTS = ("megabytes", "rows_per_second")
VERDICT_STYLES = {"better": "green", "worse": "red", "baseline": "bold"}
LATEX_NEEDS = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
ROWS_ON_A_PAGE = 30
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"×": r"$\times$", "–": "--", "…": r"\ldots{}", "±": r"$\pm$"}
    | {"↑": r"$^\uparrow$", "↓": r"$^\downarrow$"}
)


def print_comparison(comparison: Comparison, console: Console) -> None:
    for table in comparison.tables:
        console.print(Text(one_line(title(table)), style="bold"))
        for line in _terminal_lines(table, console.width):
            console.print(line, soft_wrap=True)
        console.print(Text("\n".join(["", *map(one_line, findings(table)), ""])))
    for remark in _closing(comparison):
        console.print(Text(one_line(remark)))


def as_terminal(comparison: Comparison) -> str:
    text = io.StringIO()
    print_comparison(comparison, Console(file=text, width=120, color_system=None))
    return text.getvalue()


def as_json(comparison: Comparison) -> str:
    tables = [
        {
            "task": table.task,
            "metric": table.metric,
            "rows": table.examples,
            "dev_checksums": dict(table.dev_sets),
            "settings": [_record(row) for row in table.rows],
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
    """One line for each setting in each table, then one for each run left out."""
    keys = list(dict.fromkeys(key for table in comparison.tables for key in table.keys))
    lines = [
        {"task": table.task, "metric": table.metric, "rows": table.examples}
        | {key: value if type(value) in (int, float) else show(value) for key, value in row.values.items()}
        | _record(row)
        | {"seeds": len(row.scores)}
        for table in comparison.tables
        for row in table.rows
    ]
    lines += [{"name": run.setting, "verdict": run.status} for run in comparison.left_out]
    results = ["seeds", "mean", "sd", "train_seconds", "baseline", "difference", "low", "high"]
    columns = ["task", "metric", "rows", "name", *keys, *results, "p", "corrected_p", "verdict"]
    columns += [key for key in COSTS if any(key in line for line in lines)]
    rows = ([one_line(spell(line.get(column))) for column in columns] for line in lines)
    text = io.StringIO()
    write_csv(text, list(map(one_line, columns)), rows)
    return text.getvalue()


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~#@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def as_markdown(comparison: Comparison) -> str:
    blocks = []
    for table in comparison.tables:
        lines = ["| " + " | ".join(map(for_markdown, cells)) + " |" for cells in _grid(table)]
        lines.insert(1, "|" + "".join(" --- |" if side == "l" else " ---: |" for side in _alignment(table)))
        blocks += [
            f"**{for_markdown(title(table))}**",
            "\n".join(lines),
            for_markdown(" ".join(findings(table))),
        ]
    blocks.append("\n".join(f"- {for_markdown(line)}" for line in _closing(comparison)))
    return "\n\n".join(blocks).rstrip() + "\n"


def for_latex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", one_line(text).translate(LATEX_ESCAPES))


def latex_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], sides: str, caption: str
) -> Iterator[str]:
    """Of cells that are escaped already. It shrinks to the line's width, and a long one comes in parts."""
    for start in range(0, len(rows), ROWS_ON_A_PAGE):
        first, *others = (
            " & ".join(cells) + r" \\" for cells in (header, *rows[start : start + ROWS_ON_A_PAGE])
        )
        yield from (r"\begin{table}", r"\centering")
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield from (rf"\begin{{tabular}}{{{sides}}}", r"\toprule", first, r"\midrule", *others)
        yield from (r"\bottomrule", r"\end{tabular}}")
        yield from (rf"\caption{{{'Continued.' if start else caption}}}", r"\end{table}")


def as_latex(comparison: Comparison) -> str:
    lines = [LATEX_NEEDS]
    for table in comparison.tables:
        header, *rows = (list(map(for_latex, cells)) for cells in _grid(table))
        caption = for_latex(" ".join([title(table) + ".", *findings(table)]))
        lines += latex_table(header, rows, _alignment(table), caption)
    lines += [f"% {one_line(line)}" for line in _closing(comparison)]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "terminal": as_terminal,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}


def _terminal_lines(table: ComparisonTable, width: int) -> Iterator[Text]:
    """A column for each key where that fits, else each setting's name on a line above its numbers."""
    grid = [[one_line(cell) for cell in cells] for cells in _grid(table)]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    sides = _alignment(table)
    hidden = sides.index("r") if sum(widths) + 2 * (len(widths) - 1) > width else 0  # the setting's columns
    for row, cells in zip([None, *table.rows], grid, strict=True):
        style = VERDICT_STYLES.get(row.verdict, "") if row else "dim"
        if row and hidden:
            against = f" (against {row.baseline.name})" if row.baseline and len(table.baselines) > 1 else ""
            yield Text(one_line(row.name + against), style)
        texts = [Text(cell) for cell in cells]
        for text, side, size in zip(texts, sides, widths, strict=True):
            text.align("left" if side == "l" else "right", size)
        yield Text("  ".join(text.plain for text in texts[hidden:]).rstrip(), style)


def _record(row: Entry) -> dict[str, Any]:
    def rounded(number: float | None, form: str = "z.5f") -> float | None:
        return None if number is None else float(format(number, form))

    found = row.difference
    return {
        "name": row.name,
        "values": row.values,
        "seeds": row.seeds,
        "scores": [rounded(score) for score in row.scores],
        "mean": rounded(row.mean),
        "sd": rounded(row.sd),
        "train_seconds": rounded(row.train_seconds, ".1f"),
        **{key: round(value, 1) for key in COSTS if (value := row.mean_of(key)) is not None},
        "baseline": row.baseline.name if row.baseline else None,
        "difference": rounded(row.gain),
        "low": rounded(found.low) if found else None,
        "high": rounded(found.high) if found else None,
        "p": rounded(found.p, ".3g") if found else None,
        "corrected_p": rounded(row.corrected_p, ".3g"),
        "verdict": row.verdict,
    }


def _grid(table: ComparisonTable) -> list[tuple[str, ...]]:
    """The headings, and then each row."""
    return list(zip(*([heading, *cells] for heading, cells, _ in columns_of(table)), strict=True))


def _alignment(table: ComparisonTable) -> str:
    return "".join("r" if column.role == "number" else "l" for column in columns_of(table))


def _closing(comparison: Comparison) -> Iterator[str]:
    yield from notes(comparison)
    yield from (f"Left out, {absence(run)}" for run in comparison.left_out)
