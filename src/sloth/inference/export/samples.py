"""The rows that an export is checked on."""

from dataclasses import dataclass
from itertools import product

from sloth.console import notice
from sloth.data.examples import Examples, Texts
from sloth.data.loaded import LoadedTable
from sloth.data.loading import sample_rows
from sloth.data.reading import read_examples
from sloth.data.tables import DETECT, ReadOptions
from sloth.errors import SlothError
from sloth.inference.export.plan import Source

SENTENCE = "The parcel came two days late, but support was quick to help."


@dataclass(frozen=True)
class Data:
    """Where to find rows. With no `file`, the run's dev rows are used, if it still has them."""

    file: str | None = None
    text: list[str] | None = None
    label: str | None = None
    options: ReadOptions = DETECT
    rows: int | None = None  # a sample of at most this many


def find_examples(source: Source, data: Data) -> Examples | None:
    spec, folder = source.spec, source.saved.folder.resolve()
    if data.file is not None:
        return sample_rows(_read(source, data), data.rows)
    dev = folder.parent / "predictions" / f"{spec.name}-dev.csv"
    if folder.name != "model" or not dev.is_file():
        return None
    if spec.ranks:  # whose file has a row for each query
        return sample_rows(read_examples(dev, spec, labelled=False, text=["text1", "label"]), data.rows)
    text = ["text1", "text2"][: len(spec.text_columns)]
    as_written = ReadOptions(missing=[])  # every row has a label, though it may be an empty set
    return sample_rows(
        read_examples(dev, spec, labelled=True, text=text, label="label", options=as_written), data.rows
    )


def probes(source: Source) -> list[Texts]:
    """What dev may lack: an empty text, other scripts, and texts that must be cut on either side."""
    too_long = " ".join([SENTENCE] * (source.encoder.tokenizer.max_length // 8))
    texts = ["", SENTENCE, "Ça coûte 20 €? 東京 — Привет 🙂", too_long]
    return list(product(texts, repeat=len(source.spec.text_columns)))


def _read(source: Source, data: Data) -> Examples:
    table = LoadedTable.for_task(data.file, source.spec, data.text, data.options)
    if source.spec.ranks:  # only its scores are compared
        return table.unlabelled()
    try:
        table.find_label(source.spec, data.label)
        return table.labelled(source.spec)
    except SlothError as error:
        if data.label:
            raise
        notice(f"Checking without labels. {error}")
        return table.unlabelled()
