"""Telling that a column gives several labels to one row."""

import re

from sloth.data.labels.column import JOINER, LabelColumn
from sloth.data.labels.numbers import GROUPED, has_semicolons
from sloth.data.names import words
from sloth.data.tables.cells import looks_numeric
from sloth.errors import setting

JOINERS = JOINER + ";,#"  # doccano's CSV has the last
PLURALS = {"labels", "tags", "classes", "categories", "topics", "intents"}


def find_joiner(column: LabelColumn) -> str | None:
    """The mark between a row's labels. Of a name such as "Toys, Games", the parts are no labels elsewhere."""
    if any(text in column.listed for text in column.counts):
        return JOINER
    for mark in JOINERS:
        joined = [text for text in column.counts if mark in text]
        if not joined:
            continue
        if mark == "," and all(map(looks_numeric, joined)):
            if _are_listed_numbers(column, joined):
                return mark
            continue
        parts = {text: {part.strip() for part in text.split(mark)} for text in joined}
        if 2 * sum(own <= column.counts.keys() for own in parts.values()) > len(joined):
            return mark
    return None


def _are_listed_numbers(column: LabelColumn, joined: list[str]) -> bool:
    """Whether 1,2 is the labels 1 and 2 rather than a score."""
    if column.decimal == "," or not all(
        re.fullmatch(r"\d+(,\d+)*", text) for text in column.counts if looks_numeric(text)
    ):
        return False
    if all(map(GROUPED.fullmatch, joined)) or any(re.search(r",0\d", text) for text in joined):
        return False
    if any(text.count(",") > 1 for text in joined):
        return True
    pairs = [text.split(",") for text in joined]
    if column.is_named_score or any(first == second for first, second in pairs):
        return False
    if not PLURALS.isdisjoint(words(column.name)):
        return True
    are_halves = all(second in ("0", "5") for _, second in pairs)
    return not (has_semicolons(column) or are_halves) and all(second in column.counts for _, second in pairs)


def refuse_several(column: LabelColumn) -> None:
    if not (mark := find_joiner(column)):
        return
    joined = [text for text in column.counts if mark in text]
    first = next((text for text in joined if text in column.listed), joined[0])
    as_score = f" If it is a score, pass {setting('decimal', 'comma')}." if looks_numeric(first) else ""
    raise column.refuse(
        first,
        "is several labels, and sloth does not train on multi-label files yet. Keep one label in each row, "
        f"or make each combination a class with {setting('kind', 'multiclass')}.{as_score}",
    )
