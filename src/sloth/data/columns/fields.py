"""Which further columns describe a row: not its ids, nor those that give its label away."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.ranking_tables import QUERY_WORDS
from sloth.data.columns.roles import (
    SAMPLE_ROWS,
    Column,
    describe_columns,
    find_column,
    main_text,
    require_column,
)
from sloth.data.columns.screening import Judge
from sloth.data.examples import plain
from sloth.data.tables import cell_text, names
from sloth.errors import SlothError, dataset_key
from sloth.models.tasks import make_task
from sloth.runtime.cells import as_number
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines import Baseline
from sloth.training.baselines.trees import MOST_CATEGORIES, are_numbers

MOST_FIELDS = 200
TABLE_COLUMNS = 2  # beside the texts, the label and ids
ANSWER_WORDS = {"label", "labels", "target", "gold", "prediction", "confidence", "guess", "annotator"}
ANSWER_WORDS |= {"split", "fold"}
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")


def with_one_text(
    loaded: ExampleTable, kind: str | None, fields: str | Sequence[str] = "auto"
) -> ExampleTable:
    """Two texts are no pair if one is a title or there are more columns, unless their likeness counts."""
    table, own = loaded.table, loaded.text_names
    has_query = any(QUERY_WORDS.intersection(names.words(name)) for name in own)
    may_be_one = len(own) == 2 and not (names.precedes(*own) or has_query)
    if not (may_be_one and table.has_header and loaded.label) or loaded.poses_ranking(kind):
        return loaded
    columns, taken = describe_columns(table, loaded.rows), [*loaded.text, *loaded.label, *loaded.reserved]
    if fields == "auto":
        is_table = sum(not (each.position in taken or each.is_id) for each in columns) >= TABLE_COLUMNS
    else:
        is_table = any(_is_text(loaded, columns[require_column(table, name)]) for name in fields)
    if not (is_table or any(map(names.names_title, own))):
        return loaded
    first, texts = loaded.by_task()[0], [columns[position] for position in loaded.text]
    judge = Judge.of(first, make_task(first.infer_task(kind)))
    if not judge or judge.cells_help([list(map(_shared_words, *map(judge.cells, texts)))]):
        return loaded
    main = main_text(texts).position
    return replace(loaded, text=[main], partner=next(each for each in loaded.text if each != main))


def with_named_fields(loaded: ExampleTable, spec: TaskSpec, wanted: Sequence[str]) -> TaskSpec:
    table, taken = loaded.table, [*loaded.text, *(loaded.label or ())]
    places = dict.fromkeys(require_column(table, name) for name in wanted)
    columns = [each for each in describe_columns(table, loaded.rows) if each.position in places]
    if columns and not Baseline.suits(make_task(spec)):
        raise SlothError(f"A {spec.kind} task reads its texts alone. Leave dataset.fields out.")
    for column in columns:
        if column.position in taken:
            raise SlothError(f"{column.name} is the text or the label. Leave it out of dataset.fields.")
        if spec.is_pair and _is_text(loaded, column):
            raise SlothError(f"A pair takes categories and numbers as fields, and {column.name} is a text.")
    return _with(spec, loaded, columns)


def with_useful_fields(
    loaded: ExampleTable, spec: TaskSpec, labels_at: Sequence[int], others: Sequence[ExampleTable] = ()
) -> TaskSpec:
    """`labels_at` are the label columns of every task, and `others` the dev and test tables."""
    table, task, taken = loaded.table, make_task(spec), {*loaded.text, *labels_at, *loaded.reserved}
    taken |= {place for position in labels_at for place in table.namesakes(position)}
    is_pair_file = spec.is_pair and names.precedes(*spec.text_columns)  # whose other columns say its source
    if is_pair_file or table.labels or not (table.has_header and Baseline.suits(task)):
        return spec
    described = (each for each in describe_columns(table, loaded.rows) if each.position not in taken)
    columns = [each for each in described if each.filled and not (each.is_list or each.is_nested)]
    if not (columns and (judge := Judge.of(loaded, task))):
        return spec
    if len(columns) > MOST_FIELDS:
        log.info(f"{table.name} has over {MOST_FIELDS} other columns, and none is read. {_cure()}")
        return spec
    cells = {each: judge.cells(each) for each in columns}
    # Whole numbers that all differ look like ids. They are amounts if they say something of the label.
    amounts = [each for each in columns if _may_be_amounts(loaded, each) and judge.cells_help([cells[each]])]
    faults = {}
    for each in columns:
        faults[each] = _fault(loaded, spec, replace(each, is_id=False) if each in amounts else each, others)
        is_free_text = _is_prose(each) and _has_many_values(each) and not are_numbers(cells[each])
        if not faults[each] and judge.gives_label_away(cells[each], is_free_text):
            faults[each] = "it gives the label away"
    texts = [each for each in columns if not faults[each] and _is_text(loaded, each)]
    rest = [each for each in columns if not faults[each] and each not in texts]
    idle = [
        each
        for each in texts
        if each.position != loaded.partner and (spec.is_pair or not judge.text_helps(cells[each]))
    ]
    idle += rest if rest and not judge.cells_help([cells[each] for each in rest]) else []
    faults |= dict.fromkeys(idle, "no help on held-out rows")
    if left_out := [f"{each.name} ({fault})" for each, fault in faults.items() if fault]:
        log.info(f"{table.name}: leaving out {', '.join(left_out)}. {_cure()}")
    return _with(spec, loaded, [each for each in columns if not faults[each]])


def _cure() -> str:
    return f"To choose the columns, set {dataset_key('fields', ['A', 'B'])}."


def _with(spec: TaskSpec, loaded: ExampleTable, columns: Sequence[Column]) -> TaskSpec:
    texts = tuple(each.name for each in columns if _is_text(loaded, each))
    rest = tuple(each.name for each in columns if each.name not in texts)
    return replace(spec, text_fields=texts, table_fields=rest)


def _top_cells(loaded: ExampleTable, column: Column) -> list[str]:
    return [cell for row in loaded.rows[:SAMPLE_ROWS] if (cell := cell_text(row[column.position]))]


def _has_many_values(column: Column) -> bool:
    return column.distinct > MOST_CATEGORIES or not column.repeats


def _is_prose(column: Column) -> bool:
    is_named = names.names_title(column.name) or names.names_text(column.name)
    return is_named or (column.words > 3 and _has_many_values(column))


def _is_text(loaded: ExampleTable, column: Column) -> bool:
    """So is a category with more values than trees take."""
    has_words = bool(column.words) and not are_numbers(_top_cells(loaded, column))
    return has_words and (_has_many_values(column) or _is_prose(column))


def _shared_words(first: str, second: str) -> str:
    """Their share of the shorter text's, as a cell."""
    ours, theirs = ({*plain(text[:5000]).split()} for text in (first, second))
    return str(len(ours & theirs) / max(min(len(ours), len(theirs)), 1))


def _may_be_amounts(loaded: ExampleTable, column: Column) -> bool:
    numbers = list(map(as_number, _top_cells(loaded, column)))
    is_in_order = numbers in (sorted(numbers), sorted(numbers, reverse=True))
    return column.is_id and column.is_numeric and not (names.names_id(column.name) or is_in_order)


def _fault(
    loaded: ExampleTable, spec: TaskSpec, column: Column, others: Sequence[ExampleTable]
) -> str | None:
    cells = _top_cells(loaded, column)
    is_code = column.words <= 1 and column.distinct > 0.9 * column.filled and not _is_prose(column)
    faults = {
        "a date": 2 * sum(DATE.match(cell) is not None for cell in cells) > len(cells),
        "an id": column.is_id or (is_code and not are_numbers(cells)),
        "named like an answer": not ANSWER_WORDS.isdisjoint(names.words(column.name))
        or (spec.is_pair and column.is_named_label),
        "not in the dev or test file": any(find_column(each.table, column.name) is None for each in others),
    }
    return next((fault for fault, applies in faults.items() if applies), None)
