"""What an export says about itself: the command's summary, its README and its model card."""

import inspect
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sloth.data.tables import count_of
from sloth.files import write_text
from sloth.inference.export.heads import decoding_code
from sloth.inference.export.original import Original, Written
from sloth.models.store.filenames import CARD
from sloth.reports.markup import code
from sloth.reports.wording import metric_name

CARD_COPY = "MODEL_CARD.md"
TRAINING_SECTION = re.compile(r"^## Data and training\n.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
EXAMPLE_TEXTS = ("Where is my parcel?", "My order has not arrived.")

Report = dict[str, Any]  # what `check` measured


def write_pages(source: Original, written: Written, report: Report, folder: Path) -> None:
    """Write an export's README, and its model card if it has one.

    Args:
        source: The original.
        written: What the format wrote.
        report: What the check measured.
        folder: The export.
    """
    has_original_card = all((source.model.folder / name).is_file() for name in (CARD, "model.json"))
    if source.dropped:
        _write_blocks(folder / CARD_COPY, _encoder_card(source, written, report))
    elif has_original_card:
        shutil.copyfile(source.model.folder / CARD, folder / CARD_COPY)

    blocks = [f"# The task {code(source.spec.name)}, exported by sloth", *summarize(source, written, report)]
    if (folder / CARD_COPY).is_file():
        sentence = f"[{CARD_COPY}]({CARD_COPY}) has the model's data, scores and limits."
        if written.lacks:
            sentence += " The scores are those of the model with its head."
        blocks.append(sentence)
    if written.recipe:
        blocks += _recipe_section(source, written)
    if written.has_runtime:
        blocks += _runtime_section(source)
    _write_blocks(folder / "README.md", iter(blocks))


def summarize(source: Original, written: Written, report: Report) -> Iterator[str]:
    """Yield the sentences that say what an export holds and lacks, and what its check measured."""
    yield written.holds
    if source.dropped:
        yield " ".join([_what_was_dropped(source), *_encoder_scores(source, report, compares=True)])
    if written.lacks:
        yield written.lacks
    yield from written.notes
    if written.recipe and source.spec.reads_records:
        left, right = (", ".join(map(code, columns)) for columns in source.spec.record_columns)
        yield (
            f"Give the README's `Model` a pair of texts: the filled cells of {left}, and those of {right}, "
            "each joined by a `|` with a space on both sides. Write numbers plainly, as 409 or 19.9."
        )
    elif written.recipe and source.spec.text_fields:
        names = ", ".join(map(code, (*source.spec.text_fields, *source.spec.text_columns)))
        yield f"Give the README's `Model` one text, with a line for each of {names} that is not empty."
    if written.recipe and source.layout_name == "both_orders" and not written.lacks:
        yield (
            "The model averages over both orders of a pair, so it must be given both, "
            "as the code in the README does."
        )
    has_thresholds = isinstance(source.ensemble.threshold, list) and not source.task.has_sets
    if written.recipe and has_thresholds and not written.lacks:
        yield (
            "The model does not always answer the likeliest class. Divide the probabilities by `threshold` "
            "in `sloth.json` and take the highest, as the code in the README does. A program that does not "
            "gives other answers, to which the model's scores do not apply."
        )

    checked_on = count_of(report["probes"], "built-in probe")
    if report["rows"]:
        checked_on = f"{count_of(report['rows'], 'row')} and {checked_on}"
    outputs = "vectors" if written.lacks else "outputs"
    yield (
        f"Checked on {checked_on}: its {outputs} differ from the original's by at most "
        f"{report['largest_difference']:.1e}."
    )
    for key, name in (("int8", "`int8=True`"), ("int8_graph", f"`{written.int8_graph}`")):
        if key in report:
            yield _describe_int8_cost(name, report[key], report["rows"])


def _write_blocks(path: Path, blocks: Iterator[str]) -> None:
    write_text(path, "\n\n".join(blocks) + "\n")


def _what_was_dropped(source: Original) -> str:
    return f"It holds the encoder alone, without the model's {' or its '.join(source.dropped)}."


def _encoder_scores(source: Original, report: Report, compares: bool) -> list[str]:
    """Write the sentences that give the exported encoder's score without the model's baselines.

    `compares` adds the whole model's score, where that is known.
    """
    sentences = []
    blend = source.blend
    if blend and blend.export_score is not None:
        sentence = f"Its {metric_name(source.task.metric)} on the run's held-out rows is "
        sentence += f"{blend.export_score:.3f}"
        if compares and blend.score is not None:
            sentence += f", against the whole model's {blend.score:.3f}"
        sentences.append(f"{sentence}.")
    measured = report.get("score")
    if measured and measured["value"] is not None:
        sentences.append(
            f"On the {count_of(measured['rows'], 'labelled row')} of the export's check, its "
            f"{metric_name(measured['metric'])} is {measured['value']:.3f}."
        )
    if not sentences:
        sentences.append("It has not been scored alone, and the whole model's scores do not apply to it.")
    return sentences


def _encoder_card(source: Original, written: Written, report: Report) -> Iterator[str]:
    """Write a model card for an export that holds only the encoder.

    The original's card would not do, since its scores are those of the whole model.
    """
    yield f"# The encoder of the task {code(source.spec.name)}"
    yield f"This is a part of a model that was trained with sloth. {_what_was_dropped(source)}"
    training = TRAINING_SECTION.search(source.model.card)
    if training:
        yield training[0].strip()
    yield "## Scores"
    yield " ".join(_encoder_scores(source, report, compares=False))
    if written.lacks:
        yield "Any score is that of the encoder under its head, which is not in this export."
    yield "## Limits"
    yield (
        f"- It reads at most {source.model.spec.max_length} tokens. What comes after is truncated.\n"
        "- The run's held-out rows also chose the model, so scores on them are optimistic.\n"
        "- It inherits the biases of its backbone and its data, and their licences apply."
    )


def _describe_int8_cost(name: str, cost: dict[str, Any], checked_rows: int) -> str:
    where = "On the probes"
    if cost["rows"]:
        where = f"On {count_of(cost['rows'], 'row')}"
    trained_rows = checked_rows - cost["rows"]
    if trained_rows:
        where += f" (leaving out {count_of(trained_rows, 'row')} that the model trained on)"

    sentence = f"{where}, {name} moves an output by {cost['mean_difference']:.2g} on average"
    if "changed" in cost:
        sentence += f", and changes {cost['changed']:,} of {count_of(cost['rows'], 'prediction')}"
    if cost.get("fp32") is None or cost["int8"] is None:
        return f"{sentence}. For its cost in score, export with `--data` and a file of new labelled rows."
    return (
        f"{sentence}. Its {metric_name(cost['metric'])} is {cost['int8']:.4f}, against {cost['fp32']:.4f} "
        f"in fp32 ({cost['int8'] - cost['fp32']:+z.4f})."
    )


def _recipe_section(source: Original, written: Written) -> Iterator[str]:
    assert written.recipe is not None
    yield "## Use the graph alone" if written.has_runtime else "## Use"
    yield f"After `pip install {written.requires}`, run this in this folder. The check ran the same class."
    yield f"```python\n{inspect.getsource(written.recipe)}\n\n{_recipe_example(source, written)}\n```"
    yield (
        "Like sloth, it strips white space from both ends of a text. Unlike sloth, it does not notice texts "
        f"that the model cannot read. A sequence is cut to {source.model.tokenizer.max_length} tokens."
    )
    if written.int8_graph:
        yield (
            f'For int8, use `Model(".", "{written.int8_graph}")`. '
            "This code needs only its graph, `tokenizer.json` and `sloth.json`."
        )


def _recipe_example(source: Original, written: Written) -> str:
    gives_sentence_vectors = written.lacks and source.layout.is_siamese
    rows: list[Any] = list(EXAMPLE_TEXTS)
    if source.spec.is_pair and not gives_sentence_vectors:
        rows = [EXAMPLE_TEXTS]
    result = "outputs.shape" if written.lacks else decoding_code(source.task, source.ensemble.threshold)
    return f'model = Model(".")\noutputs = model({rows!r})\nprint({result})'


def _runtime_section(source: Original) -> Iterator[str]:
    rows: list[Any] = list(EXAMPLE_TEXTS)
    if source.spec.fields:
        texts = dict(zip(source.spec.text_columns, EXAMPLE_TEXTS, strict=False))
        rows = [texts | dict.fromkeys(source.spec.fields)]
    elif source.spec.is_pair:
        rows = [EXAMPLE_TEXTS]
    # A column's name is the user's text, which must not end the code block.
    literal = repr(rows).replace("`", r"\x60")

    lines = ["import sloth_runtime", "", 'model = sloth_runtime.load(".")', f"rows = {literal}"]
    lines.append("print(model.predict(rows))")
    if source.spec.classes:
        lines.append("print(model.classes(), model.predict_proba(rows))")
    if source.model.spec.is_siamese:
        lines.append(f"print(model.encode({list(EXAMPLE_TEXTS)!r}).shape)")
    example = "\n".join(lines)

    yield "## Use the whole model"
    yield (
        "After `pip install -r requirements.txt`, run this in this folder, or put the folder on "
        "`PYTHONPATH`. It needs neither sloth nor PyTorch, and gives the answers of `sloth predict`."
    )
    yield f"```python\n{example}\n```"
    yield (
        "It also takes a DataFrame or an Arrow table with the columns of the training data. "
        'For int8, use `sloth_runtime.load(".", int8=True)`. The weights and graphs come in two precisions, '
        "with and without `.int8` in their names, and you may delete those that you do not use. "
        "`sloth_runtime` reads neither `model.onnx` nor `model.int8.onnx`."
    )
