"""`sloth suggest`"""

from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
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
from sloth.console import log, silenced
from sloth.data.tables import ReadOptions, cell_text, count_of, open_table, write_table
from sloth.errors import SlothError

if TYPE_CHECKING:
    from sloth.data.columns.example_table import ExampleTable

GUESS, LABEL = "guess", "label"


@model_command
def suggest(
    paths: ModelsAndFile,
    count: Annotated[int, typer.Option("-n", "--n", min=1, max=10_000, help="How many rows to pick.")] = 50,
    labelled: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Rows that have their labels already; repeat it for several."),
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
    if output and output.is_file() and _has_labels(output):
        raise SlothError(f"{output} has labels filled in, which would be lost. Choose another name.")

    from sloth.data.columns.example_table import ExampleTable
    from sloth.inference.labelling import Suggester

    suggester = Suggester(runtime.load(*models), task, text, split_labels(labels))
    loaded = ExampleTable.for_task(file, suggester.spec, text or None, options)
    table, rows = loaded.table, loaded.unlabelled().texts
    spec = replace(suggester.spec.without_fields(), text_columns=tuple(loaded.text_names))
    own = [at for at, name in enumerate(table.own_columns) if name.lower() not in (GUESS, LABEL)]
    done = list(compress(rows, _are_labelled(loaded, spec.label_column, False)))
    for each in labelled or ():
        sheet = ExampleTable.for_task(each, spec, None, options.for_another_file())
        done += compress(sheet.texts, _are_labelled(sheet, spec.label_column, True))
    if not (places := suggester.choose(rows, count, done)):
        raise SlothError(f"Every row of {table.name} is labelled already, or empty.")
    chosen, ensemble = [rows[place] for place in places], suggester.ensemble
    guesses = (
        ensemble.decode(ensemble.estimate(chosen).estimates) if suggester.guesses else [None] * len(chosen)
    )
    sheet_rows = (
        [*(loaded.rows[place][at] for at in own), guess, None]
        for place, guess in zip(places, guesses, strict=True)
    )
    write_table(output, [*(table.columns[at] for at in own), GUESS, LABEL], sheet_rows)
    log.info(f"Picked {count_of(len(places), 'row')}. Fill in the column label, and train on the sheet.")


def _are_labelled(loaded: "ExampleTable", column: str, without_one: bool) -> list[bool]:
    """For each row. `without_one` is the answer where the table has no column of labels."""
    places = [at for at, name in enumerate(loaded.table.columns) if name.lower() in (LABEL, column.lower())]
    return [any(cell_text(row[at]) for at in places) if places else without_one for row in loaded.rows]


def _has_labels(file: Path) -> bool:
    with silenced(), suppress(SlothError, ValueError):
        place = (table := open_table(file)).columns.index(LABEL)
        return any(cell_text(row[place]) for row in table.rows())
    return False
