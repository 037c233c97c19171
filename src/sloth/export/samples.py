"""The rows that an export is checked on."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from sloth.console import log
from sloth.data.examples import Examples, Texts
from sloth.datasets.example_table import ExampleTable
from sloth.datasets.from_settings import sample_rows
from sloth.datasets.from_tables import read_examples
from sloth.datasets.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.export.original import Original
from sloth.runs.reading import Run
from sloth.store.lineage import rows_of
from sloth.tables import DETECT, ReadOptions

SENTENCE = "The parcel came two days late, but support was quick to help."


@dataclass(frozen=True)
class Data:
    """Where to find rows. With no `file`, the run's dev rows are used, if it still has them."""

    file: str | None = None
    text: list[str] | None = None
    label: str | None = None
    options: ReadOptions = DETECT
    rows: int | None = None  # a sample of at most this many


def find_examples(source: Original, data: Data) -> Examples | None:
    examples = _dev(source) if data.file is None else _read(source, data)
    return examples and sample_rows(examples, data.rows)


def unseen_rows(source: Original, examples: Examples, data: Data) -> list[int]:
    """The places of the rows that the model has not trained on. Only they show what int8 costs."""
    spec, folder = source.spec, source.saved.folder.resolve()
    # A model of an earlier release has no record. For a user's file, it is made again from the train file.
    record = rows_of([str(folder)]) if data.file else TrainedOn({*source.saved.trained_on.hashes})
    with suppress(SlothError):  # the model may be without its run
        is_cross_validated = "folds" in Run.around(folder).metrics.get("dev", {}).get(spec.name, {})
        if is_cross_validated and (dev := _dev(source)):  # then those are rows of train
            record.add(dev.texts, spec)
    return record.unseen(examples, spec)


def _dev(source: Original) -> Examples | None:
    spec, folder = source.spec, source.saved.folder.resolve()
    dev = folder.parent / "predictions" / f"{spec.name}-dev.csv"
    if folder.name != "model" or not dev.is_file():
        return None
    if source.task.has_queries:  # whose file has a row for each query
        return read_examples(dev, spec, labelled=False, text=["text1", "label"])
    text = ["text1", "text2"][: len(spec.text_columns)]
    as_written = ReadOptions(missing=[])  # every row has a label, though it may be an empty set
    return read_examples(dev, spec, labelled=True, text=text, label="label", options=as_written)


def probes(source: Original) -> list[Texts]:
    """What dev may lack: an empty text, other scripts, and texts that must be cut on either side."""
    too_long = " ".join([SENTENCE] * (source.encoder.tokenizer.max_length // 8))
    texts = ["", SENTENCE, "Ça coûte 20 €? 東京 — Привет 🙂", too_long]
    return list(product(texts, repeat=len(source.spec.text_columns)))


def _read(source: Original, data: Data) -> Examples:
    table = ExampleTable.for_task(data.file, source.spec, data.text, data.options)
    if source.task.has_queries:  # only its scores are compared
        return table.unlabelled()
    try:
        table.find_label(source.spec, data.label)
        return table.labelled(source.spec)
    except SlothError as error:
        if data.label:
            raise
        log.info(f"Checking without labels. {error}")
        return table.unlabelled()
