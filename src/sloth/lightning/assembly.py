"""Making the loss terms, starting new heads, and refusing parts that do not go together."""

import numpy as np
import torch
from torch import nn

from sloth.config.instantiating import instantiate
from sloth.config.settings import DatasetSettings, ModuleSettings
from sloth.data.examples import Dataset
from sloth.errors import SlothError, suggest
from sloth.inference.predictor import pooled_vectors
from sloth.losses import Term
from sloth.models.encoders import Encoder
from sloth.models.heads import DenseHead, PrototypeHead
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import ClassTask
from sloth.models.tasks.classification import Classification
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

PROBES = ("Where is my parcel?", "The soup was cold, and the waiter did not say sorry.")


def make_terms(settings: ModuleSettings) -> dict[str, Term]:
    """Those of `reg` and `aux`, in the config's order."""
    terms: dict[str, Term] = {}
    for key, keys in settings.terms.items():
        if (name := key.partition(".")[2]) in terms:
            raise SlothError(f"Two loss terms are named {name}. Rename {key}.")
        term = instantiate(keys, key, Term)
        term.weight = keys.weight
        term.check_order(list(terms.values()))
        terms[name] = term
    return terms


def balance_classes(encoder: Encoder, datasets: list[Dataset], keys: DatasetSettings) -> None:
    tasks = [task for task in encoder.tasks.values() if isinstance(task, ClassTask) and task.spec.classes]
    one_to_a_row = [task for task in tasks if isinstance(task, Classification)]
    if keys.class_weights and not tasks:
        raise SlothError("dataset.class_weights=true needs a task with classes, and this run has none.")
    if keys.oversample and not one_to_a_row:
        raise SlothError(
            "dataset.oversample=true needs a task with one class to a row, and this run has none."
        )
    if (keys.class_weights or keys.oversample) and any(task.criterion for task in tasks):
        raise SlothError(
            "dataset.class_weights and dataset.oversample are for sloth's loss, not loss._target_."
        )
    for task in tasks if keys.class_weights else ():
        task.balance(_train_rows(datasets, task.spec.name)[1])
    for task in one_to_a_row if keys.oversample else ():
        task.oversample(_train_rows(datasets, task.spec.name)[1])


@torch.no_grad()
def start_head(encoder: Encoder, name: str, datasets: list[Dataset]) -> None:
    """Give a new head what the train rows say without any training."""
    head, task, (texts, labels) = encoder.head(name), encoder.tasks[name], _train_rows(datasets, name)
    if isinstance(head, PrototypeHead) and labels:
        starts = list(map(encoder.tokenizer.cut, encoder.tokenize(name, texts)))  # are enough for a mean
        vectors = pooled_vectors(encoder.eval(), name, starts)
        head.start_from(vectors.to(encoder.device), head.task.marks(task.targets(labels)).to(encoder.device))
        encoder.train().kept.append(name)
    elif (
        isinstance(head, DenseHead)
        and labels
        and not head.known_classes
        and (prior := task.prior(labels)) is not None
    ):
        head.output.bias.copy_(prior)


def tokens_in(encoder: Encoder, datasets: list[Dataset]) -> torch.Tensor:
    """The ids that training will meet."""
    is_met = np.zeros(encoder.backbone.words.num_embeddings, dtype=bool)
    for dataset in datasets:
        for split in filter(None, (dataset.train, dataset.unlabelled)):
            for row in encoder.tokenize(dataset.task.name, split.texts):
                is_met[np.concatenate([*row, encoder.tokenizer.join(row).ids])] = True
    return torch.from_numpy(is_met.nonzero()[0])


def _train_rows(datasets: list[Dataset], task: str) -> tuple[list[Texts], list[Label]]:
    splits = [each.train for each in datasets if each.task.name == task]
    return (
        [row for split in splits for row in split.texts],
        [label for split in splits for label in split.labels or []],
    )


def check_tasks(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    for name in settings.optim.task_lr.keys() - encoder.tasks.keys():
        raise SlothError(f"optim.task_lr.{name}: this run has no such task. {suggest(name, encoder.tasks)}")
    for name in terms.keys() & {"total", *encoder.tasks}:
        raise SlothError(f"A loss term cannot be named {name}: loss/{name} is logged already.")
    if settings.head.prototypes and not any(
        isinstance(head, PrototypeHead) for head in encoder.heads.values()
    ):
        raise SlothError("head.prototypes=true needs single texts with classes, and this run has none.")
    _check_ranking(settings, encoder)
    pairs = settings.pairs
    if (pairs.swap or pairs.both_orders) and not any(task.spec.symmetric for task in encoder.tasks.values()):
        raise SlothError(
            "pairs.swap and pairs.both_orders need pairs whose order does not matter, and this run has none. "
            "For your own file, say so with dataset.symmetric=true."
        )


def _check_ranking(settings: ModuleSettings, encoder: Encoder) -> None:
    keys = settings.ranking.model_dump(exclude_none=True)
    ranks = any(task.has_queries for task in encoder.tasks.values())
    if keys and not ranks:
        raise SlothError(
            f"ranking.{next(iter(keys))} needs a ranking task. For a file, set dataset.kind=ranking."
        )
    if encoder.name == "cross" and any(key.endswith("prompt") for key in keys):
        raise SlothError("Prompts are for model=sbert, which reads a query and a document apart.")
    if ranks and encoder.name == "sbert" and encoder.frozen and not settings.head.layers:
        raise SlothError(
            "A frozen siamese ranker has nothing to learn. Add head.layers=1, or use backbone.lora.rank."
        )


def check_all_are_taught(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    """Once the terms are set up, and know which tasks they apply to."""
    for name, task in encoder.tasks.items():
        if not settings.task_weight and not any(terms[aux].applies_to(task) for aux in settings.aux):
            raise SlothError(
                f"With task_weight=0 and no aux loss for it, nothing would teach the task {name}."
            )


@torch.no_grad()
def check_survives_saving(module: nn.Module, saved: SavedModel) -> None:
    """A folder holds settings and weights. What a subclass or a patch computes in their place is lost."""
    encoder, modes = saved.encoder, {part: part.training for part in module.modules()}
    try:
        reloaded = saved.as_reloaded().to(encoder.device)
        for name, task in encoder.tasks.items():
            texts = [(text,) * len(task.spec.text_columns) for text in PROBES]  # the same in either order
            ours, theirs = (
                each.pack(name, each.tokenize(name, texts)).to(each.device) for each in (encoder, reloaded)
            )
            with torch.autocast(encoder.device.type, enabled=False):
                found = [module.eval()(ours), encoder.pool(ours)], [reloaded(theirs), reloaded.pool(theirs)]
            torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3, equal_nan=True)
    except (AssertionError, SlothError) as error:
        raise SlothError(
            "This module computes something that a model folder cannot hold, such as a pooling of its own, "
            "so the saved model would answer differently. Use pooling._target_ or head._target_, or keep the "
            "module with trainer.save_checkpoint."
        ) from error
    finally:
        for part, mode in modes.items():
            part.training = mode
