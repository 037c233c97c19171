"""Prodigy's export: each row holds a label that was proposed, and the annotator's answer to it."""

from dataclasses import replace

from sloth.tables.cells import spell
from sloth.tables.table import Table

ANSWER = "answer"
ANSWERS = {"accept", "reject", "ignore"}
PROPOSALS = ("accept", "label", "spans")  # the first holds the options that were chosen


def with_answers(table: Table) -> Table:
    """Told by the values, so that an export which has passed through pandas or CSV is known too."""
    proposal = next((name for name in PROPOSALS if name in table.columns), None)
    if ANSWER not in table.columns or proposal is None:
        return table
    answer, label = map(table.columns.index, (ANSWER, proposal))
    answers, labels = set[str](), set[str]()
    for row in table.rows():
        answers.add(spell(row[answer]))
        if answers - ANSWERS - {""}:
            return table
        if len(labels) < 2:
            labels |= {spell(row[label])} - {""}
    if not answers & ANSWERS:
        return table
    is_yes_or_no = proposal == "label" and len(labels) == 1  # one question, so the answer is the class
    return replace(table, labels=[ANSWER if is_yes_or_no else proposal], answers=answer)
