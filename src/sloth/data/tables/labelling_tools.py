"""Layouts that one tool or data set defines: Label Studio, Prodigy, SQuAD, Rasa and fastText."""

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
    return (
        isinstance(record, Mapping)
        and isinstance(record.get("data"), Mapping)
        and any(isinstance(record.get(key), list) for key in ANNOTATION_KEYS)
        and all(isinstance(each, Mapping) and "result" in each for each in _annotations(record))
    )


def read_label_studio(name: str, tasks: Callable[[], Iterable[Any]]) -> Table:
    """A row for each task, with a column for each question that was put."""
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
        disputed += any(other != first for other in others)

    def rows() -> Iterator[Row]:
        for task in tasks():
            data, answers = dict(leaves("data", task["data"])), _answers(task)[0]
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
    """The answer to each question, for each annotation that has any; or one empty set of answers."""
    answers = [
        {
            result.get("from_name") or "label": _answer(kind, result["value"][kind])
            for result in annotation["result"] or ()
            for kind in ANSWER_TYPES
            if kind in result.get("value", ()) and "start" not in result["value"]
        }
        for annotation in _annotations(task)
        if not annotation.get("was_cancelled")
    ]
    return list(filter(None, answers)) or [{}]


def _answer(kind: str, value: Any) -> Cell:
    answer = [" > ".join(path) for path in value] if kind == "taxonomy" else value
    return answer[0] if isinstance(answer, list) and len(answer) == 1 else answer


def with_prodigy_answers(table: Table) -> Table:
    """Each row holds a label that was proposed, and the annotator's answer to it.

    Told by the values, so that an export which has passed through pandas or CSV is known too.
    """
    # The column `accept` holds the options that were chosen.
    proposal = next((name for name in ("accept", "label", "spans") if name in table.columns), None)
    if "answer" not in table.columns or proposal is None:
        return table
    answer, label = map(table.columns.index, ("answer", proposal))
    answers, labels = set[str](), set[str]()
    for row in table.rows():
        answers.add(spell(row[answer]))
        if answers - PRODIGY_ANSWERS - {""}:
            return table
        if len(labels) < 2:
            labels |= {spell(row[label])} - {""}
    if not answers & PRODIGY_ANSWERS:
        return table
    is_yes_or_no = proposal == "label" and len(labels) == 1  # one question, so the answer is the class
    return replace(table, labels=["answer" if is_yes_or_no else proposal], answers=answer)


def is_squad(record: Any) -> bool:
    if not isinstance(record, Mapping):
        return False
    inner = record.get("paragraphs")
    return {"context", "qas"} <= record.keys() or (isinstance(inner, list) and any(map(is_squad, inner)))


def read_squad(name: str, records: Callable[[], Iterable[Any]]) -> Table:
    """Articles hold paragraphs, which hold questions. A row for each question."""
    rows: list[Row] = []
    unanswered = 0
    for number, record in enumerate(records(), 1):
        try:
            for paragraph in record.get("paragraphs", [record]):
                answered = [each for each in paragraph["qas"] if not each.get("is_impossible")]
                unanswered += len(paragraph["qas"]) - len(answered)
                rows += [[each.get("id"), each["question"], paragraph["context"]] for each in answered]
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
    """Synonyms, patterns and look-up tables have examples too, but no intent."""

    def texts(examples: Any) -> list[str]:
        if isinstance(examples, str):
            return [line.strip()[1:] for line in examples.splitlines() if line.strip().startswith("-")]
        return [each if isinstance(each, str) else each["text"] for each in examples]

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
    """Whether most lines have a label. A table with such labels has a header or a separator as well."""
    first, *others = start.splitlines() or [""]
    if re.search("[,;|]__label__", start):
        return False
    labelled = sum(FASTTEXT_LABEL.search(line) is not None for line in others)
    return FASTTEXT_LABEL.search(first) is not None or (2 * labelled > len(others) and "\t" not in first)


def read_fasttext(file: InputFile) -> Table:
    """Each line is a text, with `__label__` before each of its labels."""

    def lines() -> Iterator[tuple[str, list[str]]]:
        for line in filter(str.strip, file.lines()):
            parts = FASTTEXT_LABEL.split(line)
            yield "".join(parts[::2]).strip(), parts[1::2]

    is_pair = all(text.count("\t") == 1 for text, _ in lines())

    def rows() -> Iterator[Row]:
        for text, labels in lines():
            texts = text.split("\t") if is_pair else [text]
            yield [*texts, labels if len(labels) > 1 else "".join(labels)]

    columns = ["text1", "text2", "label"] if is_pair else ["text", "label"]
    read_as = {"format": "fasttext", "encoding": file.encoding}
    return Table(file.name, columns, rows, read_as=read_as, labels=["label"])
