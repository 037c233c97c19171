"""Building the encoder that a run starts from."""

from pathlib import Path

import torch

from sloth.console import notice
from sloth.data.examples import Dataset, TaskSpec
from sloth.data.pretrained import Architecture, locate, read_architecture
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError
from sloth.inference.saved import SavedModel
from sloth.nn.bert import MinBert
from sloth.nn.encoders import CrossEncoder, Encoder, SiameseEncoder
from sloth.nn.weights import find_mlm_head, has_pooler, import_backbone, load_parameters, read_checkpoint
from sloth.settings import Settings
from sloth.tasks import Classification

EncoderClass = type[CrossEncoder | SiameseEncoder]


def build_encoder(encoder_class: EncoderClass, settings: Settings, datasets: list[Dataset]) -> Encoder:
    specs = list(dict.fromkeys(dataset.task for dataset in datasets))
    torch.manual_seed(settings.seed)
    if settings.init_from:
        encoder = _from_saved(encoder_class, settings, specs, SavedModel.read(settings.init_from))
    else:
        encoder = _from_checkpoint(encoder_class, settings, specs, locate(settings.backbone.name))
    encoder.backbone.activation_checkpointing = settings.backbone.activation_checkpointing
    if settings.backbone.freeze:
        encoder.freeze_backbone()
    if settings.dataset.class_weights:
        _balance_classes(encoder, datasets)
    return encoder.train()


def _from_checkpoint(
    encoder_class: EncoderClass, settings: Settings, specs: list[TaskSpec], folder: Path
) -> Encoder:
    encoder = _untrained(encoder_class, settings, specs, read_architecture(folder), folder)
    checkpoint = read_checkpoint(folder)
    import_backbone(encoder.backbone, checkpoint)
    if settings.head.pooling == "pooler" and not has_pooler(checkpoint):
        notice(f"{settings.backbone.name} has no pooler, so head.pooling=pooler trains a new one.")
    if settings.objective == "mlm":
        if head := find_mlm_head(checkpoint):
            head["words.weight"] = encoder.backbone.embeddings.words.weight.data
            load_parameters(encoder.head("mlm"), head, "The checkpoint's masked-language head")
            notice("Using the checkpoint's masked-language head.")
        else:
            notice("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")
    return encoder


def _from_saved(
    encoder_class: EncoderClass, settings: Settings, specs: list[TaskSpec], saved: SavedModel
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
    encoder_class: EncoderClass, settings: Settings, specs: list[TaskSpec], shape: Architecture, folder: Path
) -> Encoder:
    if (rate := settings.backbone.dropout) is not None:
        shape = shape.model_copy(update={"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate})
    max_length = settings.max_length or shape.max_length
    if max_length > shape.max_length:
        raise SlothError(
            f"max_length={max_length} is more than this backbone's {shape.max_length} positions."
        )
    tokenizer = Tokenizer.load(folder, max_length)
    if tokenizer.backend.get_vocab_size() > shape.vocab_size:
        raise SlothError(f"The tokenizer in {folder} has more tokens than its model has embeddings.")
    return encoder_class(MinBert(shape), tokenizer, specs, settings.head)


def _balance_classes(encoder: Encoder, datasets: list[Dataset]) -> None:
    tasks = [
        task for task in encoder.tasks.values() if isinstance(task, Classification) and task.spec.classes
    ]
    if not tasks:
        raise SlothError("dataset.class_weights=true needs a task with classes, and this run has none.")
    for task in tasks:
        task.balance(
            [label for each in datasets if each.task == task.spec for label in each.train.labels or []]
        )
