"""From a saved model to a checked export."""

import importlib
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sloth.console import log
from sloth.export.check import check
from sloth.export.folder import new_folder
from sloth.export.original import Original
from sloth.export.readme import CARD_COPY, readme, summary
from sloth.export.samples import Data, find_examples
from sloth.files import write_json, write_text
from sloth.model import Model
from sloth.nn.adapter import quiet_transformers
from sloth.store.card import CARD


def export_model(model: Path, format: str, output: Path, task: str | None, data: Data) -> list[str]:
    """Write the export, and return the sentences that say what it holds and how well it matches."""
    source = Original(Model.open([model], "cpu").ensemble(task, len(data.text or ())))
    examples = find_examples(source, data)
    with new_folder(output) as folder, _quiet_libraries():
        log.info(f"Exporting {source.spec.name} to {format}.")
        writer = importlib.import_module(f"{__package__}.to_{format.replace('-', '_')}")
        written = writer.write(source, folder)
        about = source.describe() | written.about
        write_json(folder / "sloth.json", about)

        log.info("Checking it against the original.")
        report = check(source, written, folder, examples, data)
        write_json(folder / "sloth.json", about | {"check": report})
        if has_card := all((source.saved.folder / name).is_file() for name in (CARD, "model.json")):
            shutil.copyfile(source.saved.folder / CARD, folder / CARD_COPY)
        if source.saved.trained_on.hashes:  # for a run that takes the export as its backbone or teacher
            source.saved.trained_on.write(folder)
        write_text(folder / "README.md", readme(source, written, report, has_card))
    return list(summary(source, written, report))


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """The exporters warn of much that a user cannot act on. The check tells if the result is right."""
    disabled = logging.root.manager.disable
    with quiet_transformers(), warnings.catch_warnings(action="ignore"):
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(disabled)
