"""Choosing a table's fields: the further columns that a model reads beside the text.

By default every column is a field, unless it is an id or a date, leaks the label, or does not help.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.group_column import KIND_WORDS
from sloth.data.columns.leaks import (
    Verdict,
    find_joint_suspects,
    find_vote_columns,
    judge_column,
    text_settles_label,
)
from sloth.data.columns.ranking_tables import QUERY_WORDS
from sloth.data.columns.repeated_rows import are_mostly_repeated, varies_within_texts
from sloth.data.columns.reviews import is_bookkeeping, names_bookkeeping
from sloth.data.columns.roles import (
    SAMPLE_ROWS,
    Column,
    describe_columns,
    find_column,
    main_text,
    require_column,
)
from sloth.data.columns.screening import MIN_ROWS, LabelledSample, parse_numbers
from sloth.data.examples import plain
from sloth.data.labels.kinds import make_label_kind
from sloth.data.splits.grouping import group_by
from sloth.data.tables import cell_text, names
from sloth.errors import SlothError, dataset_key
from sloth.runtime.decoding import make_decoder
from sloth.runtime.task_spec import TaskSpec

MAX_FIELDS = 200
MAX_CATEGORIES = 64  # a column with more values is prose if they are long, and a text if they seldom recur
COUNTED_ROWS = 50_000  # in which a column's values must recur
MIN_OTHER_COLUMNS = 2  # with this many further columns, two texts may describe one item and be no pair
MAX_COMPARED_CHARS = 5000
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")

# A column is named like a by-product of labelling if its name has one of the first words, and no word
# from outside the two sets. So `predicted_label` is, and `target_amount` is not.
ANSWER_WORDS = {
    *("label", "labels", "target", "gold", "prediction", "predicted", "pred", "guess"),
    *("confidence", "annotator"),
}
ANSWER_QUALIFIERS = {
    *("model", "old", "new", "true", "final", "original", "previous", "v"),
    *("class", "text", "name", "code", "encoded", "score", "prob", "probability"),
}
# The same for the columns that say how to train on a row.
SPLIT_WORDS = {"split", "fold", "kfold"}
SPLIT_QUALIFIERS = {"data", "dataset", "cv", "k", "train", "test", "name"}
WEIGHT_NAMES = {"sampleweight", "sampleweights", "classweight", "rowweight", "instanceweight", "lossweight"}

LEAKS = "it gives the label away"
DESCRIBES_VOTE = "it differs between the votes on one text"
DOES_NOT_HELP = "no help on held-out rows"


class PossibleLeakError(SlothError):
    """Some columns either leak the label or are very strong features, and the user must say which."""


def with_one_text(
    loaded: ExampleTable, kind: str | None, fields: str | Sequence[str] = "auto", screens_texts: bool = True
) -> ExampleTable:
    """Read two text columns, such as a title and a body, as one item where they are not really a pair.

    A title and a body, or two texts among many columns, usually describe one item. They remain a pair if
    the words that they share predict the label. A text that settles the label alone is no half of a pair
    either. It becomes a further column, which `with_useful_fields` asks about.

    Args:
        loaded: The table, with its text and label columns chosen.
        kind: The kind of task, if the user has named it.
        fields: The columns that the user has named as fields, or "auto".
        screens_texts: False to let a text that settles the label be half of a pair, as earlier releases did.

    Returns:
        The table with one text column, or `loaded` itself.
    """
    if not (loaded.table.has_header and loaded.label) or len(loaded.text) != 2:
        return loaded
    has_query = any(QUERY_WORDS.intersection(names.words(name)) for name in loaded.text_names)
    if has_query or names.precedes(*loaded.text_names) or loaded.poses_ranking(kind):
        return loaded

    columns = describe_columns(loaded.table, loaded.rows)
    if fields == "auto":
        taken = {*loaded.text, *loaded.label, *loaded.reserved}
        other_columns = [column for column in columns if column.position not in taken and not column.is_id]
        has_fields = len(other_columns) >= MIN_OTHER_COLUMNS
    else:
        has_fields = any(_is_text(loaded, columns[require_column(loaded.table, name)]) for name in fields)
    may_be_one_item = has_fields or any(names.names_title(name) for name in loaded.text_names)
    if not (may_be_one_item or screens_texts):
        return loaded

    first_task = loaded.by_task()[0]
    sample = _draw_sample(first_task, first_task.infer_task(kind))
    if sample is None:
        return loaded
    first, second = (columns[position] for position in loaded.text)
    if screens_texts:
        for text, note in ((first, second), (second, first)):
            if _may_be_note(note, text) and text_settles_label(
                sample, sample.cells(note), sample.cells(text)
            ):
                return replace(loaded, text=[text.position], partner=note.position)
    if not may_be_one_item:
        return loaded

    overlaps = [str(_word_overlap(*texts)) for texts in zip(*map(sample.cells, (first, second)), strict=True)]
    if sample.features_help([overlaps]):
        return loaded

    main = main_text([first, second]).position
    partner = next(position for position in loaded.text if position != main)
    return replace(loaded, text=[main], partner=partner)


def with_named_fields(loaded: ExampleTable, spec: TaskSpec, wanted: Sequence[str]) -> TaskSpec:
    """Give a task the extra input columns that the user has named, without testing them for leaks.

    Args:
        loaded: The training table.
        spec: The task, with no fields yet.
        wanted: The names of the columns.

    Returns:
        The task with those fields.

    Raises:
        SlothError: If a column is missing, or is one that this task cannot read as a field.
    """
    positions = {require_column(loaded.table, name) for name in wanted}
    described = describe_columns(loaded.table, loaded.rows)
    columns = [column for column in described if column.position in positions]
    if columns and not _takes_fields(spec):
        raise SlothError(f"A {spec.kind} task reads its texts alone. Leave dataset.fields out.")
    for column in columns:
        if column.position in (*loaded.text, *(loaded.label or ())):
            raise SlothError(f"{column.name} is the text or the label. Leave it out of dataset.fields.")
        if spec.is_pair and _is_text(loaded, column):
            raise SlothError(f"A pair takes categories and numbers as fields, and {column.name} is a text.")
    return _with_fields(spec, loaded, columns)


def with_useful_fields(
    loaded: ExampleTable, spec: TaskSpec, labels_at: Sequence[int], others: Sequence[ExampleTable] = ()
) -> TaskSpec:
    """Give a task the columns that help to predict its label without leaking it, and log the rest.

    Args:
        loaded: The training table.
        spec: The task, with no fields yet.
        labels_at: The positions of the label columns of every task in the table.
        others: The dev and test tables. A field must be in them too.

    Returns:
        The task with its fields.

    Raises:
        PossibleLeakError: If the data cannot tell whether a column is a leak or a strong feature.
    """
    columns = _candidate_columns(loaded, spec, labels_at)
    if not columns:
        return spec
    if len(columns) > MAX_FIELDS:
        log.info(f"{loaded.name} has over {MAX_FIELDS} other columns, and none is read. {_how_to_choose()}")
        return spec
    left_out: dict[Column, str] = {}
    if spec.classes and loaded.declares_votes:
        loaded, vote_details = _without_vote_details(loaded, columns)
        columns = _candidate_columns(loaded, spec, labels_at)
        left_out = {column: DESCRIBES_VOTE for column in columns if column.position in vote_details}
    sample = _draw_sample(loaded, spec)
    if sample is None:
        log.info(
            f"{loaded.name} has under {MIN_ROWS} labelled rows, too few to test its other columns, "
            f"so none is read. {_how_to_choose()}"
        )
        return spec

    def remaining() -> list[Column]:
        return [column for column in columns if column not in left_out]

    for column in remaining():
        reason = _why_unusable(loaded, sample, column, others)
        if reason is not None:
            left_out[column] = reason

    verdicts = _judge_columns(spec, sample, remaining())
    for column in _notes_on_label(loaded, sample, remaining()):
        verdicts[column] = max(verdicts[column], Verdict.SUSPECT)
    left_out |= {column: LEAKS for column in remaining() if verdicts[column] == Verdict.LEAK}
    suspects = [column for column in remaining() if verdicts[column] == Verdict.SUSPECT]

    innocent = [column for column in remaining() if column not in suspects]
    left_out |= dict.fromkeys(_unhelpful_columns(loaded, spec, sample, innocent), DOES_NOT_HELP)
    suspects += [column for column in innocent if column not in left_out and _is_named_answer(column, spec)]

    features = [column for column in remaining() if column not in suspects and not _is_text(loaded, column)]
    joint_suspects = find_joint_suspects(sample, {column.name: sample.cells(column) for column in features})
    suspects += [column for column in features if column.name in joint_suspects]

    _log_left_out(loaded, {column: left_out[column] for column in columns if column in left_out})
    if suspects:
        raise _possible_leak_error(loaded, remaining(), suspects)
    return _with_fields(spec, loaded, remaining())


def _takes_fields(spec: TaskSpec) -> bool:
    """Whether a task can use extra input columns, which needs the baselines that read them."""
    has_queries = make_label_kind(spec).has_queries
    return make_decoder(spec).has_standard_head and not has_queries and spec.activation is None


def _draw_sample(loaded: ExampleTable, spec: TaskSpec) -> LabelledSample | None:
    if not _takes_fields(spec):
        return None
    return LabelledSample.draw(loaded.rows, loaded.read_labels(spec), spec.classes)


def _candidate_columns(loaded: ExampleTable, spec: TaskSpec, labels_at: Sequence[int]) -> list[Column]:
    """List the columns that hold plain values and have no other role."""
    table = loaded.table
    # Beside sentence1 and sentence2, the other columns only say where the pair came from.
    is_pair_corpus = spec.is_pair and names.precedes(*spec.text_columns)
    if is_pair_corpus or table.labels or not (table.has_header and _takes_fields(spec)):
        return []
    taken = {*loaded.text, *loaded.reserved}
    for position in labels_at:
        taken.update(table.namesakes(position))
    return [
        column
        for column in describe_columns(table, loaded.rows)
        if column.filled and not (column.position in taken or column.is_list or column.is_nested)
    ]


def _without_vote_details(loaded: ExampleTable, columns: Sequence[Column]) -> tuple[ExampleTable, set[int]]:
    """Find the columns that describe a vote and not its text, in a table with a row for each vote.

    Returns:
        The table to test the other columns on, and the positions of those columns. That table has one row for
        each item, since its number would seem to predict the other votes on it.
    """
    groups = group_by(loaded.texts)
    is_designed = are_mostly_repeated(groups)
    details = set()
    item_columns = []
    for column in columns:
        cells = [cell_text(row[column.position]) for row in loaded.rows]
        # A few repeats may be separate items, whose columns differ for good reason.
        if (is_designed or names_bookkeeping(column.name)) and varies_within_texts(cells, groups):
            details.add(column.position)
        else:
            item_columns.append(cells)
    items = group_by(zip(loaded.texts, *item_columns, strict=True))
    return replace(loaded, rows=[loaded.rows[rows[0]] for rows in items]), details


def _why_unusable(
    loaded: ExampleTable, sample: LabelledSample, column: Column, others: Sequence[ExampleTable]
) -> str | None:
    """Say why a column cannot be an extra input, for example as it holds dates or ids, or return None."""
    cells = _top_cells(loaded, column)
    dates = [cell for cell in cells if DATE.match(cell)]
    if 2 * len(dates) > len(cells):
        return "a date"
    if _holds_ids(loaded, sample, column, cells):
        return "an id"
    if _is_named_with(column, SPLIT_WORDS, SPLIT_QUALIFIERS):
        return "it marks a split"
    if column.name == "guess" and loaded.label_name == "label":
        return "a model's guess in a sheet of sloth suggest"
    if is_bookkeeping(loaded.table, loaded.rows, column.name):
        return "it describes the labelling"
    if names.name_key(column.name) in WEIGHT_NAMES:
        return "a weight for training"
    if any(find_column(other.table, column.name) is None for other in others):
        return "not in the dev or test file"
    return None


def _holds_ids(
    loaded: ExampleTable, sample: LabelledSample, column: Column, top_cells: Sequence[str]
) -> bool:
    is_named_kind = not KIND_WORDS.isdisjoint(names.words(column.name))
    if is_named_kind and column.repeats and _has_many_values(column):  # such as breed_id
        return False
    numbers = parse_numbers(top_cells)
    if numbers is None:
        is_code = column.words <= 1 and column.distinct > 0.9 * column.filled and not _is_prose(column)
        return column.is_id or (is_code and not _repeats_beyond_sample(loaded, column))
    if not column.is_id:
        return False
    # Whole numbers that all differ look like ids. They are amounts if they say something of the label.
    is_in_order = list(numbers) in (sorted(numbers), sorted(numbers, reverse=True))
    return names.names_id(column.name) or is_in_order or not sample.features_help([sample.cells(column)])


def _judge_columns(
    spec: TaskSpec, sample: LabelledSample, columns: Sequence[Column]
) -> dict[Column, Verdict]:
    """Test each column for leaking the label."""
    cells = {column.name: sample.cells(column) for column in columns}
    vote_columns = find_vote_columns(sample, cells)
    verdicts = {}
    for column in columns:
        if column.name in vote_columns:
            verdicts[column] = Verdict.LEAK
        else:
            is_numeric = parse_numbers(cells[column.name]) is not None
            is_free_text = _is_prose(column) and _has_many_values(column) and not is_numeric
            verdicts[column] = judge_column(sample, cells[column.name], is_free_text)
        if verdicts[column] == Verdict.SUSPECT and _is_named_answer(column, spec):
            verdicts[column] = Verdict.LEAK
    return verdicts


def _notes_on_label(loaded: ExampleTable, sample: LabelledSample, columns: Sequence[Column]) -> list[Column]:
    """Find the columns of prose that settle the label, though the main text does not."""
    if len(loaded.text) != 1:  # a pair reads no further texts
        return []
    text = describe_columns(loaded.table, loaded.rows)[loaded.text[0]]
    return [
        column
        for column in columns
        if _is_text(loaded, column)
        and _may_be_note(column, text)
        and text_settles_label(sample, sample.cells(column), sample.cells(text))
    ]


def _may_be_note(column: Column, text: Column) -> bool:
    """Whether a column may have been written after the label. A title or the only named text was not."""
    if names.names_title(column.name) or names.names_title(text.name):
        return False
    return names.names_text(text.name) or not names.names_text(column.name)


def _unhelpful_columns(
    loaded: ExampleTable, spec: TaskSpec, sample: LabelledSample, columns: Sequence[Column]
) -> list[Column]:
    """Find the columns that predict nothing. Categories and numbers are tested together, as they interact."""
    unhelpful = []
    features = []
    for column in columns:
        if column.position == loaded.partner:
            continue
        if _is_text(loaded, column):
            if spec.is_pair or not sample.text_helps(sample.cells(column)):
                unhelpful.append(column)
        elif _is_named_answer(column, spec):
            if not sample.features_help([sample.cells(column)]):
                unhelpful.append(column)
        else:
            features.append(column)
    if features and not sample.features_help([sample.cells(column) for column in features]):
        unhelpful += features
    return unhelpful


def _is_named_answer(column: Column, spec: TaskSpec) -> bool:
    """Whether a column's whole name suggests that it holds another label or a prediction."""
    if spec.is_pair:  # pairs often come with both a class and a score
        return _is_named_with(column, ANSWER_WORDS | names.LABEL_WORDS, ANSWER_QUALIFIERS)
    return _is_named_with(column, ANSWER_WORDS, ANSWER_QUALIFIERS)


def _is_named_with(column: Column, keywords: set[str], qualifiers: set[str]) -> bool:
    """Whether a column's name has one of the keywords, and otherwise only qualifiers and numbers."""
    words = {word for word in names.words(column.name) if not word.isdigit()}
    return bool(words & keywords) and words <= keywords | qualifiers


def _log_left_out(loaded: ExampleTable, reasons: Mapping[Column, str]) -> None:
    if not reasons:
        return
    listed = ", ".join(f"{column.name} ({reason})" for column, reason in reasons.items())
    message = f"{loaded.name}: leaving out {listed}. {_how_to_choose()}"
    if LEAKS in reasons.values():
        log.warning(message)  # which a quiet caller, such as a scikit-learn estimator, still shows
    else:
        log.info(message)


def _possible_leak_error(
    loaded: ExampleTable, columns: Sequence[Column], suspects: Sequence[Column]
) -> PossibleLeakError:
    suspect_names = [column.name for column in columns if column in suspects]
    all_names = [column.name for column in columns]
    safe_names = [name for name in all_names if name not in suspect_names]
    return PossibleLeakError(
        f"In {loaded.name}, {', '.join(suspect_names)} may give the label {loaded.label_name} away, "
        "and the data cannot tell a leak from a strong feature. "
        f"If that is known before a row has its label, set {dataset_key('fields', all_names)}. "
        f"If not, set {dataset_key('fields', safe_names)}."
    )


def _how_to_choose() -> str:
    return f"To choose the columns, set {dataset_key('fields', ['A', 'B'])}."


def _with_fields(spec: TaskSpec, loaded: ExampleTable, columns: Sequence[Column]) -> TaskSpec:
    text_fields = tuple(column.name for column in columns if _is_text(loaded, column))
    table_fields = tuple(column.name for column in columns if column.name not in text_fields)
    return replace(spec, text_fields=text_fields, table_fields=table_fields)


def _top_cells(loaded: ExampleTable, column: Column) -> list[str]:
    """List the filled cells among a column's first rows."""
    cells = [cell_text(row[column.position]) for row in loaded.rows[:SAMPLE_ROWS]]
    return [cell for cell in cells if cell]


def _has_many_values(column: Column) -> bool:
    return column.distinct > MAX_CATEGORIES or not column.repeats


def _is_prose(column: Column) -> bool:
    is_named_text = names.names_title(column.name) or names.names_text(column.name)
    return is_named_text or (column.words > 3 and _has_many_values(column))


def _is_text(loaded: ExampleTable, column: Column) -> bool:
    """Whether a field is read as text: prose is, and so is a column whose values seldom recur."""
    if not column.words or parse_numbers(_top_cells(loaded, column)) is not None:
        return False
    if _is_prose(column):
        return True
    if loaded.table.is_literal:  # earlier releases read any column with many values as text
        return _has_many_values(column)
    return not (column.repeats or _repeats_beyond_sample(loaded, column))


def _repeats_beyond_sample(loaded: ExampleTable, column: Column) -> bool:
    """Whether the average value occurs twice in a large table, as one of thousands of postcodes does."""
    rows = loaded.rows[:: len(loaded.rows) // COUNTED_ROWS + 1]
    cells = list(filter(None, (cell_text(row[column.position]) for row in rows)))
    return 2 * len(set(cells)) <= len(cells)


def _word_overlap(first: str, second: str) -> float:
    """Compute the share of the shorter text's words that the other text has too."""
    first_words = set(plain(first[:MAX_COMPARED_CHARS]).split())
    second_words = set(plain(second[:MAX_COMPARED_CHARS]).split())
    shorter_length = min(len(first_words), len(second_words))
    return len(first_words & second_words) / max(shorter_length, 1)
