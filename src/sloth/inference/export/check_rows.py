"""The rows that an export is checked on: the user's file or the run's dev rows, and built-in probes."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.from_tables import read_examples
from sloth.data.examples import Examples
from sloth.data.splits.subsets import sample_rows
from sloth.data.splits.trained_on import TrainedOn
from sloth.data.tables import DETECT, ReadOptions
from sloth.errors import SlothError
from sloth.inference.export.original import Original
from sloth.models.store.lineage import rows_of
from sloth.reports.runs.reading import Run
from sloth.runtime.rows import RowWithFeatures, Texts, Value

SENTENCE = "The parcel came two days late, but support was quick to help."
PROBE_CELLS: dict[str, Value] = {"text": SENTENCE, "category": "a", "number": 0.5}


@dataclass(frozen=True)
class CheckData:
    """Where to find the rows that an export is checked on.

    Attributes:
        file: A table. With None, the run's dev rows are used, if the model is still in its run.
        text: The file's text columns, if they are not named as in training.
        label: Its label column, if it is not named as in training.
        options: How to read it.
        max_rows: The size of the sample that is taken of a larger file.
    """

    file: str | None = None
    text: list[str] | None = None
    label: str | None = None
    options: ReadOptions = DETECT
    max_rows: int | None = None


def find_examples(source: Original, data: CheckData) -> Examples | None:
    """Read a sample of the user's file, or else of the run's dev rows. Return None if there are neither."""
    if data.file is None:
        examples = _dev_examples(source)
    else:
        examples = _file_examples(source, data)
    if not examples:
        return None
    return sample_rows(examples, data.max_rows)


def unseen_indices(source: Original, examples: Examples, data: CheckData) -> list[int]:
    """List the indices of the examples that the model has not trained on."""
    folder = source.model.folder.resolve()
    if data.file:
        record = rows_of([str(folder)])  # which rebuilds the record that a model of an earlier release lacks
    else:
        record = TrainedOn(set(source.model.trained_on.hashes))

    with suppress(SlothError):  # the model may be without its run
        dev_scores = Run.around(folder).metrics.get("dev", {}).get(source.spec.name, {})
        if "folds" in dev_scores:  # the dev rows of a cross-validated run are its training rows
            dev = _dev_examples(source)
            if dev:
                record.add(dev.texts, source.spec)
    return record.unseen(examples, source.spec)


def probe_rows(source: Original) -> list[Texts]:
    """Make rows with what dev may lack: an empty text, other scripts, overlong texts and further columns."""
    too_long = " ".join([SENTENCE] * (source.model.tokenizer.max_length // 8))
    texts = ["", SENTENCE, "Ça coûte 20 €? 東京 — Привет 🙂", too_long]
    rows: list[Texts] = list(product(texts, repeat=len(source.spec.text_columns)))

    further_columns = [column for column in source.spec.schema.columns if column.role != "text"]
    if further_columns:
        cells = {column.name: PROBE_CELLS[column.type] for column in further_columns}
        rows.append(RowWithFeatures.of([SENTENCE] * len(source.spec.text_columns), cells))
    return rows


def _dev_examples(source: Original) -> Examples | None:
    """Read the dev rows back from the run's predictions, which keep only their texts and labels."""
    folder = source.model.folder.resolve()
    file = folder.parent / "predictions" / f"{source.spec.name}-dev.csv"
    if folder.name != "model" or not file.is_file():
        return None

    spec = source.spec.without_fields()
    if source.task.has_queries:  # the file has a row for each query, with its right answer as the label
        return read_examples(file, spec, labelled=False, text=["text1", "label"])
    text = ["text1", "text2"][: len(spec.text_columns)]
    if source.spec.fields:  # a score without the other columns would not be the model's
        return read_examples(file, spec, labelled=False, text=text)
    as_written = ReadOptions(missing=[])  # every row has a label, though it may be an empty set
    return read_examples(file, spec, labelled=True, text=text, label="label", options=as_written)


def _file_examples(source: Original, data: CheckData) -> Examples:
    table = ExampleTable.for_task(data.file, source.spec, data.text, data.options)
    if source.task.has_queries:  # only a ranker's scores are compared
        return table.unlabelled(source.spec)
    try:
        table.find_label(source.spec, data.label)
        return table.labelled(source.spec)
    except SlothError as error:
        if data.label:
            raise
        log.info(f"Checking without labels. {error}")
        return table.unlabelled(source.spec)
