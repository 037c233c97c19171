"""Telling that a column gives several labels to one row, and taking them apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, has_semicolons
from sloth.data.tables.names import words
from sloth.runtime.cells import cell_text, looks_numeric
from sloth.runtime.labels import JOINER, Class

JOINERS = JOINER + ";,#"  # doccano's CSV has the last
PLURALS = {"labels", "tags", "classes", "categories", "topics", "intents"}


def find_joiner(column: LabelColumn) -> str | None:
    """The mark between a row's labels. Of a name such as "Toys, Games", the parts are no labels elsewhere."""
    if column.listed:
        return JOINER
    for mark in JOINERS:
        joined = [text for text in column.joinable if mark in text]
        if not joined:
            continue
        if mark == "," and all(map(looks_numeric, joined)):
            if _are_listed_numbers(column, joined):
                return mark
            continue
        parts = {text: {part.strip() for part in text.split(mark)} for text in joined}
        if 2 * sum(own <= column.counts.keys() for own in parts.values()) > len(joined):
            return mark
        if _recombine(joined, mark) or (mark in "|;" and {"labels", "tags"} & set(words(column.name))):
            return mark
    return None


def is_named_list(name: str) -> bool:
    return not PLURALS.isdisjoint(words(name))


def _recombine(joined: list[str], mark: str) -> bool:
    """How labels that seldom stand alone show: they change places, and few of them make many cells.

    In a path, such as shoes|returns and shirts|returns, each part keeps to its place.
    """
    cells = [[part.strip() for part in text.split(mark)] for text in joined]
    places = Counter(part for part, _ in {(part, own.index(part)) for own in cells for part in own})
    moving = sum(count > 1 for count in places.values())
    return moving > 0 and (len(places) <= len(joined) or 2 * moving >= len(places))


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
    if is_named_list(column.name):
        return True
    are_halves = all(second in ("0", "5") for _, second in pairs)
    return not (has_semicolons(column) or are_halves) and all(second in column.counts for _, second in pairs)


def parts_of(column: LabelColumn, classes: Sequence[Class] = ()) -> list[tuple[str, ...]]:
    """The labels of each row. A known class is never cut, whatever marks it holds."""
    known = {cell_text(label) for label in classes}
    unknown = [text for text in column.joinable if text not in known]
    found = None if known else find_joiner(column)
    mark = found or next((mark for mark in JOINERS[:-1] if any(mark in text for text in unknown)), JOINER)
    if known and any("#" in text and set(text.split("#")) <= known for text in unknown):
        mark = "#"
    cut = {text: [part for each in text.split(mark) if (part := each.strip())] for text in unknown}
    return [
        tuple(column.lists.get(row) or cut.get(text, [text])) if text else ()
        for row, text in enumerate(column.texts)
    ]


def separate(column: LabelColumn, parts: Sequence[Sequence[str]]) -> LabelColumn:
    """The column with a row for each label of each row. Its messages give the rows of the file."""
    cells = [(row, part) for row, own in enumerate(parts) for part in own]
    return replace(column, texts=[part for _, part in cells], lists={}, rows=[row for row, _ in cells])
