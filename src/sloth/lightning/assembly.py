"""Building the encoder that a fit starts from, and refusing parts that do not go together."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import nn

from sloth.analysis.settings import show
from sloth.console import notice
from sloth.data.architecture import Architecture
from sloth.data.examples import Dataset, Label, TaskSpec, Texts
from sloth.data.pipeline import Pipeline
from sloth.data.pretrained import locate
from sloth.data.tokenizer import Tokenizer
from sloth.data.whole import Whole, read_whole
from sloth.errors import SlothError, suggest
from sloth.inference.checkpoint import Checkpoint
from sloth.inference.predictor import pooled_vectors
from sloth.inference.saved import SavedModel
from sloth.losses import Term
from sloth.nn.backbone import dropout_keys
from sloth.nn.backbones import make_backbone
from sloth.nn.encoders import CrossEncoder, Encoder, SiameseEncoder
from sloth.nn.heads import DenseHead, PrototypeHead
from sloth.nn.lora import add_lora
from sloth.nn.weights import Weights, find_mlm_head, load_parameters
from sloth.settings import HeadSettings, ModuleSettings
from sloth.tasks import ClassTask
from sloth.tasks.classification import Classification

PROBES = ("Where is my parcel?", "The soup was cold, and the waiter did not say sorry.")

EncoderClass = type[CrossEncoder | SiameseEncoder]


def build_encoder(
    encoder_class: EncoderClass,
    settings: ModuleSettings,
    specs: list[TaskSpec],
    blueprint: Mapping[str, Any] | None,
) -> Encoder:
    if blueprint:
        encoder = _from_blueprint(encoder_class, settings, specs, blueprint)
    elif settings.init_from:
        encoder = _from_saved(encoder_class, settings, specs, SavedModel.read(settings.init_from))
    else:
        encoder = _from_checkpoint(encoder_class, settings, specs, locate(settings.backbone.name))
    encoder.both_orders = settings.pairs.both_orders
    given = {"query": settings.ranking.query_prompt, "document": settings.ranking.document_prompt}
    if prompts := {side: prompt for side, prompt in given.items() if prompt is not None}:
        pipeline = encoder.pipeline or Pipeline()
        encoder.pipeline = pipeline.model_copy(update={"prompts": pipeline.prompts | prompts})
    if settings.backbone.activation_checkpointing:
        encoder.backbone.recompute_activations()
    if settings.compile:
        encoder.backbone.compile_layers()
    if settings.backbone.freeze:
        encoder.freeze_backbone()
    if settings.backbone.top_layers:
        encoder.backbone.train_only_top(settings.backbone.top_layers)
    if (lora := settings.backbone.lora).rank:
        add_lora(encoder.backbone, lora.rank, lora.alpha or 2 * lora.rank)
    return encoder.train()


def blueprint_of(encoder: Encoder) -> dict[str, Any]:
    """What a Lightning checkpoint needs beside its weights, to open where the backbone's files are not."""
    return {
        "model": encoder.name,
        "architecture": encoder.backbone.architecture.model_dump(),
        "tokenizer": encoder.tokenizer.backend.to_str(),
        "max_length": encoder.tokenizer.max_length,
        "pipeline": encoder.pipeline and encoder.pipeline.model_dump(),
    }


def _from_blueprint(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], blueprint: Mapping[str, Any]
) -> Encoder:
    if blueprint["model"] != encoder_class.name:
        raise SlothError(
            f"The checkpoint holds model={blueprint['model']}. Load it with that module's class."
        )
    shape, max_length = _shape(settings, Architecture(**blueprint["architecture"]), blueprint["max_length"])
    tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(blueprint["tokenizer"]), max_length)
    pipeline = blueprint["pipeline"] and Pipeline(**blueprint["pipeline"])
    return encoder_class(make_backbone(shape), tokenizer, specs, settings.head, pipeline)


def _from_checkpoint(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], folder: Path
) -> Encoder:
    name, whole = settings.backbone.name, read_whole(folder)
    wanted = (
        whole.for_training(encoder_class.name, settings.head.pooling) if settings.backbone.whole else Whole()
    )
    if left := whole.left_out_of(wanted):
        notice(f"Training starts from {name} without {' or '.join(left)}.")
    checkpoint = Checkpoint(folder, wanted)
    shape, max_length = _shape(settings, checkpoint.architecture, wanted.max_length)
    encoder = checkpoint.encoder(encoder_class, specs, settings.head, max_length, shape)
    if settings.head.pooling == "pooler" and not checkpoint.pooler:
        notice(f"{name} has no pooler, so head.pooling=pooler trains a new one.")
    for spec in specs:
        if encoder.tasks[spec.name].reads_tokens:
            _load_mlm_head(encoder, spec, checkpoint.weights)
        elif wanted.output and spec.name in encoder.kept:
            notice(f"{spec.name}: continuing with the head of {name}.")
        elif wanted.output:
            labels = f"the labels {', '.join(wanted.labels):.200}" if len(wanted.labels) > 1 else "one score"
            notice(f"{spec.name}: a new head, since that of {name} is one linear layer for {labels}.")
    return encoder


def _load_mlm_head(encoder: Encoder, spec: TaskSpec, weights: Weights) -> None:
    if head := find_mlm_head(weights):
        head["words.weight"] = encoder.backbone.words.weight.data
        load_parameters(encoder.head(spec.name), head, "The checkpoint's masked-language head")
        notice("Using the checkpoint's masked-language head.")
    else:
        notice("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")


def _from_saved(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], saved: SavedModel
) -> Encoder:
    """The saved backbone, and each saved head that would mean the same here."""
    manifest, old_specs = saved.manifest, {spec.name: spec for spec in saved.manifest.tasks}
    old, new = (
        {"model": model} | _shape_of(head)
        for model, head in ((manifest.model, manifest.head), (settings.model.name, settings.head))
    )
    other_keys = [f"{key}={show(old.get(key))}" for key in old | new if old.get(key) != new.get(key)]
    alike = [
        spec.name for spec in specs if spec.name in old_specs and old_specs[spec.name].answers_like(spec)
    ]
    kept = [] if other_keys else alike
    specs = [
        replace(each, activation=old_specs[each.name].activation) if each.name in kept else each
        for each in specs
    ]
    pipeline = manifest.pipeline if manifest.model == settings.model.name else None
    if manifest.pipeline and not pipeline and (manifest.pipeline.neck or manifest.pipeline.default_prompt):
        notice(
            f"Training starts from {settings.init_from} without the layers after its pooling, or its prompt."
        )

    shape, max_length = _shape(settings, manifest.architecture, manifest.max_length if pipeline else None)
    tokenizer = Tokenizer.load(saved.folder, max_length)
    encoder = encoder_class(make_backbone(shape), tokenizer, specs, settings.head, pipeline)
    encoder.backbone.load_state_dict(saved.encoder.backbone.state_dict())
    if pipeline:
        encoder.neck.load_state_dict(saved.encoder.neck.state_dict())
    for name in (spec.name for spec in specs):
        if name in kept:
            encoder.head(name).load_state_dict(saved.encoder.head(name).state_dict())
            notice(f"{name}: continuing with the head of {settings.init_from}.")
        elif name in alike:
            notice(f"{name}: a new head. To keep that of {settings.init_from}, set {' '.join(other_keys)}.")
        else:
            notice(f"{name}: a new head, since {settings.init_from} has none for these labels.")
    encoder.kept = kept
    return encoder


def _shape_of(head: HeadSettings) -> dict[str, Any]:
    keys = head.model_dump(exclude={"dropout"}) | {"prototypes": bool(head.prototypes)}
    return {f"head.{key}": value for key, value in keys.items()}


def _shape(
    settings: ModuleSettings, shape: Architecture, own_length: int | None = None
) -> tuple[Architecture, int]:
    """With the dropout that was asked for, and the most tokens in a sequence."""
    if (rate := settings.backbone.dropout) is not None:
        shape = shape.model_copy(update=dict.fromkeys(dropout_keys(shape), rate))
    max_length = settings.max_length or own_length or shape.max_length
    if max_length > shape.max_length:
        raise SlothError(
            f"max_length={max_length} is more than this backbone's {shape.max_length} positions."
        )
    return shape, max_length


def balance_classes(encoder: Encoder, datasets: list[Dataset]) -> None:
    tasks = [task for task in encoder.tasks.values() if isinstance(task, ClassTask) and task.spec.classes]
    if not tasks:
        raise SlothError("dataset.class_weights=true needs a task with classes, and this run has none.")
    for task in tasks:
        task.balance(_train_rows(datasets, task.spec.name)[1])


def oversample_classes(encoder: Encoder, datasets: list[Dataset]) -> None:
    tasks = [
        task for task in encoder.tasks.values() if isinstance(task, Classification) and task.spec.classes
    ]
    if not tasks:
        raise SlothError(
            "dataset.oversample=true needs a task with one class to a row, and this run has none."
        )
    for task in tasks:
        task.oversample(_train_rows(datasets, task.spec.name)[1])


@torch.no_grad()
def start_head(encoder: Encoder, name: str, datasets: list[Dataset]) -> None:
    """Give a new head what the train rows say without any training."""
    head, task, (texts, labels) = encoder.head(name), encoder.tasks[name], _train_rows(datasets, name)
    if isinstance(head, PrototypeHead) and labels:
        vectors = pooled_vectors(encoder.eval(), name, encoder.tokenizer.tokenize(texts))
        head.start_from(vectors.to(encoder.device), head.task.marks(task.targets(labels)).to(encoder.device))
        encoder.train().kept.append(name)
    elif isinstance(head, DenseHead) and labels and (prior := task.prior(labels)) is not None:
        head.output.bias.copy_(prior)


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
    keys, ranks = (
        settings.ranking.model_dump(exclude_none=True),
        any(t.spec.ranks for t in encoder.tasks.values()),
    )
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
            "so the saved model would answer differently. Use head.pooling or head._target_, or keep the "
            "module with trainer.save_checkpoint."
        ) from error
    finally:
        for part, mode in modes.items():
            part.training = mode
