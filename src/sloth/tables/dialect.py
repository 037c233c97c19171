"""How a delimited file uses its quotes."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from sloth.tables.cells import looks_numeric

NO_SEPARATOR = "\x1f"  # one column is read with a separator that no text holds
QUOTED = r'"(?:[^"]|"")*+"'
QUOTATION = re.compile(r'"[^"]+"')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool
    is_padded: bool = False  # spaces stand outside the quotes, as in `1, "text", "good"`

    @classmethod
    def of(cls, sample: list[str], separator: str, quoting: bool, least_padded: int = 1) -> Self:
        """Padded, if that many cells of the file's first lines are."""
        if not quoting or separator == " ":
            return cls(separator, quoting)
        other = f"[^{re.escape(separator)}\\r\\n]"
        cells = re.findall(f"( *){QUOTED}( *)(?!{other})|{other}+", "".join(sample))
        return cls(separator, quoting, sum(map(any, cells)) >= least_padded)

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        if self.is_padded:  # the csv module can skip spaces before a quote, but not after one
            closing = re.compile(f'" +(?![^{re.escape(self.separator)}\\r\\n])')
            lines = (closing.sub('"', line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar='"' if self.quoting else None,
            skipinitialspace=self.is_padded,
            strict=strict,
        )


def has_quoted_column(sample: list[str], separator: str) -> bool:
    """If most cells of a column are in quotes, then quotes enclose cells, and a stray one is a mistake."""
    if not any(separator in line for line in sample):  # lines of speech are often whole quotations
        return False
    quoted = Counter(
        position
        for line in sample
        for position, cell in enumerate(line.split(separator))
        if re.fullmatch(QUOTED, cell.strip())
    )
    return 2 * max(quoted.values(), default=0) >= max(len(sample), 3)


def quotes_enclose(lines: Iterable[str], separator: str) -> bool | None:
    """For rows that can be read either way. None if nothing tells a quoted cell from a quotation.

    A program quotes the cells that need it, or a whole column; Excel also those with a comma.
    """
    quoted, bare = defaultdict[int, set[bool]](set), defaultdict[int, set[bool]](set)  # if they have commas
    has_loose_quote = False
    for line in lines:
        for position, cell in enumerate(map(str.strip, line.split(separator))):
            if QUOTATION.fullmatch(cell):
                quoted[position].add("," in cell)
            elif cell.startswith('"'):  # around a separator, a line break or a doubled quote
                return True
            elif cell not in ("", "NA") and not looks_numeric(cell):
                bare[position].add("," in cell)
                has_loose_quote |= '"' in cell
    if all(not bare[at] or (quoted[at], bare[at]) == ({True}, {False}) for at in quoted):
        return True
    return False if has_loose_quote else None
