"""A checkpoint as a model that answers at once, as it does in its own library."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sloth.console import log
from sloth.data.examples import TaskSpec
from sloth.errors import SlothError
from sloth.nn.encoders import ENCODERS
from sloth.nn.heads import CosineHead
from sloth.nn.threads import within_quota
from sloth.settings import HeadSettings
from sloth.store.hf_config import Whole, read_whole
from sloth.store.hf_weights import Checkpoint
from sloth.store.saved import SavedModel
from sloth.store.spec import find_any_model
from sloth.tasks import TOP_SCORE

TEXT, PAIR = ("text",), ("text1", "text2")
ABOUT_PAIRS = re.compile("entail|contradict|duplicate|equivalent|paraphrase", re.IGNORECASE)


@within_quota()
def open_model(name: str | Path, specs: Sequence[TaskSpec] = ()) -> SavedModel:
    """A model of sloth's, or a checkpoint. A checkpoint answers those of `specs` that it fits, if given."""
    folder = find_any_model(name)
    if (folder / "model.json").is_file():
        return SavedModel.read(folder)
    whole = read_whole(folder)
    if parts := whole.lost + whole.set_aside:
        raise SlothError(
            f"sloth cannot run {' or '.join(parts)}, so {name} would not answer as it should. "
            f"To fine-tune its encoder, train with backbone.name={name}."
        )
    if whole.model is None:
        log.info(f"{name} is only pre-trained. Its vectors are the mean of its tokens, and will be poor.")
    model, own_specs = whole.model or "sbert", _own_tasks(whole)
    pair = "cosine" if model == "sbert" else "auto"
    head = HeadSettings.model_validate(
        {"layers": 0, "width": None, "dropout": 0, "layernorm": False, "pooling": whole.pooling, "pair": pair}
    )
    if model == "sbert":  # a cosine gives scores, but knows no classes
        specs = [spec for spec in specs if spec.is_pair and not spec.classes]
    checkpoint = Checkpoint(folder, replace(whole, model=model))
    with torch.random.fork_rng([]):
        max_length = whole.max_length or checkpoint.architecture.max_length
        encoder = checkpoint.encoder(ENCODERS[model], specs or own_specs, head, max_length)
    encoder.tasks = {name: task for name, task in encoder.tasks.items() if name in encoder.kept}
    if isinstance(cosine := encoder.head(own_specs[0].name) if not specs else None, CosineHead):
        cosine.scale.data.fill_(TOP_SCORE / 2)  # so that the score is the cosine itself
        cosine.boundary.data.fill_(-1)
    saved = SavedModel.of(encoder.eval(), folder, str(name))
    saved.reads_either, saved.similarity = model == "cross" and not specs, whole.similarity
    return saved


def _own_tasks(whole: Whole) -> list[TaskSpec]:
    """A classifier does not say whether it reads pairs, so it gets a task for each. The likelier is first."""
    if whole.model != "cross":
        return [
            TaskSpec("similarity", "regression", PAIR, "label", low=-1.0, high=1.0, activation="identity")
        ]
    if len(whole.labels) == 1:
        high = 1.0 if whole.activation == "sigmoid" else TOP_SCORE
        single = TaskSpec("text", "regression", TEXT, "label", high=high, activation=whole.activation)
    else:
        single = TaskSpec(
            "text", "binary" if len(whole.labels) == 2 else "multiclass", TEXT, "label", tuple(whole.labels)
        )
    both = [single, replace(single, name="pair", text_columns=PAIR)]
    return both[::-1] if len(whole.labels) == 1 or ABOUT_PAIRS.search(" ".join(whole.labels)) else both
