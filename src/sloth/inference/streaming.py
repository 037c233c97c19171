"""Predicting a whole table in flat memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from sloth.console import log, stderr
from sloth.data.columns.inputs import read_inputs
from sloth.data.columns.roles import find_text_columns
from sloth.data.tables import Additions, Row, Table, count_of, write_extended
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.explaining import because, explain
from sloth.runtime.drift import COMPARED, for_drift
from sloth.runtime.labels import JOINER, for_python
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.tokenizer import characters_in

FEW_ROWS, FEW_CHARACTERS = 500, 100_000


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
    """Write the table's rows, unchanged and in order, with the model's columns added."""
    places = find_text_columns(table, ensemble.spec, text)

    def chunks() -> Iterator[list[Texts]]:
        return ensemble.members[0].chunks(read_inputs(table, places, ensemble.spec))

    flags = ensemble.has_lexicon or any(ensemble.are_unreadable(texts).any() for texts in chunks())

    def columns_of(texts: list[Texts], answers: Answers) -> dict[str, list]:
        found = ensemble.columns(answers, None, min_confidence, flags)
        found |= ensemble.top_classes(answers, top) if top else {}
        return found | ({"because": list(map(because, explain(ensemble, texts)))} if explains else {})

    added, sample = list(columns_of([], ensemble.estimate([]))), list[Texts]()
    # Beside the class a|b, the classes a and b cannot be joined either.
    needs_lists = any(JOINER in str(each) for each in ensemble.task.spec.classes)
    counts: Counter[str] = Counter()
    columns = SpinnerColumn(), TextColumn("{task.completed:,} rows"), TimeElapsedColumn()
    progress = Progress(
        *columns, console=stderr, transient=True, disable=output is None or not stderr.is_terminal
    )

    def answered() -> Iterator[Row]:
        bar = progress.add_task("", total=None)
        for texts in chunks():
            is_few = len(texts) < FEW_ROWS and sum(map(characters_in, texts)) < FEW_CHARACTERS
            for member in ensemble.members if is_few and not counts["rows"] else ():
                member.expect_few_rows()
            answers = ensemble.estimate(texts)
            found = columns_of(texts, answers)
            sample.extend(map(for_drift, texts[:: len(texts) // COMPARED + 1]))
            if len(sample) > 100 * COMPARED:
                del sample[::2]
            if needs_lists:
                found["prediction"] = list(map(for_python, found["prediction"]))
            counts["declined"] += found["prediction"].count(None)
            counts.update(
                rows=len(texts),
                truncated=sum(answers.truncated),
                unreadable=int(answers.unreadable.sum()),
                empty=sum(not (all(row) or cells_of(row)) for row in texts),
            )
            progress.advance(bar, len(texts))
            yield from map(list, zip(*found.values(), strict=True))

    with progress:
        write_extended(table, source, output, Additions.beside(table, added, answered()))
    read_from = " and ".join(table.columns[place] for place in places)
    log.info(f"Predicted {count_of(counts['rows'], 'row')} from {read_from}.")
    ensemble.warn_on_drift(sample)
    if min_confidence is not None:
        log.info(f"{counts['declined']:,} of them have no prediction: their confidence is too low.")
    if counts["truncated"]:
        log.info(f"{counts['truncated']:,} of them were cut to the model's length; see the column truncated.")
    if counts["unreadable"]:
        log.warning(
            f"The model cannot read {counts['unreadable']:,} of them: they are nonsense to it, or in a "
            "script that it does not know. See the column unreadable."
        )
    if counts["empty"]:
        log.info(f"{counts['empty']:,} of them have an empty text, so their predictions mean little.")
