"""A column, such as a customer id, whose rows belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from sloth.data.columns.roles import SAMPLE_ROWS
from sloth.data.columns.unnamed_groups import has_values_of_groups
from sloth.data.tables import Cell, Row, Table, cell_text, names

# Who wrote a row, or whom it is about. These are preferred, as their other ids tend to lie within them.
PERSON_WORDS = {
    *("customer", "cust", "client", "user", "username", "userid", "customerid", "account", "acct", "author"),
    *("patient", "member", "student", "employee", "speaker", "sender", "reviewer", "person", "participant"),
    *("respondent", "requester", "caller", "writer"),
}
SOURCE_WORDS = {"session", "conversation", "thread", "dialog", "dialogue", "chat", "household", "group"}
IDENTIFIER_WORDS = names.ID_WORDS | {
    "name",
    "no",
    "nr",
    "num",
    "number",
    "key",
    "code",
    "ref",
    "email",
    "hash",
}
# A fixed set of kinds, which new rows will have too.
KIND_WORDS = {
    *("category", "type", "kind", "topic", "tag", "status", "plan", "tier", "level", "priority", "channel"),
    *("department", "queue", "country", "region", "state", "city", "zip", "postal", "postcode", "language"),
    *("error", "reason", "version", "breed", "species", "variety", "color", "colour", "genre", "industry"),
    *("occupation", "nationality", "town", "county", "district", "province"),
}
# Those, and the ids of a row's split and of who labelled it.
CATEGORY_WORDS = KIND_WORDS | {"fold", "split", "annotator", "worker", "rater", "labeler", "labeller"}
# A serial number with a prefix, a UUID or a hash, or an email address.
IDENTIFIER = re.compile(r"[a-z]+[_#-]?\d{4,}|(?=.*[a-f])[0-9a-f-]{16,}|[^@\s]+@[^@\s]+", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"(\d+)\.0")
NO_GROUP = {"", "-", "?", "n/a", "#n/a", "nan", "none", "null", "unknown", "anonymous", "[deleted]"}

# The less a column's name says, the more values it needs to be taken for groups rather than for a category.
MIN_GROUPS = {"person": 10, "source": 20, "id": 20, "codes": 50, "values": 20}
MIN_SHARE_OF_REPEATS = 0.02
MAX_SHARE_OF_ONE_GROUP = 0.5


def read_group_id(cell: Cell) -> str | None:
    """Return the group that a cell names, or None for a row that is in no group."""
    text = cell_text(cell)
    if text.casefold() in NO_GROUP:
        return None
    number = WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def find_group_column(
    table: Table,
    rows: Sequence[Row],
    text: Sequence[int],
    label: Sequence[int],
    taken: Collection[int],
    is_ranking: bool = False,
) -> int | None:
    """Find a column of repeating ids, by its name or else by its values.

    Args:
        table: The table.
        rows: Its rows.
        text: The positions of the text columns.
        label: The positions of the label columns.
        taken: The columns that have another role, which are not searched.
        is_ranking: Whether the rows are a ranking, whose other ids are those of queries and documents.

    Returns:
        The position of the likeliest column, or None.
    """
    candidates = []
    ids_of_column = {}
    for position, name in enumerate(table.columns):
        if position in (*text, *label, *taken):
            continue
        evidence = _evidence(name, rows, position)
        if evidence is None or (is_ranking and evidence not in ("person", "source")):
            continue
        group_ids = [read_group_id(row[position]) for row in rows]
        sizes = Counter(filter(None, group_ids))
        if len(sizes) < MIN_GROUPS[evidence] or max(sizes.values()) > MAX_SHARE_OF_ONE_GROUP * len(rows):
            continue
        if sizes.total() - len(sizes) < MIN_SHARE_OF_REPEATS * len(rows):
            continue
        if any(_identifies(group_ids, rows, other) for other in text):
            continue
        if len(label) == 1 and _identifies(group_ids, rows, label[0], must_repeat=True):
            continue
        if evidence == "values" and not has_values_of_groups(table, rows, position, group_ids, label):
            continue
        candidates.append((list(MIN_GROUPS).index(evidence), len(sizes), position))
        ids_of_column[position] = group_ids
    if not candidates:
        return None

    rank, group_count, best = min(candidates)
    if rank == list(MIN_GROUPS).index("person"):
        return best
    # Conversations and orders lie within customers, whatever the customers' column is named.
    for _, other_count, other in sorted(candidates):
        if other_count < group_count and _lie_within(ids_of_column[best], ids_of_column[other]):
            return other
    return best


def _lie_within(inner_ids: Sequence[str | None], outer_ids: Sequence[str | None]) -> bool:
    """Return whether all the rows of each inner group belong to one outer group."""
    pairs = {(inner, outer) for inner, outer in zip(inner_ids, outer_ids, strict=True) if inner is not None}
    return all(outer is not None for _, outer in pairs) and len(pairs) == len(dict(pairs))


def _evidence(name: str, rows: Sequence[Row], position: int) -> str | None:
    """Return what speaks for a column holding group ids, as a key of `MIN_GROUPS`, or None if it cannot."""
    words = set(names.words(name))
    if words & CATEGORY_WORDS or names.names_label(name):
        return None
    subject = words - IDENTIFIER_WORDS
    if subject and subject <= PERSON_WORDS:
        return "person"
    if subject and subject <= SOURCE_WORDS:
        return "source"
    if names.names_id(name):
        return "id"
    sample = list(filter(None, (read_group_id(row[position]) for row in rows[:SAMPLE_ROWS])))
    if not sample or "code" in words:
        return None
    if all(IDENTIFIER.fullmatch(cell[:100]) for cell in sample):
        return "codes"
    return "values"


def _identifies(
    group_ids: Sequence[str | None], rows: Sequence[Row], position: int, must_repeat: bool = False
) -> bool:
    """Return whether the ids are only another name for the values of a column, such as a text or a class."""
    values = [cell_text(row[position]) for row in rows]
    if must_repeat and 2 * len(set(values)) > len(values):  # scores, which any column would identify
        return False
    groups_of_value = defaultdict(set)
    values_of_group = defaultdict(set)
    for group_id, value in zip(group_ids, values, strict=True):
        if group_id is not None:
            groups_of_value[value].add(group_id)
            values_of_group[group_id].add(value)
    has_one_value_each = all(len(group_values) == 1 for group_values in values_of_group.values())
    return has_one_value_each and 2 * len(groups_of_value) > len(values_of_group)
