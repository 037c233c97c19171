"""What the values in a label column mean: classes or scores, in the user's own form."""

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.conversion import convert_labels
from sloth.data.labels.missing import without_markers
from sloth.data.labels.summaries import without_summaries
from sloth.data.labels.task import describe_kind, infer_task

__all__ = [
    "LabelColumn",
    "convert_labels",
    "describe_kind",
    "infer_task",
    "without_markers",
    "without_summaries",
]
