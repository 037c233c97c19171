"""From a saved model to a checked export, with its README."""

import importlib
import inspect
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sloth.console import log
from sloth.data.tables import count_of
from sloth.errors import SlothError
from sloth.files import new_folder, write_json, write_text
from sloth.inference.export.check import Data, check, find_examples
from sloth.inference.export.heads import decoding_code
from sloth.inference.export.original import Original, Written
from sloth.inference.loading import LoadedModels
from sloth.models.backbones.adapter import quiet_transformers
from sloth.models.backbones.architecture import STATIC
from sloth.models.store.filenames import CARD
from sloth.reports.model_card import code
from sloth.reports.wording import metric_name

CARD_COPY = "MODEL_CARD.md"


def export_model(model: Path, format: str, output: Path, task: str | None, data: Data) -> list[str]:
    """Write the export, and return the sentences that say what it holds and how well it matches."""
    source = Original(LoadedModels.open([model], "cpu").ensemble(task, len(data.text or ())))
    if (similarity := source.saved.similarity) != "cosine":
        raise SlothError(f"{model} has similarity_fn_name={similarity}, and an export takes cosines.")
    if source.encoder.pooling and format != "onnx":
        raise SlothError("Only --format onnx can hold a pooling of your own class.")
    if source.architecture.model_type == STATIC and format == "transformers":
        raise SlothError("Transformers has no static model. Use --format onnx or sentence-transformers.")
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
        write_text(folder / "README.md", _readme(source, written, report, has_card))
    return list(_summary(source, written, report))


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


def _readme(source: Original, written: Written, report: dict[str, Any], has_card: bool) -> str:
    blocks = [
        f"# The task {code(source.spec.name)}, exported by sloth",
        *_summary(source, written, report),
        *([f"[{CARD_COPY}]({CARD_COPY}) has the model's data, scores and limits."] if has_card else []),
        "## Use",
        f"After `pip install {written.requires}`, run this in this folder. The check ran the same class.",
        f"```python\n{inspect.getsource(written.recipe)}\n\n{_example(source, written)}\n```",
        "Like sloth, it strips white space from both ends of a text. "
        f"A sequence is cut to {source.encoder.tokenizer.max_length} tokens.",
    ]
    if written.int8:
        blocks.append(
            f'For int8, use `Model(".", "{written.int8}")`. It rounds activations a batch at a time, '
            "so its answer for a row depends a little on the other rows of the batch."
        )
    return "\n\n".join(blocks) + "\n"


def _summary(source: Original, written: Written, report: dict[str, Any]) -> Iterator[str]:
    yield written.holds
    if source.left_behind:
        yield " ".join(source.left_behind)
    if written.lacks:
        yield written.lacks
    elif source.layout_name == "both_orders":
        yield (
            "The model averages over both orders of a pair, so it must be given both, "
            "as the code in the README does."
        )
    rows = f"{count_of(report['rows'], 'row')} and " if report["rows"] else ""
    yield (
        f"Checked on {rows}{count_of(report['probes'], 'built-in probe')}: its "
        f"{'vectors' if written.lacks else 'outputs'} differ from the original's by at most "
        f"{report['largest_difference']:.1e}."
    )
    if cost := report.get("int8"):
        yield _int8_cost(cost, report["rows"])


def _int8_cost(cost: dict[str, Any], rows: int) -> str:
    where = f"On {count_of(cost['rows'], 'row')}" if cost["rows"] else "On the probes"
    if trained := rows - cost["rows"]:
        where += f" (leaving out {count_of(trained, 'row')} that the model trained on)"
    moved = f"{where}, int8 moves an output by {cost['mean_difference']:.2g} on average"
    if "changed" in cost:
        moved += f", and changes {cost['changed']:,} of {count_of(cost['rows'], 'prediction')}"
    if cost.get("fp32") is None or cost["int8"] is None:
        return f"{moved}. For its cost in score, export with `--data` and a file of new labelled rows."
    return (
        f"{moved}. Its {metric_name(cost['metric'])} is {cost['int8']:.4f}, against {cost['fp32']:.4f} "
        f"in fp32 ({cost['int8'] - cost['fp32']:+z.4f})."
    )


def _example(source: Original, written: Written) -> str:
    reads_pairs = source.spec.is_pair and not (written.lacks and source.layout.is_siamese)
    texts = '"Where is my parcel?", "My order has not arrived."'
    lines = [
        'model = Model(".")',
        f"outputs = model([({texts})])" if reads_pairs else f"outputs = model([{texts}])",
        "print(outputs.shape)" if written.lacks else f"print({decoding_code(source.task)})",
    ]
    return "\n".join(lines)
