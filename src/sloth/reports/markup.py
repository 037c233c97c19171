"""Writing Markdown, LaTeX and CSV in which a user's text stays text."""

import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from sloth.data.tables.writing import write_csv
from sloth.reports.wording import one_line
from sloth.runtime.cells import spell

LATEX_PREAMBLE_NOTE = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
LATEX_ROWS_PER_PAGE = 30
LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: "{" + character + "}" for character in "[]*"},  # after \\, they would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "×": r"$\times$",
        "–": "--",
        "…": r"\ldots{}",
        "±": r"$\pm$",
        "↑": r"$^\uparrow$",
        "↓": r"$^\downarrow$",
    }
)
# pdflatex stops at a bare Greek letter, and methods are often named after one. These have a command.
GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# An underscore between two letters or digits starts no emphasis, and so it is left as it is.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&$~#@]|(?<![^\W_])_|_(?![^\W_])")


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it is, on one line."""
    return MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line(text))


def code(value: object) -> str:
    """Wrap a value in a Markdown code span, inside which nothing is read as a link, a tag or a style."""
    text = one_line(str(value))
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    if longest_run or not text:
        text = f" {text} "
    return f"{fence}{text}{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str) -> str:
    """Write a Markdown table.

    Args:
        header: The headings, already escaped.
        rows: Each row's cells, already escaped.
        alignment: "l" or "r" for each column.
    """
    rule = ["---" if side == "l" else "---:" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def escape_latex(text: str) -> str:
    """Escape text so that LaTeX shows it as it is, on one line, with a true minus before negative numbers."""
    escaped = one_line(text).translate(LATEX_ESCAPES)
    escaped = re.sub(f"[{GREEK_LETTERS}]", lambda match: _greek_command(match[0]), escaped)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA").lower()
    if letter.isupper():
        name = name.capitalize()
    return f"$\\{name}$"


def latex_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str, caption: str
) -> Iterator[str]:
    """Write the lines of a LaTeX table, which shrinks to the text's width and is split if it is long.

    Args:
        header: The headings, already escaped.
        rows: Each row's cells, already escaped.
        alignment: "l" or "r" for each column.
        caption: The caption, already escaped.
    """
    for start in range(0, len(rows), LATEX_ROWS_PER_PAGE):
        yield r"\begin{table}"
        yield r"\centering"
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield rf"\begin{{tabular}}{{{alignment}}}"
        yield r"\toprule"
        yield " & ".join(header) + r" \\"
        yield r"\midrule"
        for cells in rows[start : start + LATEX_ROWS_PER_PAGE]:
            yield " & ".join(cells) + r" \\"
        yield r"\bottomrule"
        yield r"\end{tabular}}"
        yield rf"\caption{{{caption}}}"
        yield r"\end{table}"
        caption = "Continued."


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a CSV table with one line for each row, in which a spreadsheet reads no cell as a formula.

    Args:
        header: The headings.
        rows: Each row's values. None gives an empty cell.
    """
    text = io.StringIO()
    cells = ([one_line(spell(value)) for value in row] for row in rows)
    write_csv(text, [one_line(heading) for heading in header], cells)
    return text.getvalue()
