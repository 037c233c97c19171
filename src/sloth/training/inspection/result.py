"""The report of `sloth inspect`, as JSON and as lines of text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.health import Health, describe_labels, describe_lengths
from sloth.data.examples import Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.tables import cell_text, count_of
from sloth.models.planning.draft import Choice
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec
from sloth.training.inspection.splitting import Splitting

SHOWN_EXAMPLES = 5
SHOWN_CHARACTERS = 70


@dataclass(frozen=True)
class Inspection:
    """What `sloth inspect` has found out about a file.

    Attributes:
        loaded: The table, with the role of each column.
        task: The task that it poses, or None if it has no labels to learn from.
        examples: The labelled rows, or all rows if there is no task.
        health: The counts of classes, lengths, duplicates and overlap with dev.
        problems: A sentence for each thing that the user should check.
        plan: The choices of a default run on the file. It is empty if no run could be planned.
        splitting: The columns that divide the rows, and the near-duplicates.
    """

    loaded: ExampleTable
    task: TaskSpec | None
    examples: Examples
    health: Health
    problems: list[str]
    plan: list[Choice]
    splitting: Splitting

    @property
    def label(self) -> str | None:
        """The name of the label column, if there is one."""
        return self.loaded.label_name or None

    def first_examples(self) -> list[dict[str, Any]]:
        """Return the `id`, `text` and `label` of the file's first few rows."""
        shown = self.examples.take(range(min(SHOWN_EXAMPLES, len(self.examples))))
        labels: Sequence[Label | None] = shown.labels or [None] * len(shown)
        rows = zip(shown.ids, shown.texts, labels, strict=True)
        return [{"id": row_id, "text": list(texts), "label": label} for row_id, texts, label in rows]

    def as_json(self) -> dict[str, Any]:
        """Return the report as `sloth inspect --json` prints it."""
        table = self.loaded.table
        labelled_rows = 0
        fields = []
        kind = None
        if self.task:
            labelled_rows = len(self.examples)
            fields = list(self.task.fields)
            kind = self.task.kind
        return {
            "file": table.name,
            "read_as": self._read_as(),
            "notes": table.notes,
            "columns": table.columns,
            "rows": len(self.loaded.rows),
            "labelled_rows": labelled_rows,
            "text": self.loaded.text_names,
            "fields": fields,
            "label": self.label,
            "kind": kind,
            "classes": self.health.classes,
            "scores": self.health.scores,
            "lengths": asdict(self.health.lengths),
            "empty_texts": len(self.health.empty_texts),
            "duplicates": len(self.health.duplicates),
            "conflicts": len(self.health.conflicts),
            **self.splitting.as_json(),
            "dev": self._dev_counts(),
            "problems": self.problems,
            "plan": [choice._asdict() for choice in self.plan],
            "examples": self.first_examples(),
        }

    def as_lines(self, has_suspects: bool = False) -> list[str]:
        """Return the report as lines of text for a terminal.

        Args:
            has_suspects: Whether doubtful labels follow, so that "No problems found." would mislead.
        """
        lines = [f"{heading:<9}{fact}" for heading, fact in self._facts().items() if fact]

        lines += ["", "First rows"]
        for example in self.first_examples():
            line = " | ".join(map(excerpt, example["text"]))
            if self.task:
                line += f" -> {cell_text(example['label'])}"
            lines.append(f"  {line}")

        if self.plan:
            lines += ["", "Plan"]
            lines += [f"  {key:<19} {cell_text(value)} ({reason})" for key, value, reason in self.plan]

        if self.problems:
            lines += ["", "Problems"]
            lines += [f"  {problem}" for problem in self.problems]
        elif not has_suspects:
            lines += ["", "No problems found."]
        return lines

    def _facts(self) -> dict[str, str | None]:
        """Return the lines at the top of the report, by their headings."""
        rows = f"{len(self.loaded.rows):,}"
        unlabelled_rows = len(self.loaded.rows) - len(self.examples)
        if unlabelled_rows > 0:
            rows += f", {unlabelled_rows:,} with no label"

        fields = None
        kind = None
        if self.task:
            fields = ", ".join(self.task.fields)
            kind = make_label_kind(self.task).summary()

        dev = None
        if self.health.dev_rows:
            dev_rows = count_of(self.health.dev_rows, "row")
            dev = f"{dev_rows}, {self.health.shared_texts:,} sharing a text with train"

        return {
            "File": self.loaded.table.name,
            "Read as": ", ".join(f"{key} {cell_text(value)}" for key, value in self._read_as().items()),
            "Rows": rows,
            "Columns": ", ".join(self.loaded.table.columns),
            "Text": " and ".join(self.loaded.text_names),
            "Fields": fields,
            "Label": self.label or "none",
            "Kind": kind,
            **self.splitting.facts(),
            "Balance": describe_labels(self.health),
            "Lengths": describe_lengths(self.health.lengths),
            "Dev": dev,
        }

    def _read_as(self) -> dict[str, Any]:
        return {**self.loaded.table.read_as, "header": self.loaded.table.has_header}

    def _dev_counts(self) -> dict[str, int] | None:
        if self.health.dev_rows is None:
            return None
        return {
            "rows": self.health.dev_rows,
            "overlap": len(self.health.overlap),
            "shared_texts": self.health.shared_texts,
            "near_duplicates": len(self.splitting.near_duplicates.in_dev),
            "shared_groups": len(self.health.shared_groups),
        }


def excerpt(text: str) -> str:
    """Shorten a text for display, and quote it so that line breaks and control characters show."""
    if len(text) > SHOWN_CHARACTERS:
        text = f"{text[:SHOWN_CHARACTERS]}..."
    return repr(text)
