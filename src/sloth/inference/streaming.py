"""Predicting a whole table in flat memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from sloth.console import log, stderr
from sloth.data.columns.inputs import is_list_of_texts, read_inputs
from sloth.data.columns.roles import find_text_columns
from sloth.data.tables import Additions, Row, Table, count_of, write_extended
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.explaining import because, explain
from sloth.reports.wording import join_with_and
from sloth.runtime.drift import COMPARED, for_drift
from sloth.runtime.labels import JOINER, for_python
from sloth.runtime.rows import Texts, cells_of

MOST_DRIFT_ROWS = 100 * COMPARED
MOST_NAMED_COLUMNS = 10


def predict_table(
    ensemble: Ensemble,
    table: Table,
    source: str,
    output: Path | None,
    text: Sequence[str] | None,
    min_confidence: float | None = None,
    top: int = 0,
    explains: bool = False,
) -> None:
    """Write the table's rows, unchanged and in order, with the model's columns added.

    Args:
        ensemble: The models that answer.
        table: The rows.
        source: The path that the table was read from, or `-`.
        output: The file to write, or None for standard output.
        text: The table's text columns, if they are not named as in training.
        min_confidence: The confidence below which a row gets no prediction.
        top: How many of the likeliest classes to add.
        explains: Whether to add the column `because`.

    Raises:
        SlothError: If the table lacks a column that the model reads, or a filled cell cannot be read.
    """
    text_positions = find_text_columns(table, ensemble.spec, text)

    def chunks() -> Iterator[list[Texts]]:
        return ensemble.chunks(read_inputs(table, text_positions, ensemble.spec))

    flags_unreadable = ensemble.has_lexicon or any(ensemble.are_unreadable(rows).any() for rows in chunks())
    # Beside the class a|b, the classes a and b cannot be joined either.
    needs_lists = any(JOINER in str(label) for label in ensemble.spec.classes)

    def added_columns(rows: list[Texts], answers: Answers) -> dict[str, list]:
        columns = ensemble.columns(answers, None, min_confidence, flags_unreadable)
        if needs_lists:
            columns["prediction"] = list(map(for_python, columns["prediction"]))
        if top:
            columns |= ensemble.top_classes(answers, top)
        if explains:
            columns["because"] = list(map(because, explain(ensemble, rows)))
        return columns

    tally = _Tally()
    progress = _row_counter(is_wanted=output is not None)

    def added_cells() -> Iterator[Row]:
        bar = progress.add_task("", total=None)
        for rows in chunks():
            answers = ensemble.estimate(rows)
            columns = added_columns(rows, answers)
            tally.add(rows, answers, columns["prediction"])
            progress.advance(bar, len(rows))
            yield from map(list, zip(*columns.values(), strict=True))

    added_names = list(added_columns([], ensemble.estimate([])))
    with progress:
        # The first rows are predicted before anything is written, so that a refusal prints no header.
        cells = added_cells()
        all_cells = chain(list(islice(cells, 1)), cells)
        write_extended(table, source, output, Additions.beside(table, added_names, all_cells))

    read_names = [table.columns[position] for position in text_positions]
    if not is_list_of_texts(table, text_positions):
        read_names += ensemble.spec.fields
    log.info(f"Predicted {count_of(tally.rows, 'row')} from {_name_columns(read_names)}.")
    ensemble.warn_on_drift(tally.drift_sample)
    if min_confidence is not None:
        log.info(f"{tally.declined:,} of them have no prediction: their confidence is too low.")
    tally.log_doubtful_rows()


def _name_columns(names: list[str]) -> str:
    if len(names) > MOST_NAMED_COLUMNS:
        named = names[: MOST_NAMED_COLUMNS - 1]
        names = [*named, count_of(len(names) - len(named), "other column")]
    return join_with_and(names)


def _row_counter(is_wanted: bool) -> Progress:
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeElapsedColumn(),
        console=stderr,
        transient=True,
        disable=not (is_wanted and stderr.is_terminal),
    )


@dataclass
class _Tally:
    """Counts of the rows predicted so far, and a sample of them for measuring drift."""

    rows: int = 0
    declined: int = 0
    truncated: int = 0
    unreadable: int = 0
    empty: int = 0
    drift_sample: list[Texts] = field(default_factory=list)

    def add(self, rows: list[Texts], answers: Answers, predictions: list) -> None:
        self.rows += len(rows)
        self.declined += predictions.count(None)
        self.truncated += answers.truncated.count(True)
        self.unreadable += int(answers.unreadable.sum())
        self.empty += len([row for row in rows if not all(row) and not cells_of(row)])

        stride = len(rows) // COMPARED + 1
        self.drift_sample.extend(map(for_drift, rows[::stride]))
        if len(self.drift_sample) > MOST_DRIFT_ROWS:
            del self.drift_sample[::2]

    def log_doubtful_rows(self) -> None:
        if self.truncated:
            log.info(f"{self.truncated:,} of them were cut to the model's length; see the column truncated.")
        if self.unreadable:
            log.warning(
                f"The model cannot read {self.unreadable:,} of them: they are nonsense to it, or in a "
                "script that it does not know. See the column unreadable."
            )
        if self.empty:
            log.info(f"{self.empty:,} of them have an empty text, so their predictions mean little.")
