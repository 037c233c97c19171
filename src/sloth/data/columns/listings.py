"""Reading two catalogues by the columns that they share, so that their rows can be matched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self

from sloth.console import log
from sloth.data.columns.column_types import LONG_CODE, infer_column
from sloth.data.columns.fields import DATE
from sloth.data.columns.record_pairs import NAME_WORDS
from sloth.data.columns.roles import Column, describe_columns, read_ids
from sloth.data.examples import Examples
from sloth.data.tables import Cell, Row, Table, cell_text, names
from sloth.errors import SlothError
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec, record_text

# A column with such a name holds the maker's code, which two shops have in common.
MODEL_WORDS = {"model", "modelno", "modelnumber", "mpn", "part", "partno", "isbn", "ean", "upc", "gtin"}
MAX_DETAIL_WORDS = 12  # on average. A longer column is a description
MAX_CODE_WORDS = 1.5
MIN_CODE_SHARE = 0.5  # of a column's cells that have a digit, for it to hold codes
MIN_SHARED_CODES = 0.02  # of the smaller file's codes. Below it, each file numbers its rows in its own way

Role = Literal["name", "code", "detail", "amount", "description"]
ROLE_ORDER: list[Role] = ["name", "code", "detail", "amount", "description"]


class Listing(Texts):
    """A row of a catalogue. It is a tuple of one text, which joins all the cells that are compared.

    Attributes:
        name: The cell that names the thing.
        details: Its other short texts, such as a brand or a category.
        codes: Its cells in columns of codes, such as a model number.
        cells: Every cell of the row, by its column's name.
    """

    name: str
    details: Sequence[str] = ()
    codes: Sequence[str] = ()
    cells: Mapping[str, Cell]

    @classmethod
    def of(cls, row: Texts) -> "Listing":
        """Return a listing as it is, and take any other row's text for a name."""
        if isinstance(row, Listing):
            return row
        listing = cls(row)
        listing.name = row[0]
        listing.cells = {}
        return listing


class Catalogue(NamedTuple):
    """A table in memory, with the statistics of its columns."""

    table: Table
    rows: list[Row]
    columns: list[Column]

    @classmethod
    def read(cls, table: Table) -> Self:
        """Read all the rows of a table."""
        rows = list(table.rows())
        return cls(table, rows, describe_columns(table, rows))

    def texts(self, column: Column) -> list[str]:
        """List the filled cells of a column."""
        texts = (cell_text(row[column.position]) for row in self.rows)
        return [text for text in texts if text]


class SharedColumn(NamedTuple):
    """A column of the first file, its partner in the second, and what they hold."""

    sides: tuple[Column, Column]
    role: Role


def read_listings(first: Table, second: Table) -> tuple[Examples, Examples] | None:
    """Read two tables by all the columns that they share, and log those.

    Args:
        first: A table.
        second: The table that it is to be matched with.

    Returns:
        The rows of each, whose texts are `Listing`s. None if they share no column that names their rows.
    """
    if not (first.has_header and second.has_header):
        return None
    catalogues = (Catalogue.read(first), Catalogue.read(second))
    pairs = _pair_columns(*catalogues)
    main = _choose_name(pairs)
    if main is None:
        return None

    shared = [SharedColumn(main, "name")]
    left_out = []
    for pair in pairs:
        if pair == main:
            continue
        role = _role(pair, catalogues)
        if role is not None:
            shared.append(SharedColumn(pair, role))
        elif not names.names_id(pair[0].name):
            left_out.append(pair[0].name)
    shared.sort(key=lambda column: ROLE_ORDER.index(column.role))

    read = [" with ".join(dict.fromkeys(side.name for side in column.sides)) for column in shared]
    message = f"Comparing the files by {', '.join(read)}."
    if left_out:
        message += f" Leaving out {', '.join(left_out)}, as ids, dates or labels."
    if len(shared) > 1:
        message += " To compare one column alone, pass --text."
    log.info(message)
    return _examples(catalogues[0], shared, side=0), _examples(catalogues[1], shared, side=1)


def as_model_inputs(pairs: Sequence[tuple[Listing, Listing]], spec: TaskSpec) -> list[Texts]:
    """Turn pairs of listings into the rows that a pair model reads.

    Args:
        pairs: A row of the first file and a row of the second.
        spec: The model's task. If it reads records, its `left_price` is the first file's `price`, and so on.

    Returns:
        A row for each pair.

    Raises:
        SlothError: If the model reads records, and a file lacks one of their columns.
    """
    if not (pairs and spec.reads_records and pairs[0][0].cells):
        return [(first[0], second[0]) for first, second in pairs]

    sources = {}
    for side, record_columns in enumerate(spec.record_columns):
        for name in record_columns:
            sources[name] = (side, _find_without_marker(name, list(pairs[0][side].cells), side))
    schema = replace(spec, table_fields=()).schema
    rows = []
    for pair in pairs:
        rows.append(schema.read({name: pair[side].cells[column] for name, (side, column) in sources.items()}))
    return rows


def _find_without_marker(name: str, columns: Sequence[str], side: int) -> str:
    """Find a file's column that has this name, or has it without the word that marks the side."""
    words = names.words(name)
    spellings = [words, *([*words[:index], *words[index + 1 :]] for index in range(len(words)))]
    for spelling in spellings:
        for column in columns:
            if names.name_key(column) == "".join(spelling):
                return column
    raise SlothError(
        f"The --rescore model reads {name}, and the {('first', 'second')[side]} file has no such column. "
        f"It has: {', '.join(columns):.500}. Add or rename the column. Its cells may be empty."
    )


def _pair_columns(first: Catalogue, second: Catalogue) -> list[tuple[Column, Column]]:
    """Pair the columns that have the same name, and one file's `name` with the other's `title`."""
    ours = {names.name_key(column.name): column for column in first.columns if column.filled}
    theirs = {names.name_key(column.name): column for column in second.columns if column.filled}
    pairs = [(column, theirs[key]) for key, column in ours.items() if key in theirs]

    our_names = [column for key, column in ours.items() if key not in theirs and _is_name(column)]
    their_names = [column for key, column in theirs.items() if key not in ours and _is_name(column)]
    if len(our_names) == len(their_names) == 1:
        pairs.append((our_names[0], their_names[0]))
    return pairs


def _is_name(column: Column) -> bool:
    return not NAME_WORDS.isdisjoint(names.words(column.name))


def _choose_name(pairs: Sequence[tuple[Column, Column]]) -> tuple[Column, Column] | None:
    """Choose the pair of columns that says best what a row is: a name or a title, or else a text."""

    def could_name(column: Column) -> bool:
        if column.is_numeric or column.is_id or column.is_list or not column.words:
            return False
        return _is_name(column) or names.names_text(column.name) or (column.words >= 2 and not column.repeats)

    def preference(pair: tuple[Column, Column]) -> tuple[bool, bool, int, float]:
        is_varied = not any(column.repeats for column in pair)
        distinct = sum(column.distinct for column in pair)
        return is_varied, all(map(_is_name, pair)), distinct, pair[0].words

    return max((pair for pair in pairs if all(map(could_name, pair))), key=preference, default=None)


def _role(pair: tuple[Column, Column], catalogues: tuple[Catalogue, Catalogue]) -> Role | None:
    """Decide what a shared column holds. None means that it says nothing about whether two rows match."""
    name = pair[0].name
    sides = list(zip(catalogues, pair, strict=True))
    ours, theirs = (catalogue.texts(column) for catalogue, column in sides)
    texts = ours + theirs
    is_named_model = not MODEL_WORDS.isdisjoint(names.words(name))
    if any(column.position == catalogue.table.ids for catalogue, column in sides):
        return None
    if is_named_model:
        return "code"
    if names.names_id(name) or pair[0].is_named_label or all(map(DATE.match, texts)):
        return None
    if infer_column(name, texts).type == "number" and not all(map(LONG_CODE.fullmatch, texts)):
        return "amount"

    words = max(column.words for column in pair)
    if words > MAX_DETAIL_WORDS or names.names_text(name):
        return "description"
    with_digits = [text for text in texts if any(map(str.isdigit, text))]
    is_varied = not any(column.repeats for column in pair)
    if words > MAX_CODE_WORDS or len(with_digits) < MIN_CODE_SHARE * len(texts) or not is_varied:
        return "detail"
    shared_codes = set(map(names.name_key, ours)).intersection(map(names.name_key, theirs))
    if len(shared_codes) < MIN_SHARED_CODES * min(len(ours), len(theirs)):
        return None
    return "code"


def _examples(catalogue: Catalogue, shared: Sequence[SharedColumn], side: int) -> Examples:
    positions = [column.sides[side].position for column in shared]
    listings: list[Texts] = []
    for row in catalogue.rows:
        texts = [cell_text(row[position]) for position in positions]
        with_roles = [(text, column.role) for text, column in zip(texts, shared, strict=True) if text]
        listing = Listing([record_text(texts)])
        listing.name = texts[0]
        listing.details = [text for text, role in with_roles if role == "detail"]
        listing.codes = [text for text, role in with_roles if role == "code"]
        listing.cells = dict(zip(catalogue.table.columns, row, strict=True))
        listings.append(listing)
    return Examples(read_ids(catalogue.table, catalogue.rows, positions), listings)
