"""Which further columns describe a row: not its ids, nor those that give its label away."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from sloth.baselines import Baseline, Ngrams
from sloth.baselines.baseline import target_columns
from sloth.baselines.trees import MOST_CATEGORIES, NUMERIC_SHARE
from sloth.console import log
from sloth.data.examples import Label, TaskSpec, classes_in, plain
from sloth.datasets.columns import Column, describe_columns, find_column, main_text, require_column
from sloth.datasets.example_table import ExampleTable
from sloth.datasets.few_rows import as_words
from sloth.datasets.ranking_tables import QUERY_WORDS
from sloth.errors import SlothError, dataset_key
from sloth.tables import Row, cell_text, names
from sloth.tables.cells import as_number
from sloth.tasks import Task, make_task

FEWEST_ROWS, SAMPLE_ROWS = 40, 2000  # that a column is judged on
MOST_FIELDS = 200
TABLE_COLUMNS = 2  # beside the texts, the label and ids
# What a column alone must explain of the labels' variance, on rows that were left out, to give them away.
GIVES_CLASS_AWAY, GIVES_SCORE_AWAY = 0.9, 0.98
BEYOND_LUCK = 2.5  # standard errors of a correlation
ANSWER_WORDS = {"label", "labels", "target", "gold", "prediction", "confidence", "guess", "annotator"}
ANSWER_WORDS |= {"split", "fold"}
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")


def with_one_text(
    loaded: ExampleTable, kind: str | None, fields: str | Sequence[str] = "auto"
) -> ExampleTable:
    """Two texts are no pair if one is a title or there are more columns, unless their likeness counts."""
    table, own = loaded.table, loaded.text_names
    if (
        len(own) != 2
        or names.precedes(*own)
        or not (table.has_header and loaded.label)
        or loaded.poses_ranking(kind)
    ):
        return loaded
    columns = describe_columns(table, loaded.rows)
    texts = [columns[position] for position in loaded.text]
    others = [
        each for each in columns if each not in texts and each.position not in loaded.label and not each.is_id
    ]
    named = () if fields == "auto" else (columns[require_column(table, name)] for name in fields)
    is_named = any(_is_text(loaded, each) for each in named)
    is_table = (
        is_named or any(map(names.names_title, own)) or (fields == "auto" and len(others) >= TABLE_COLUMNS)
    )
    if not is_table or QUERY_WORDS & {word for name in own for word in names.words(name)}:
        return loaded
    first = loaded.by_task()[0]
    if not (judge := Judge.of(first, make_task(first.infer_task(kind)))):
        return loaded
    words = ([{*plain(cell[:5000]).split()} for cell in judge.cells(each)] for each in texts)
    if judge.cells_help(
        [[str(len(a & b) / max(min(len(a), len(b)), 1)) for a, b in zip(*words, strict=True)]]
    ):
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
    table, task, taken = loaded.table, make_task(spec), {*loaded.text, *labels_at}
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
    faults = {
        each: _fault(loaded, spec, replace(each, is_id=False) if each in amounts else each, others)
        or judge.leak(each, cells[each])
        for each in columns
    }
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


def _are_numbers(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    return sum(not math.isnan(as_number(cell)) for cell in filled) >= NUMERIC_SHARE * len(filled)


def _is_prose(column: Column) -> bool:
    is_varied = column.distinct > MOST_CATEGORIES or not column.repeats
    return (column.words > 3 and is_varied) or names.names_title(column.name) or names.names_text(column.name)


def _is_text(loaded: ExampleTable, column: Column) -> bool:
    """So is a category with more values than trees take."""
    has_many = column.distinct > MOST_CATEGORIES or not column.repeats
    return (
        bool(column.words)
        and (has_many or _is_prose(column))
        and not _are_numbers(_top_cells(loaded, column))
    )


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
        "an id": column.is_id or (is_code and not _are_numbers(cells)),
        "named like an answer": not ANSWER_WORDS.isdisjoint(names.words(column.name))
        or (spec.is_pair and column.is_named_label),
        "not in the dev or test file": any(find_column(each.table, column.name) is None for each in others),
    }
    return next((fault for fault, applies in faults.items() if applies), None)


class Judge:
    """What columns say of some rows' labels, by models that did not see those rows."""

    def __init__(self, task: Task, rows: Sequence[Row], labels: Sequence[Label]) -> None:
        self.task, self.rows, self.labels = task, rows, labels
        self.targets = target_columns(task, labels).T.astype(np.float32)

    @classmethod
    def of(cls, loaded: ExampleTable, task: Task) -> Self | None:
        """On a sample of the labelled rows. None if they are too few."""
        labels = task.read_column(loaded.label_column) if Baseline.suits(task) else []
        labelled = [
            (row, label) for row, label in zip(loaded.rows, labels, strict=False) if label is not None
        ]
        sample = [labelled[at] for at in np.random.default_rng(0).permutation(len(labelled))[:SAMPLE_ROWS]]
        return cls(task, *zip(*sample, strict=True)) if len(sample) >= FEWEST_ROWS else None

    def cells(self, column: Column) -> list[str]:
        return [cell_text(row[column.position]) for row in self.rows]

    def leak(self, column: Column, cells: list[str]) -> str | None:
        is_category = column.repeats and column.distinct <= MOST_CATEGORIES
        if _is_prose(column) and not (is_category or _are_numbers(cells)):  # it may tell, but not quote
            leaks = self._quoted_share(cells) >= GIVES_CLASS_AWAY
        else:
            unexplained = ((self._out_of_bag([cells], 1) - self.targets) ** 2).mean(0).sum()
            limit = GIVES_CLASS_AWAY if self.task.has_classes else GIVES_SCORE_AWAY
            leaks = unexplained < (1 - limit) * self.targets.var(0).sum()
        return "it gives the label away" if leaks else None

    def cells_help(self, columns: list[list[str]]) -> bool:
        return self._follows(self._out_of_bag(columns, 5))

    def text_helps(self, cells: list[str]) -> bool:
        task = make_task(replace(self.task.spec, text_columns=("text",)))
        rows, outputs = [(cell[:2000],) for cell in cells], np.zeros_like(self.targets)
        for half in (0, 1):
            found = Ngrams.fit(task, rows[half::2], self.labels[half::2]).outputs(rows[1 - half :: 2])
            outputs[1 - half :: 2] = found - found.mean(0)
        return self._follows(outputs)

    def _follows(self, outputs: np.ndarray) -> bool:
        products = ((outputs - outputs.mean(0)) * (self.targets - self.targets.mean(0))).sum(1)
        return bool(products.sum() > BEYOND_LUCK * np.linalg.norm(products))

    def _out_of_bag(self, columns: list[list[str]], leaf_rows: int) -> np.ndarray:
        from sklearn.ensemble import RandomForestRegressor

        features = [
            np.clip(list(map(as_number, cells)), -1e30, 1e30)
            if _are_numbers(cells)
            else np.unique(list(map(plain, cells)), return_inverse=True)[1]
            for cells in columns
        ]
        forest = RandomForestRegressor(32, min_samples_leaf=leaf_rows, oob_score=True, random_state=0)
        forest.fit(np.column_stack(features), self.targets.squeeze())
        return forest.oob_prediction_.reshape(self.targets.shape)

    def _quoted_share(self, cells: list[str]) -> float:
        """Of the rows whose cell has the names of just their own classes."""
        spelled = {each: f" {plain(as_words(each))} " for each in self.task.spec.classes}
        texts = (f" {plain(as_words(cell[:2000]))} " for cell in cells)

        def quotes(text: str, label: Label) -> bool:
            own = "".join(spelled.get(each, "") for each in classes_in(label))
            found = [name for name in spelled.values() if name in text]
            return bool(found) and all(name in own for name in found)

        return sum(map(quotes, texts, self.labels)) / len(cells)
