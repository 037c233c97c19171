"""A comparison as a paper has it: a row for each setting, and a column for each task."""

import io
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from sloth.config.keys import show
from sloth.data.tables.writing import write_csv
from sloth.reports.comparison import Comparison, ComparisonTable, Entry
from sloth.reports.formats import LATEX_NEEDS, for_latex, for_markdown, latex_table
from sloth.reports.groups import Setting, by_value, cell_of, shorten_paths
from sloth.reports.wording import NOTHING, metric_name, one_line
from sloth.runtime.cells import spell

MARKS = {"better": "↑", "worse": "↓"}


class Cell(NamedTuple):
    table: ComparisonTable
    entry: Entry

    @property
    def is_best(self) -> bool:
        table, (best, *others) = self.table, self.table.rows
        return bool(others) and table.has_direction and table.show(self.entry.mean) == table.show(best.mean)

    def text(self, escape: Callable[[str], str], bold: str) -> str:
        """`bold` is a format."""
        mean, sd = (escape(self.table.show(each)) for each in (self.entry.mean, self.entry.sd))
        spread = "" if self.entry.sd is None else f" {escape('±')} {sd}"
        return (bold % mean if self.is_best else mean) + spread + escape(MARKS.get(self.entry.verdict, ""))


class PaperTable:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.tables = tables = sorted(comparison.tables, key=lambda table: table.is_overall)
        self.keys = telling_keys(tables)
        entries = [Cell(table, entry) for table in tables for entry in table.rows]
        settings = shorten_paths([cell.entry.group.setting for cell in entries])
        self.rows: dict[tuple[str, ...], dict[int, Cell]] = {}
        for cell, setting in sorted(zip(entries, settings, strict=True), key=_place):
            name = tuple(self._cell(setting, key) for key in self.keys) or ("all runs",)
            column = next(at for at, table in enumerate(tables) if table is cell.table)
            while column in self.rows.get(name, ()):  # its runs have another task beside this one
                name = (*name[:-1], name[-1] + "'")
            self.rows.setdefault(name, {})[column] = cell
        self.key_headings = [key.removesuffix("._target_") for key in self.keys] or ["setting"]
        self.headings, seen = [], Counter[str]()
        for table in tables:
            title = "overall" if table.is_overall else f"{table.task} {metric_name(table.metric)}"
            seen[title] += 1
            self.headings.append(title if seen[title] == 1 else f"{title} ({seen[title]})")

    @staticmethod
    def _cell(setting: Setting, key: str) -> str:
        is_class = key.endswith("._target_") and key in setting
        return show(setting[key]).rpartition(".")[2] if is_class else cell_of(setting, key)

    @property
    def caption(self) -> str:
        entries = [entry for table in self.tables for entry in table.rows]
        fewest, most = (each(len(entry.scores) for entry in entries) for each in (min, max))
        seeds = f"{fewest} to {most}" if fewest < most else most
        splits = dict.fromkeys(
            table.metric.partition("/")[0] if "/" in table.metric else "dev" for table in self.tables
        )
        sentences = [
            f"Mean ± standard deviation over {seeds} seeds" if most > 1 else "One seed",
            ("Scores are on dev" + " unless named otherwise" * (len(splits) > 1)) * ("dev" in splits),
            "Shares and correlations are × 100" * any(table.scale > 1 for table in self.tables),
            "The best mean is in bold",
        ]
        if self.comparison.tested:
            one = all(len(table.baselines) == 1 for table in self.tables)
            names = dict.fromkeys(self._name(entry) for table in self.tables for entry in table.baselines)
            baseline = "the first row" if one and [*names] == [next(iter(self.rows))] else "its baseline"
            sentences.append(f"↑ is better and ↓ worse than {baseline} (p < 0.05, with Holm's correction)")
        return " ".join(f"{each}." for each in sentences if each)

    def _name(self, entry: Entry) -> tuple[str, ...]:
        return next(
            name for name, cells in self.rows.items() if any(cell.entry is entry for cell in cells.values())
        )

    def _grid(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        lines = [list(map(escape, [*self.key_headings, *self.headings]))]
        for name, cells in self.rows.items():
            own = map(cells.get, range(len(self.tables)))
            lines.append([*map(escape, name), *(c.text(escape, bold) if c else escape(NOTHING) for c in own)])
        return lines

    def as_markdown(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in self._grid(for_markdown, "**%s**")]
        lines.insert(1, "|" + " --- |" * len(self.key_headings) + " ---: |" * len(self.tables))
        return "\n".join([*lines, "", for_markdown(self.caption), ""])

    def as_latex(self) -> str:
        header, *rows = self._grid(for_latex, r"\textbf{%s}")
        sides = "l" * len(self.key_headings) + "r" * len(self.tables)
        return "\n".join([LATEX_NEEDS, *latex_table(header, rows, sides, for_latex(self.caption)), ""])

    def as_csv(self) -> str:
        """With the numbers as they were logged, each in a cell of its own."""

        def facts(cell: Cell | None) -> list[object]:
            if cell is None:
                return [None] * 5
            return [cell.entry.mean, cell.entry.sd, len(cell.entry.scores), cell.is_best, cell.entry.verdict]

        parts, text = ("mean", "sd", "seeds", "best", "verdict"), io.StringIO()
        columns = [*self.key_headings, *(f"{heading} {part}" for heading in self.headings for part in parts)]
        rows = (
            [*name, *(each for at in range(len(self.tables)) for each in facts(cells.get(at)))]
            for name, cells in self.rows.items()
        )
        write_csv(
            text, list(map(one_line, columns)), ([one_line(spell(each)) for each in row] for row in rows)
        )
        return text.getvalue()


def telling_keys(tables: list[ComparisonTable]) -> list[str]:
    """Those that vary within a task. A checksum is shown only where nothing else tells two rows apart."""
    keys = list(dict.fromkeys(key for table in tables for key in table.keys))
    plain = [key for key in keys if not key.endswith(".code")]

    def tells_apart(table: ComparisonTable) -> bool:
        names = {tuple(cell_of(row.values, key) for key in plain) for row in table.rows}
        return len(names) == len(table.rows)

    return plain if all(map(tells_apart, tables)) else keys


def _place(found: tuple[Cell, Setting]) -> tuple[bool, list[tuple[float, str]]]:
    """Baselines first."""
    entry = found[0].entry
    return entry.baseline is not None, [by_value(show(value)) for value in entry.values.values()]


TABLE_FORMATS = {".md": PaperTable.as_markdown, ".csv": PaperTable.as_csv, ".tex": PaperTable.as_latex}
