"""The steps of an export: refuse what a format cannot hold, write the folder, check it and describe it."""

import importlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import new_folder, write_json
from sloth.inference.export.check import check
from sloth.inference.export.check_rows import CheckData, find_examples
from sloth.inference.export.original import Original
from sloth.inference.export.pages import summarize, write_pages
from sloth.inference.loading import LoadedModels
from sloth.models.backbones.adapter import quiet_transformers
from sloth.models.backbones.architecture import STATIC
from sloth.runtime.spec import LongTexts

FORMATS = ("onnx", "transformers", "sentence-transformers")


def export_model(
    model: Path,
    format: str,
    output: Path,
    task: str | None,
    data: CheckData,
    encoder_only: bool = False,
    long_texts: LongTexts = "auto",
) -> list[str]:
    """Write one task of a model for another runtime, and keep it only if it gives the original's answers.

    Args:
        model: A run or model folder, or a hub id.
        format: `onnx`, `transformers` or `sentence-transformers`.
        output: A new or empty folder.
        task: The task, if the model has several.
        data: The rows to check the export on.
        encoder_only: Whether to leave out the model's baselines and windows.
        long_texts: `windows` or `cut`, in place of the model's own way of reading long texts.

    Returns:
        The sentences that say what the export holds, and how well it matches the original.

    Raises:
        SlothError: If the format cannot hold the model, or the export's answers differ.
    """
    if format not in FORMATS:
        raise SlothError(f"There is no export format {format}. Choose one of {', '.join(FORMATS)}.")
    models = LoadedModels.open([model], "cpu", long_texts=long_texts)
    ensemble = models.ensemble(task, len(data.text or ()))
    source = Original(ensemble, encoder_only)
    _check_format_holds(source, format)
    examples = find_examples(source, data)
    if examples:
        source.note_rows(examples.texts)

    with new_folder(output) as folder, _quiet_libraries():
        log.info(f"Exporting {source.spec.name} to {format}.")
        # Each writer is imported only when it is used, as its libraries take seconds to import.
        writer = importlib.import_module(f"{__package__}.to_{format.replace('-', '_')}")
        written = writer.write(source, folder)
        about = source.describe() | written.about
        write_json(folder / "sloth.json", about)

        log.info("Checking it against the original.")
        report = check(source, written, folder, examples, data)
        write_json(folder / "sloth.json", about | {"check": report})
        write_pages(source, written, report, folder)
        if source.model.trained_on.hashes:
            # Only their checksum, by which a run that starts from the export finds them in the cache.
            source.model.trained_on.write(folder)
    return list(summarize(source, written, report))


def _check_format_holds(source: Original, format: str) -> None:
    model = source.model
    if model.similarity != "cosine":
        raise SlothError(
            f"{model.folder} has similarity_fn_name={model.similarity}, and an export takes cosines."
        )
    if format == "onnx":
        return
    if source.encoder.pooling:
        raise SlothError("Only --format onnx can hold a pooling of your own class.")
    if source.architecture.model_type == STATIC and format == "transformers":
        raise SlothError("Transformers has no static model. Use --format onnx or sentence-transformers.")
    if source.beyond_encoder:
        raise SlothError(
            f"A {format} export cannot hold the model's {' or its '.join(source.beyond_encoder)}, so it "
            "would give other answers. Use --format onnx, which holds the whole model, or pass "
            "--encoder-only to export the encoder alone."
        )


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Hide the exporters' warnings, which a user cannot act on. The check tells if the result is right."""
    disabled_level = logging.root.manager.disable
    with quiet_transformers(), warnings.catch_warnings(action="ignore"):
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(disabled_level)
