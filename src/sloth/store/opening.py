"""Opening any model to answer with: one of sloth's, or a checkpoint as its own library runs it."""

from collections.abc import Sequence
from pathlib import Path

import torch

from sloth.console import log
from sloth.data.examples import TaskSpec
from sloth.errors import SlothError
from sloth.nn.heads import CosineHead
from sloth.nn.spec import Pipeline
from sloth.nn.threads import within_quota
from sloth.store.pretrained import read_pretrained
from sloth.store.pretrained_weights import Pretrained
from sloth.store.saved import SavedModel
from sloth.store.spec import find_any_model
from sloth.tasks import TOP_SCORE


@within_quota()
def open_model(name: str | Path, specs: Sequence[TaskSpec] = ()) -> SavedModel:
    """A checkpoint answers those of `specs` that it fits, if any are given."""
    folder = find_any_model(name)
    if (folder / "model.json").is_file():
        return SavedModel.read(folder)
    spec = read_pretrained(folder)
    if parts := spec.lost + spec.set_aside:
        raise SlothError(
            f"sloth cannot run {' or '.join(parts)}, so {name} would not answer as it should. "
            f"To fine-tune its encoder, train with backbone.name={name}."
        )
    if spec.trained_as is None:
        log.info(f"{name} is only pre-trained. Its vectors are the mean of its tokens, and will be poor.")
        spec = spec.replace(pipeline=Pipeline(), has_vectors=True)
    if spec.has_vectors:  # a cosine gives scores, but knows no classes
        specs = [each for each in specs if each.is_pair and not each.classes]
    with torch.random.fork_rng([]):
        encoder = Pretrained(spec.replace(tasks=specs or spec.tasks)).encoder()
    encoder.tasks = {key: task for key, task in encoder.tasks.items() if key in encoder.kept}
    if not specs and isinstance(cosine := encoder.head(spec.tasks[0].name), CosineHead):
        cosine.scale.data.fill_(TOP_SCORE / 2)  # so that the score is the cosine itself
        cosine.boundary.data.fill_(-1)
    saved = SavedModel.of(encoder.eval(), folder, str(name))
    saved.reads_either, saved.similarity = not (spec.has_vectors or specs), spec.similarity
    return saved
