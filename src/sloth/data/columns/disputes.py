"""Turning a table's annotations into one label for each text, and telling the user what was done."""

from dataclasses import replace

from sloth.console import log
from sloth.data.columns import repeated_rows
from sloth.data.columns.tag_rows import names_tags
from sloth.data.examples import Examples
from sloth.data.labels.agreement import annotator_agreement, describe_agreement
from sloth.data.soft_label import SoftLabel
from sloth.data.tables import Table, count_of
from sloth.errors import setting


def merge_annotators_rows(table: Table, examples: Examples, label_name: str, are_votes: bool) -> Examples:
    """Merge the rows of each text into one with a soft label, if each is an annotator's vote.

    Args:
        table: The table that the examples come from, which gets a warning of the merge.
        examples: Rows with one class each.
        label_name: The name of their label column.
        are_votes: Whether repeated rows are known to be votes. Otherwise the rows must look like it.

    Returns:
        A row for each text, or else the examples as they are.
    """
    groups = repeated_rows.rows_by_input(examples)
    if len(groups) == len(examples):
        return examples
    # A text whose label changes over time, or that has several tags, is no dispute.
    has_other_reason = bool(examples.times) or names_tags(label_name)
    seem_to_be_votes = not has_other_reason and repeated_rows.look_like_votes(examples, groups)
    if not (are_votes or seem_to_be_votes):
        return examples
    table.doubt(
        f"merged {len(examples):,} rows into {count_of(len(groups), 'text')}, as annotators' votes; "
        f"to train on them as they are, pass {setting('votes', 'none')}"
    )
    return repeated_rows.merge_votes(examples, groups)


def report_disputes(table: Table, soft_labels: list[SoftLabel]) -> None:
    """Warn of the rows whose classes tie, and log how well the annotators agree.

    Args:
        table: The table that the labels come from.
        soft_labels: The label of each row.
    """
    tie_count = sum(len(label.leaders) > 1 for label in soft_labels)
    if tie_count:
        table.doubt(f"classes tie in {count_of(tie_count, 'row')}, and scores take one at random")
    agreement = annotator_agreement(soft_labels)
    if agreement:
        log.info(f"{table.name}: {describe_agreement(agreement)}")


def with_majority_labels(examples: Examples) -> Examples:
    """Give each row's whole probability to its leading class, and keep the record of its votes."""
    rows = zip(examples.labels or (), examples.soft_labels or (), strict=True)
    return replace(examples, soft_labels=[SoftLabel({label: 1.0}, soft.votes) for label, soft in rows])
