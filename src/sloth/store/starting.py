"""The encoder that a fit starts from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers

from sloth.analysis.settings import show
from sloth.console import log
from sloth.data.examples import TaskSpec
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError
from sloth.nn.architecture import Architecture
from sloth.nn.backbone import dropout_keys
from sloth.nn.backbones import make_backbone
from sloth.nn.encoders import CrossEncoder, Encoder, SiameseEncoder
from sloth.nn.lora import add_lora
from sloth.nn.pipeline import Pipeline
from sloth.nn.weights import Weights, find_mlm_head, load_parameters
from sloth.settings import HeadSettings, ModuleSettings
from sloth.store.hf_config import Whole, read_whole
from sloth.store.hf_weights import Checkpoint
from sloth.store.hub import locate
from sloth.store.saved import SavedModel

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
        log.info(f"Training starts from {name} without {' or '.join(left)}.")
    checkpoint = Checkpoint(folder, wanted)
    shape, max_length = _shape(settings, checkpoint.architecture, wanted.max_length)
    encoder = checkpoint.encoder(encoder_class, specs, settings.head, max_length, shape)
    if settings.head.pooling == "pooler" and not checkpoint.pooler:
        log.info(f"{name} has no pooler, so head.pooling=pooler trains a new one.")
    for spec in specs:
        if encoder.tasks[spec.name].reads_tokens:
            _load_mlm_head(encoder, spec, checkpoint.weights)
        elif wanted.output and spec.name in encoder.kept:
            log.info(f"{spec.name}: continuing with the head of {name}.")
        elif wanted.output:
            labels = f"the labels {', '.join(wanted.labels):.200}" if len(wanted.labels) > 1 else "one score"
            log.info(f"{spec.name}: a new head, since that of {name} is one linear layer for {labels}.")
    return encoder


def _load_mlm_head(encoder: Encoder, spec: TaskSpec, weights: Weights) -> None:
    if head := find_mlm_head(weights):
        head["words.weight"] = encoder.backbone.words.weight.data
        load_parameters(encoder.head(spec.name), head, "The checkpoint's masked-language head")
        log.info("Using the checkpoint's masked-language head.")
    else:
        log.info("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")


def _from_saved(
    encoder_class: EncoderClass, settings: ModuleSettings, specs: list[TaskSpec], saved: SavedModel
) -> Encoder:
    """The saved backbone, and each saved head that would mean the same here."""
    manifest, old_specs = saved.spec, {spec.name: spec for spec in saved.spec.tasks}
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
        log.info(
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
            log.info(f"{name}: continuing with the head of {settings.init_from}.")
        elif name in alike:
            log.info(f"{name}: a new head. To keep that of {settings.init_from}, set {' '.join(other_keys)}.")
        else:
            log.info(f"{name}: a new head, since {settings.init_from} has none for these labels.")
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
