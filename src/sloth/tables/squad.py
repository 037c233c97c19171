"""SQuAD's layout: articles, their paragraphs, and the questions about each. A row for each question."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sloth.errors import SlothError
from sloth.tables.table import Row, Table, count_of


def is_squad(record: Any) -> bool:
    if not isinstance(record, Mapping):
        return False
    inner = record.get("paragraphs")
    return {"context", "qas"} <= record.keys() or (isinstance(inner, list) and any(map(is_squad, inner)))


def read_squad(name: str, records: Callable[[], Iterable[Any]]) -> Table:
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
    notes = [f"left out {count_of(unanswered, 'question')} that the context does not answer"]
    return Table(
        name,
        ["id", "question", "context"],
        lambda: iter(rows),
        read_as={"layout": "squad"},
        notes=notes if unanswered else [],
    )
