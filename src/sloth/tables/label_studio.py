"""Label Studio's JSON export: a row for each task, with a column for each question that was put."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sloth.errors import SlothError
from sloth.tables.nested import leaves
from sloth.tables.table import Cell, Row, Table, column_names, count_of

ANNOTATION_KEYS = ("annotations", "completions")  # the second is from before version 1
ANSWER_TYPES = ("choices", "rating", "number", "taxonomy")  # those that are about a whole text


def is_label_studio_task(record: Any) -> bool:
    return (
        isinstance(record, Mapping)
        and isinstance(record.get("data"), Mapping)
        and any(isinstance(record.get(key), list) for key in ANNOTATION_KEYS)
        and all(isinstance(each, Mapping) and "result" in each for each in _annotations(record))
    )


def read_label_studio(name: str, tasks: Callable[[], Iterable[Any]]) -> Table:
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
    notes = [f"took the first annotation of {count_of(disputed, 'task')} whose annotations disagree"]
    return Table(
        name,
        columns,
        rows,
        read_as={"layout": "label-studio"},
        notes=notes if disputed else [],
        labels=columns[1 + len(fields) :],
    )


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
