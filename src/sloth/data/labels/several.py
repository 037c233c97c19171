"""Telling that a column gives several labels to one row, and taking them apart."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sloth.data.examples import JOINER, Class
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, has_semicolons
from sloth.data.names import words
from sloth.data.tables.cells import cell_text, looks_numeric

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
        if mark == JOINER and _recombine(joined):
            return mark
    return None


def is_named_list(column: LabelColumn) -> bool:
    return not PLURALS.isdisjoint(words(column.name))


def _recombine(joined: list[str]) -> bool:
    """How labels that seldom stand alone show: more cells than parts, and parts in more than one place.

    In a path, such as shoes|returns and shirts|returns, each part keeps to its place.
    """
    places = {(part.strip(), place) for text in joined for place, part in enumerate(text.split(JOINER))}
    return len({part for part, _ in places}) < min(len(joined), len(places))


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
    if is_named_list(column):
        return True
    are_halves = all(second in ("0", "5") for _, second in pairs)
    return not (has_semicolons(column) or are_halves) and all(second in column.counts for _, second in pairs)


def parts_of(column: LabelColumn, classes: Sequence[Class] = ()) -> dict[str, list[str]]:
    """The labels in each distinct cell. A known class is never cut, whatever marks it holds."""
    known = {cell_text(label) for label in classes}
    unknown = [text for text in column.counts if text not in known]
    found = None if known else find_joiner(column)
    mark = found or next((mark for mark in JOINERS[:-1] if any(mark in text for text in unknown)), JOINER)
    if known and any("#" in text and set(text.split("#")) <= known for text in unknown):
        mark = "#"
    return {
        text: [text] if text in known else [part for each in text.split(mark) if (part := each.strip())]
        for text in column.counts
    }


def separate(column: LabelColumn, parts: Mapping[str, list[str]]) -> LabelColumn:
    """The column with a row for each label of each row. Its messages give the rows of the file."""
    cells = [(row, part) for row, text in enumerate(column.texts) for part in parts.get(text, ())]
    return replace(column, texts=[part for _, part in cells], listed=(), rows=[row for row, _ in cells])
