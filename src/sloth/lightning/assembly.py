"""Building the encoder that a fit starts from, and refusing parts that do not go together."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from sloth.console import notice
from sloth.data.examples import Dataset, TaskSpec
from sloth.data.pretrained import Architecture, locate, read_architecture
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError, suggest
from sloth.inference.saved import SavedModel
from sloth.losses import Term
from sloth.nn.bert import MinBert
from sloth.nn.encoders import CrossEncoder, Encoder, SiameseEncoder
from sloth.nn.weights import find_mlm_head, has_pooler, import_backbone, load_parameters, read_checkpoint
from sloth.settings import ModuleSettings
from sloth.tasks import Classification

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
    encoder.backbone.activation_checkpointing = settings.backbone.activation_checkpointing
    if settings.backbone.freeze:
        encoder.freeze_backbone()
    return encoder.train()


def blueprint_of(encoder: Encoder) -> dict[str, Any]:
    """What a Lightning checkpoint needs beside its weights, to open where the backbone's files are not."""
    return {
        "model": encoder.name,
        "architecture": encoder.backbone.architecture.model_dump(),
        "tokenizer": encoder.tokenizer.backend.to_str(),
    }


def _from_blueprint(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], blueprint: Mapping[str, Any]
) -> Encoder:
    if blueprint["model"] != encoder_class.name:
        raise SlothError(
            f"The checkpoint holds model={blueprint['model']}. Load it with that module's class."
        )
    shape, max_length = _shape(settings, Architecture(**blueprint["architecture"]))
    tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(blueprint["tokenizer"]), max_length)
    return encoder_class(MinBert(shape), tokenizer, specs, settings.head)


def _from_checkpoint(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], folder: Path
) -> Encoder:
    encoder = _untrained(encoder_class, settings, specs, read_architecture(folder), folder)
    checkpoint = read_checkpoint(folder)
    import_backbone(encoder.backbone, checkpoint)
    if settings.head.pooling == "pooler" and not has_pooler(checkpoint):
        notice(f"{settings.backbone.name} has no pooler, so head.pooling=pooler trains a new one.")
    for spec in (spec for spec in specs if spec.kind == "mlm"):
        if head := find_mlm_head(checkpoint):
            head["words.weight"] = encoder.backbone.embeddings.words.weight.data
            load_parameters(encoder.head(spec.name), head, "The checkpoint's masked-language head")
            notice("Using the checkpoint's masked-language head.")
        else:
            notice("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")
    return encoder


def _from_saved(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], saved: SavedModel
) -> Encoder:
    """The saved backbone, and each saved head that would mean the same here."""
    encoder = _untrained(encoder_class, settings, specs, saved.manifest.architecture, saved.folder)
    encoder.backbone.load_state_dict(saved.encoder.backbone.state_dict())
    old_specs = {spec.name: spec for spec in saved.manifest.tasks}
    is_same_shape = saved.manifest.model == settings.model.name and (
        saved.manifest.head.model_dump(exclude={"dropout"}) == settings.head.model_dump(exclude={"dropout"})
    )
    for spec in specs:
        if spec.name not in old_specs or not old_specs[spec.name].answers_like(spec):
            notice(f"{spec.name}: a new head, since {settings.init_from} has none for these labels.")
        elif not is_same_shape:
            notice(
                f"{spec.name}: a new head, since that of {settings.init_from} has other model or head keys."
            )
        else:
            encoder.head(spec.name).load_state_dict(saved.encoder.head(spec.name).state_dict())
            notice(f"{spec.name}: continuing with the head of {settings.init_from}.")
    return encoder


def _untrained(
    encoder_class: EncoderClass,
    settings: ModuleSettings,
    specs: list[TaskSpec],
    shape: Architecture,
    folder: Path,
) -> Encoder:
    shape, max_length = _shape(settings, shape)
    tokenizer = Tokenizer.load(folder, max_length)
    if tokenizer.backend.get_vocab_size() > shape.vocab_size:
        raise SlothError(f"The tokenizer in {folder} has more tokens than its model has embeddings.")
    return encoder_class(MinBert(shape), tokenizer, specs, settings.head)


def _shape(settings: ModuleSettings, shape: Architecture) -> tuple[Architecture, int]:
    """With the dropout that was asked for, and the most tokens in a sequence."""
    if (rate := settings.backbone.dropout) is not None:
        shape = shape.model_copy(update={"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate})
    max_length = settings.max_length or shape.max_length
    if max_length > shape.max_length:
        raise SlothError(
            f"max_length={max_length} is more than this backbone's {shape.max_length} positions."
        )
    return shape, max_length


def balance_classes(encoder: Encoder, datasets: list[Dataset]) -> None:
    tasks = [
        task for task in encoder.tasks.values() if isinstance(task, Classification) and task.spec.classes
    ]
    if not tasks:
        raise SlothError("dataset.class_weights=true needs a task with classes, and this run has none.")
    for task in tasks:
        task.balance(
            [
                label
                for each in datasets
                if each.task.name == task.spec.name
                for label in each.train.labels or []
            ]
        )


def check_tasks(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    for name in settings.optim.task_lr.keys() - encoder.tasks.keys():
        raise SlothError(f"optim.task_lr.{name}: this run has no such task. {suggest(name, encoder.tasks)}")
    for name in terms.keys() & {"total", *encoder.tasks}:
        raise SlothError(f"A loss term cannot be named {name}: loss/{name} is logged already.")
    pairs = settings.pairs
    if (pairs.swap or pairs.both_orders) and not any(task.spec.symmetric for task in encoder.tasks.values()):
        raise SlothError(
            "pairs.swap and pairs.both_orders need pairs whose order does not matter, and this run has none. "
            "For your own file, say so with dataset.symmetric=true."
        )


def check_all_are_taught(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    """Once the terms are set up, and know which tasks they apply to."""
    for name, task in encoder.tasks.items():
        if not settings.task_weight and not any(terms[aux].applies_to(task) for aux in settings.aux):
            raise SlothError(
                f"With task_weight=0 and no aux loss for it, nothing would teach the task {name}."
            )
