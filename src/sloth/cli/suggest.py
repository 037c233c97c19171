"""`sloth suggest`: pick the rows to label next."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Annotated

import typer

from sloth.cli.options import (
    LabelsOption,
    ModelsAndFile,
    OutputOption,
    Runtime,
    TaskOption,
    TextOption,
    check_output,
    model_command,
    split_labels,
    split_paths,
)
from sloth.console import log
from sloth.data.tables import ReadOptions, cell_text, count_of
from sloth.data.tables.sheets import GUESS, LABEL, check_replaceable, write_sheet
from sloth.errors import SlothError
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

if TYPE_CHECKING:
    from sloth.data.columns.example_table import ExampleTable
    from sloth.inference.labelling import Suggester


@model_command
def suggest(
    paths: ModelsAndFile,
    count: Annotated[int, typer.Option("-n", "--n", min=1, max=10_000, help="How many rows to pick.")] = 50,
    labelled: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A file of rows that are labelled already. It can be repeated."),
    ] = None,
    output: OutputOption = None,
    task: TaskOption = None,
    text: TextOption = None,
    labels: LabelsOption = None,
    *,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Pick the rows that are worth labelling next, and write them as a sheet to fill in."""
    models, file = split_paths(paths)
    check_output(output, files=[file, *(labelled or ())], folders=models)
    check_replaceable(output)  # before the slow work, and again when writing

    from sloth.data.columns.example_table import ExampleTable
    from sloth.inference.labelling import Suggester

    suggester = Suggester(runtime.load(*models), task, text, split_labels(labels))
    pool = ExampleTable.for_task(file, suggester.spec, text or None, options)
    rows = pool.unlabelled().texts
    kept = [index for index, name in enumerate(pool.table.own_columns) if name.lower() not in (GUESS, LABEL)]
    columns = [*(pool.table.columns[index] for index in kept), GUESS, LABEL]

    spec = replace(suggester.spec.without_fields(), text_columns=tuple(pool.text_names))
    done = list(compress(rows, _are_labelled(pool, spec.label_column, default=False)))
    for path in labelled or ():
        sheet = ExampleTable.for_task(path, spec, None, options.for_another_file())
        done += compress(sheet.texts, _are_labelled(sheet, spec.label_column, default=True))
    chosen = suggester.choose(rows, count, done)
    if not chosen:
        raise SlothError(f"Every row of {pool.name} is labelled already, or empty.")

    guesses = _guess(suggester, [rows[row] for row in chosen])
    sheet_rows = (
        [*(pool.rows[row][index] for index in kept), guess, None]
        for row, guess in zip(chosen, guesses, strict=True)
    )
    write_sheet(output, columns, sheet_rows)
    log.info(f"Picked {count_of(len(chosen), 'row')}. Fill in the column label, and train on the sheet.")


def _guess(suggester: "Suggester", rows: list[Texts]) -> Sequence[Label | None]:
    """Predict a label for each row, or None if the model has no labels to predict."""
    if not suggester.guesses:
        return [None] * len(rows)
    ensemble = suggester.ensemble
    return ensemble.decode(ensemble.estimate(rows).estimates)


def _are_labelled(loaded: "ExampleTable", label_name: str, default: bool) -> list[bool]:
    """Say for each row whether it has a label. `default` is the answer for a table with no label column."""
    label_names = (LABEL, label_name.lower())
    positions = [index for index, name in enumerate(loaded.table.columns) if name.lower() in label_names]
    if not positions:
        return [default] * len(loaded.rows)
    return [any(cell_text(row[position]) for position in positions) for row in loaded.rows]
