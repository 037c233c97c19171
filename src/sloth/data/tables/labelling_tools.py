"""Reading the layouts that one tool or data set defines: Label Studio, Prodigy, SQuAD, Rasa and fastText."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sloth.data.tables.input_file import InputFile
from sloth.data.tables.table import Row, Table, column_names, count_of
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, leaves, spell

ANNOTATION_KEYS = ("annotations", "completions")  # the second is from before Label Studio 1
ANSWER_TYPES = ("choices", "rating", "number", "taxonomy")  # those that are about a whole text
PRODIGY_ANSWERS = {"accept", "reject", "ignore"}
RASA_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\{.+?\}\])")  # fly to [Rome](city)
# Some of fastText's own data sets have a lone comma after the label.
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ,)?(?:\s+|$)")


def is_label_studio_task(record: Any) -> bool:
    """Return whether a JSON object is one task of a Label Studio export."""
    return (
        isinstance(record, Mapping)
        and isinstance(record.get("data"), Mapping)
        and any(isinstance(record.get(key), list) for key in ANNOTATION_KEYS)
        and all(isinstance(entry, Mapping) and "result" in entry for entry in _annotations(record))
    )


def read_label_studio(name: str, tasks: Callable[[], Iterable[Any]]) -> Table:
    """Read a Label Studio export, with a row for each task and a column for each question."""
    fields: dict[str, Cell] = {}
    questions: dict[str, Cell] = {}
    disputed = 0
    for number, task in enumerate(tasks(), 1):
        try:
            fields.update(leaves("data", task["data"]))
            first, *others = _answers(task)
        except (AttributeError, LookupError, TypeError) as error:
            raise SlothError(
                f"{name}, row {number:,}, is no Label Studio task, as the first row is. Export it again."
            ) from error
        questions.update(first)
        if any(other != first for other in others):
            disputed += 1

    def rows() -> Iterator[Row]:
        for task in tasks():
            data = dict(leaves("data", task["data"]))
            answers = _answers(task)[0]
            yield [task.get("id"), *map(data.get, fields), *map(answers.get, questions)]

    columns = column_names(["id", *fields, *questions])
    table = Table(name, columns, rows, read_as={"layout": "label-studio"}, labels=columns[1 + len(fields) :])
    if disputed:
        count = count_of(disputed, "task")
        table.notes.append(f"took the first annotation of {count} whose annotations disagree")
    return table


def _annotations(task: Mapping[str, Any]) -> list[Any]:
    return [annotation for key in ANNOTATION_KEYS for annotation in task.get(key) or ()]


def _answers(task: Mapping[str, Any]) -> list[dict[str, Cell]]:
    """List each annotation's answers, by question. A task with no answers gives one empty dict."""
    all_answers = []
    for annotation in _annotations(task):
        if annotation.get("was_cancelled"):
            continue
        answers = {}
        for result in annotation["result"] or ():
            value = result.get("value", ())
            for answer_type in ANSWER_TYPES:
                if answer_type in value and "start" not in value:  # one with a start is about a span
                    question = result.get("from_name") or "label"
                    answers[question] = _answer_cell(answer_type, value[answer_type])
        if answers:
            all_answers.append(answers)
    return all_answers or [{}]


def _answer_cell(answer_type: str, answer: Any) -> Cell:
    if answer_type == "taxonomy":
        answer = [" > ".join(path) for path in answer]
    if isinstance(answer, list) and len(answer) == 1:
        return answer[0]
    return answer


def with_prodigy_answers(table: Table) -> Table:
    """Mark the label and answer columns if a table is a Prodigy export, and otherwise return it unchanged.

    Each row of such an export holds a proposed label, and whether the annotator accepted it. It is
    recognised by its values, so it may have passed through pandas or CSV.
    """
    # The column `accept` holds the options that were chosen.
    candidates = ["accept", "label", "spans"]
    label_column = next((name for name in candidates if name in table.columns), None)
    if "answer" not in table.columns or label_column is None:
        return table
    answer_index = table.columns.index("answer")
    label_index = table.columns.index(label_column)

    answers: set[str] = set()
    labels: set[str] = set()
    for row in table.rows():
        answers.add(spell(row[answer_index]))
        if answers - PRODIGY_ANSWERS - {""}:
            return table
        if len(labels) < 2:
            labels |= {spell(row[label_index])} - {""}
    if not answers & PRODIGY_ANSWERS:
        return table

    if label_column == "label" and len(labels) == 1:
        label_column = "answer"  # every row asks the same question, so accept or reject is the class
    return replace(table, labels=[label_column], answers=answer_index)


def is_squad(record: Any) -> bool:
    """Return whether a JSON object is an article or a paragraph in SQuAD's layout."""
    if not isinstance(record, Mapping):
        return False
    if {"context", "qas"} <= record.keys():
        return True
    paragraphs = record.get("paragraphs")
    return isinstance(paragraphs, list) and any(map(is_squad, paragraphs))


def read_squad(name: str, records: Callable[[], Iterable[Any]]) -> Table:
    """Read SQuAD's articles or paragraphs, with a (question, context) row for each answerable question."""
    rows: list[Row] = []
    unanswered = 0
    for number, record in enumerate(records(), 1):
        try:
            for paragraph in record.get("paragraphs", [record]):
                answered = [qa for qa in paragraph["qas"] if not qa.get("is_impossible")]
                unanswered += len(paragraph["qas"]) - len(answered)
                rows += [[qa.get("id"), qa["question"], paragraph["context"]] for qa in answered]
        except (AttributeError, LookupError, TypeError) as error:
            raise SlothError(
                f"{name}, row {number:,}, is not in SQuAD's layout, as the first row is. "
                "Give each of its paragraphs a context, and qas with a question each."
            ) from error
    table = Table(name, ["id", "question", "context"], lambda: iter(rows), read_as={"layout": "squad"})
    if unanswered:
        table.notes.append(f"left out {count_of(unanswered, 'question')} that the context does not answer")
    return table


def rasa_examples(name: str, entries: Any) -> list[dict[str, str]]:
    """Turn Rasa's `nlu` entries into (text, intent) records, skipping synonyms and look-up tables."""

    def texts(examples: Any) -> list[str]:
        if isinstance(examples, str):
            return [line.strip()[1:] for line in examples.splitlines() if line.strip().startswith("-")]
        return [example if isinstance(example, str) else example["text"] for example in examples]

    try:
        return [
            {"text": RASA_ENTITY.sub(r"\1", text).strip(), "intent": entry["intent"]}
            for entry in entries
            if "intent" in entry
            for text in texts(entry["examples"])
        ]
    except (LookupError, TypeError) as error:
        raise SlothError(
            f"{name} is not in Rasa's layout. Give each intent under nlu its examples."
        ) from error


def is_fasttext(start: str) -> bool:
    """Return whether the start of a file is in fastText's format, with `__label__` before each label."""
    if re.search("[,;|]__label__", start):  # a delimited table that has such labels in a column
        return False
    first_line, *other_lines = start.splitlines() or [""]
    if FASTTEXT_LABEL.search(first_line):
        return True
    if "\t" in first_line:  # the header of such a table
        return False
    labelled_lines = [line for line in other_lines if FASTTEXT_LABEL.search(line)]
    return len(labelled_lines) > len(other_lines) / 2


def read_fasttext(file: InputFile) -> Table:
    """Read a fastText file, in which each line is a text, or a pair with a tab between, and its labels."""

    def lines() -> Iterator[tuple[str, list[str]]]:
        for line in filter(str.strip, file.lines()):
            parts = FASTTEXT_LABEL.split(line)  # text and labels alternate
            yield "".join(parts[::2]).strip(), parts[1::2]

    is_pair = all(text.count("\t") == 1 for text, _ in lines())

    def rows() -> Iterator[Row]:
        for text, labels in lines():
            texts = text.split("\t") if is_pair else [text]
            label = labels if len(labels) > 1 else "".join(labels)
            yield [*texts, label]

    columns = ["text1", "text2", "label"] if is_pair else ["text", "label"]
    read_as = {"format": "fasttext", "encoding": file.encoding}
    return Table(file.name, columns, rows, read_as=read_as, labels=["label"])
