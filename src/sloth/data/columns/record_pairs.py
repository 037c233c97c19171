"""Finding the two records in each row of a table, such as two shops' listings of a product."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from statistics import fmean

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.ranking_tables import QUERY_WORDS
from sloth.data.columns.roles import SAMPLE_ROWS, Column, describe_columns, find_column, require_column
from sloth.data.tables import ReadOptions, Row, Table, cell_text, names
from sloth.errors import SlothError, dataset_key
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.words import words

# The words that usually tell two sides apart, in their order. Any other two do as well, such as two shops.
LEFT_AND_RIGHT = [("left", "right"), ("ltable", "rtable"), ("l", "r"), ("lhs", "rhs")]
USUAL_MARKERS = [
    *LEFT_AND_RIGHT,
    *(("a", "b"), ("1", "2"), ("0", "1"), ("x", "y"), ("first", "second"), ("source", "target")),
    # A join may rename only the second table's columns.
    *(("", "right"), ("", "b"), ("", "2"), ("", "1")),
]
THIRD_MARKERS = {("a", "b"): "c", ("1", "2"): "3", ("0", "1"): "2", ("x", "y"): "z", ("", "1"): "2"}
# Beside sentence1 and sentence2, a corpus' other columns are parses and sources, and describe no record.
SENTENCE_WORDS = {"sentence", "sent", "text", "question", "string", "s", "q"}
# A column such as claim1_tokens is another form of a text, and no further fact about a record.
DERIVED_WORDS = {
    *("raw", "original", "clean", "cleaned", "normalized", "processed", "lower", "translated", "translation"),
    *(
        "tokens",
        "tokenized",
        "lemmas",
        "stemmed",
        "parse",
        "pos",
        "tags",
        "len",
        "length",
        "lang",
        "language",
    ),
}
NAME_WORDS = {"name", *names.TITLE_WORDS}
MIN_PAIRS = 2
MIN_TEXT_WORDS = 3
MAX_MARKERS = 200  # that are tried in pairs
MAX_CANDIDATES = 10  # pairs of markers whose cells are compared
MIN_SHARED_WORDS = 0.2  # of two columns' vocabularies, for them to hold the same kind of thing
MAX_SAMPLED_CHARACTERS = 200  # of a cell

Stem = tuple[str, ...]  # the words of a column's name without its marker
Side = dict[Stem, Column]


@dataclass(frozen=True)
class RecordColumns:
    """The columns of a table's two records, in the order in which a model reads them.

    Columns at the same index are compared with each other. The longer side ends with those that have no
    partner.

    Attributes:
        left: The names of one record's columns. The first is its text, such as its name.
        right: Those of the other.
    """

    left: tuple[str, ...]
    right: tuple[str, ...]

    @property
    def texts(self) -> tuple[str, str]:
        """The two columns that are the pair's texts."""
        return self.left[0], self.right[0]

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of both records."""
        return self.left + self.right

    def added_to(self, spec: TaskSpec) -> TaskSpec:
        """Return a task for the pair of `texts`, extended to read the whole records."""
        fields = (self.left[1:], self.right[1:])
        text_fields = (*fields[0], *fields[1])
        table_fields = tuple(name for name in spec.table_fields if name not in text_fields)
        return replace(spec, text_fields=text_fields, table_fields=table_fields, record_fields=fields)


def named_records(table: Table, left_names: Sequence[str], right_names: Sequence[str]) -> RecordColumns:
    """Find the records' columns that the user has named.

    Args:
        table: The train table.
        left_names: The value of `dataset.left`.
        right_names: The value of `dataset.right`.

    Returns:
        The columns.

    Raises:
        SlothError: If a side is empty, a column is missing or named twice, or no pair of them holds text.
    """
    if not (left_names and right_names):
        raise SlothError(f"A pair of records has two sides. Name the columns of both, with {_keys()}.")
    columns = describe_columns(table)
    left = [columns[require_column(table, name)] for name in left_names]
    right = [columns[require_column(table, name)] for name in right_names]
    for column in (*left, *right):
        if (*left, *right).count(column) > 1:
            raise SlothError(f"The records name the column {column.name} twice. Give it to one side, once.")
    records = _in_reading_order(left, right)
    if records is None:
        raise SlothError(
            f"No pair of the records' columns holds text in {table.name}. Add one, such as their names, "
            f"at the same place in {_keys()}."
        )
    return records


def find_records(table: Table, rows: Sequence[Row], taken: Collection[int]) -> RecordColumns | None:
    """Find two records by the names of their columns, such as left_name, left_price, right_name, right_price.

    Two sides are two words, at any place in the names, that each occur with the same two or more other names.

    Args:
        table: The train table.
        rows: Its rows.
        taken: The positions of the columns that have another role.

    Returns:
        The columns, or None if the rows are no pairs of records.
    """
    if not table.has_header or table.labels:
        return None
    columns = [column for column in describe_columns(table, rows) if column.position not in taken]
    columns = [column for column in columns if column.filled]
    sides = _columns_by_marker(columns)
    markers = _choose_markers(sides, rows)
    if markers is None:
        return None

    left_side, right_side = (sides[marker] for marker in markers)
    stems = _shared_stems(left_side, right_side)
    left = [left_side[stem] for stem in stems]
    right = [right_side[stem] for stem in stems]
    ids = [column for stem, column in (*left_side.items(), *right_side.items()) if _is_id(stem)]
    if markers[0]:  # a side without a marker cannot be told from the table's other columns
        left += [column for column in left_side.values() if column not in (*left, *right, *ids)]
        right += [column for column in right_side.values() if column not in (*left, *right, *ids)]

    others = [column for column in columns if column not in (*left, *right, *ids)]
    # Beside billing_city and shipping_city, even a short text is what the row is about.
    min_words = MIN_TEXT_WORDS if markers in LEFT_AND_RIGHT else 1
    if any(_is_text_of_row(column, len(rows), min_words) for column in others):
        return None
    if markers not in LEFT_AND_RIGHT and any(set(stem) <= SENTENCE_WORDS for stem in stems):
        return None
    return _in_reading_order(left, right)


def infer_beside_records(
    table: Table,
    records: RecordColumns,
    label: str | None,
    options: ReadOptions,
    kind: str | None,
    reserved: Sequence[int],
    are_named: bool,
) -> ExampleTable | None:
    """Read a table of pairs of records, and infer its label among the columns outside them.

    Args:
        table: The train table.
        records: The records' columns.
        label: The label column, or None to infer it.
        options: How to read the file.
        kind: The kind of task, if the user has named it.
        reserved: The positions of the group, time and split columns.
        are_named: Whether the records were asked for, and not just found.

    Returns:
        The table, with the records' columns `reserved`. None if it is a ranking, which reads no records.

    Raises:
        SlothError: If the records were asked for and the table is a ranking, or they include the label.
    """
    positions = [find_column(table, name) for name in records.names]
    present = [position for position in positions if position is not None]  # an update reports the others
    loaded = ExampleTable.infer(table, records.texts, label, options, kind, reserved=[*reserved, *present])
    if not set(present).isdisjoint(loaded.label or ()):
        raise SlothError(f"{loaded.label_name} is the label. Leave it out of {_keys()}.")
    if not loaded.poses_ranking(kind):
        return replace(loaded, reserved=present)

    problem = f"{table.name} is read as a ranking, which takes one column of each side"
    hint = "To read whole records, add pairs that do not match, and a label column."
    if are_named:
        raise SlothError(f"{problem}. {hint} Or name the two columns with {dataset_key('text', ['A', 'B'])}.")
    log.info(f"{problem}. {hint}")
    return None


def _columns_by_marker(columns: Sequence[Column]) -> dict[str, Side]:
    """List, for each word, the columns whose names have it. Every column is also under the empty marker."""
    sides: defaultdict[str, Side] = defaultdict(dict)
    for column in columns:
        name_words = names.words(column.name)
        sides[""].setdefault(tuple(name_words), column)
        for index, marker in enumerate(name_words):
            stem = (*name_words[:index], *name_words[index + 1 :])
            if stem:
                sides[marker].setdefault(stem, column)
    return {marker: side for marker, side in sides.items() if len(side) >= MIN_PAIRS}


def _choose_markers(sides: dict[str, Side], rows: Sequence[Row]) -> tuple[str, str] | None:
    """Choose the two words that tell the sides apart: usual ones, or else those whose columns are alike."""

    def pair_count(markers: tuple[str, str]) -> int:
        stems = _shared_stems(sides.get(markers[0], {}), sides.get(markers[1], {}))
        return len([stem for stem in stems if DERIVED_WORDS.isdisjoint(stem)])

    usual = max(USUAL_MARKERS, key=pair_count)
    if pair_count(usual) >= MIN_PAIRS:
        third = THIRD_MARKERS.get(usual)
        if third and pair_count((usual[1], third)) >= MIN_PAIRS:  # a list of options, and no pair
            return None
        return usual

    def likeness(markers: tuple[str, str]) -> float:
        left, right = (sides[marker] for marker in markers)
        return fmean(_shared_words(left[stem], right[stem], rows) for stem in _shared_stems(left, right))

    # A question and its answer are no two of a kind. In abt_name, abt_price, buy_name and buy_price, only
    # the cells show that the sides are abt and buy, and not name and price.
    roles = {
        *names.TEXT_WORDS,
        *names.LABEL_WORDS,
        *names.ID_WORDS,
        *NAME_WORDS,
        *DERIVED_WORDS,
        *QUERY_WORDS,
        *chain(*USUAL_MARKERS),
    }
    unusual = [marker for marker in sides if marker not in roles][:MAX_MARKERS]
    candidates = [markers for markers in combinations(unusual, 2) if pair_count(markers) >= MIN_PAIRS]
    if not candidates:
        return None
    most_pairs = max(map(pair_count, candidates))
    candidates = [markers for markers in candidates if pair_count(markers) == most_pairs][:MAX_CANDIDATES]
    best = max(candidates, key=likeness)
    has_third_side = any(markers != best and set(markers) & set(best) for markers in candidates)
    if has_third_side or likeness(best) < MIN_SHARED_WORDS:
        return None
    return best


def _shared_stems(left: Side, right: Side) -> list[Stem]:
    return [stem for stem in left if stem in right and not _is_id(stem)]


def _is_id(stem: Stem) -> bool:
    """Whether a column is named as an id. Its cells cannot show it, since model numbers look the same."""
    return not names.ID_WORDS.isdisjoint(stem)


def _shared_words(first: Column, second: Column, rows: Sequence[Row]) -> float:
    """Compute the share of the smaller vocabulary of two columns that the other has too."""
    sample = rows[:: len(rows) // SAMPLE_ROWS + 1]
    vocabularies = []
    for column in (first, second):
        texts = [cell_text(row[column.position])[:MAX_SAMPLED_CHARACTERS] for row in sample]
        vocabularies.append(set(words(" ".join(texts))))
    smaller, larger = sorted(vocabularies, key=len)
    return len(smaller & larger) / max(len(smaller), 1)


def _is_text_of_row(column: Column, row_count: int, min_words: int) -> bool:
    """Whether a column outside the records is what the row is about, as a prompt beside two answers is."""
    is_usually_filled = 2 * column.filled > min(row_count, SAMPLE_ROWS / 2)
    if column.is_id or column.is_numeric or column.is_named_label or not is_usually_filled:
        return False
    return column.words >= min_words and (names.names_text(column.name) or not column.repeats)


def _in_reading_order(left: Sequence[Column], right: Sequence[Column]) -> RecordColumns | None:
    """Put the records' names first and their longest texts last, where truncation loses the least.

    The result is None if no pair of columns holds text.
    """
    pairs = list(zip(left, right, strict=False))
    text_pairs = [pair for pair in pairs if all(column.words and not column.is_numeric for column in pair)]
    if not text_pairs:
        return None
    most_filled = max(min(column.filled for column in pair) for pair in text_pairs)

    def preference(pair: tuple[Column, Column]) -> tuple[bool, bool, int]:
        is_filled = 2 * min(column.filled for column in pair) > most_filled
        is_name = all(NAME_WORDS.intersection(names.words(column.name)) for column in pair)
        return is_filled, is_name, sum(column.distinct for column in pair if column.words > 1)

    main = max(text_pairs, key=preference)
    others = sorted((pair for pair in pairs if pair != main), key=lambda pair: pair[0].words + pair[1].words)
    ordered = [main, *others]
    return RecordColumns(
        tuple(column.name for column in (*(first for first, _ in ordered), *left[len(pairs) :])),
        tuple(column.name for column in (*(second for _, second in ordered), *right[len(pairs) :])),
    )


def log_records(loaded: ExampleTable, spec: TaskSpec) -> None:
    """Say which columns a task reads of each record and which it leaves out, and warn of a likely leak.

    Args:
        loaded: The train table.
        spec: Its task, which reads records.
    """
    left, right = spec.record_columns
    used = {*loaded.reserved, *(loaded.label or ())}
    used.update(require_column(loaded.table, name) for name in spec.schema.names)
    columns = describe_columns(loaded.table, loaded.rows)
    unread = [column.name for column in columns if column.filled and column.position not in used]

    message = f"{loaded.name}: each row is a pair of records, ({', '.join(left)}) and ({', '.join(right)})."
    if unread:
        message += f" Leaving out {', '.join(unread)}."
    log.info(f"{message} To change them, set {_keys()}.")

    if spec.kind != "binary":
        return
    for pair in zip(left[1:], right[1:], strict=False):
        if _equality_is_label(loaded, pair):
            log.warning(
                f"In every row of {loaded.name}, the label says whether {' and '.join(pair)} are equal. If "
                f"they were filled in after matching, leave them out with {_keys()}."
            )


def _equality_is_label(loaded: ExampleTable, pair: tuple[str, str]) -> bool:
    first, second = (require_column(loaded.table, name) for name in pair)
    outcomes = {
        (cell_text(row[first]) == cell_text(row[second]), label)
        for row, label in zip(loaded.rows, loaded.label_column.texts, strict=True)
        if label
    }
    return len(outcomes) == 2 and len(dict(outcomes)) == 2


def _keys() -> str:
    return f"{dataset_key('left', ['A', 'B'])} and {dataset_key('right', ['C', 'D'])}"
