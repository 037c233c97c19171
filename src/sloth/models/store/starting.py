"""The encoder that a fit starts from: the spec of its starting point, changed as the settings ask."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import tokenizers

from sloth.config.keys import flatten, show
from sloth.config.settings import Component, HeadSettings, ModuleSettings
from sloth.console import log
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError
from sloth.models.backbones.backbone import dropout_keys
from sloth.models.backbones.static import StaticTable
from sloth.models.backbones.weights import load_parameters
from sloth.models.encoders import Encoder, build
from sloth.models.spec import ModelSpec
from sloth.models.store.checkpoint_encoder import Pretrained
from sloth.models.store.hub import locate
from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.saved import SavedModel
from sloth.models.store.spec import PretrainedSpec
from sloth.models.store.updating import carry_over, earlier_tasks, log_class_changes, shared_classes
from sloth.models.tasks import ClassTask
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer

Spec = TypeVar("Spec", bound=ModelSpec)


def build_encoder(
    settings: ModuleSettings,
    tasks: list[TaskSpec],
    blueprint: Mapping[str, Any] | None,
    rename: Mapping[str, str] | None = None,
) -> Encoder:
    """With a `blueprint`, its weights are new: a Lightning checkpoint is about to replace them."""
    if blueprint:
        encoder = _from_blueprint(settings, tasks, blueprint)
    elif settings.init_from:
        encoder = _from_saved(settings, tasks, SavedModel.load(settings.init_from), rename or {})
    else:
        encoder = _from_pretrained(
            settings, tasks, read_pretrained(locate(settings.backbone.name), settings.backbone.name)
        )
    if isinstance(encoder.backbone, StaticTable):
        _check_suits_a_table(settings, tasks)
    if settings.backbone.activation_checkpointing:
        encoder.backbone.recompute_activations()
    if settings.compile:
        encoder.backbone.compile_layers()
    if settings.backbone.freeze:
        encoder.freeze_backbone()
    if settings.backbone.top_layers:
        encoder.backbone.train_only_top(settings.backbone.top_layers)
    if (lora := settings.backbone.lora).rank:
        encoder.backbone.add_lora(lora.rank, lora.alpha or 2 * lora.rank)
    return encoder.train()


def _check_suits_a_table(settings: ModuleSettings, tasks: list[TaskSpec]) -> None:
    misfits = {
        "model=cross": not settings.model.is_siamese,
        f"head.pooling={settings.head.pooling}": settings.head.pooling not in ("mean", "own"),
        "backbone.lora.rank": settings.backbone.lora.rank,
        "objective=mlm": any(kind_named(task.kind).reads_tokens for task in tasks),
    }
    for key in (key for key, is_set in misfits.items() if is_set):
        raise SlothError(f"{key} needs a backbone with attention, and a static table has none.")


def _for_run(start: Spec, settings: ModuleSettings, tasks: list[TaskSpec]) -> Spec:
    architecture, pipeline = start.architecture, start.pipeline
    if (rate := settings.backbone.dropout) is not None:
        architecture = architecture.model_copy(update=dict.fromkeys(dropout_keys(architecture), rate))
    max_length = settings.max_length or start.max_length
    if max_length > architecture.max_length:
        raise SlothError(
            f"max_length={max_length} is more than this backbone's {architecture.max_length} positions."
        )
    given = {"query": settings.ranking.query_prompt, "document": settings.ranking.document_prompt}
    if prompts := {side: prompt for side, prompt in given.items() if prompt is not None}:
        pipeline = pipeline or Pipeline()
        pipeline = pipeline.model_copy(update={"prompts": pipeline.prompts | prompts})
    long_texts = settings.long_texts
    if long_texts == "auto":
        long_texts = "windows" if start.long_texts == "windows" else "cut" if settings.max_length else "auto"
    return start.replace(
        long_texts=long_texts,
        blends={},
        lexicon=None,
        word_counts={},
        model=settings.model.name,
        architecture=architecture,
        head=settings.head,
        pooling=settings.pooling,
        tasks=tasks,
        max_length=max_length,
        both_orders=settings.pairs.both_orders,
        pipeline=pipeline,
    )


def blueprint_of(encoder: Encoder) -> dict[str, Any]:
    """Its tokenizer, and the fields of its `ModelSpec` that a module's settings do not give.

    A Lightning checkpoint keeps them under that name, to open where the backbone's files are not.
    """
    fields = encoder.spec.model_dump(
        include={"model", "architecture", "max_length", "long_texts", "pipeline"}
    )
    return fields | {"tokenizer": encoder.tokenizer.backend.to_str()}


def _from_blueprint(settings: ModuleSettings, tasks: list[TaskSpec], blueprint: Mapping[str, Any]) -> Encoder:
    if blueprint["model"] != settings.model.name:
        raise SlothError(
            f"The checkpoint holds model={blueprint['model']}. Load it with that module's class."
        )
    stored = ModelSpec(
        **blueprint, backbone=settings.backbone.name, head=settings.head, tasks=[], both_orders=False
    )
    spec = _for_run(stored, settings, tasks)
    return build(spec, Tokenizer(tokenizers.Tokenizer.from_str(blueprint["tokenizer"]), spec.max_length))


def _from_pretrained(settings: ModuleSettings, tasks: list[TaskSpec], found: PretrainedSpec) -> Encoder:
    """The checkpoint's encoder, and those of its other parts that keep their meaning in this run."""
    name, pooling = settings.backbone.name, settings.head.pooling
    if not (settings.backbone.whole and found.pooling_for(settings.model.name)) or (
        settings.pooling and found.pipeline and found.pipeline.neck
    ):
        start = found.bare()
    elif found.has_vectors or found.head.pooling == pooling:
        start = found
    else:  # a classifier is of use only on its own pooling
        start = found.bare().replace(max_length=found.max_length)
    if left := _left_out(found, is_bare=start is not found):
        log.info(f"Training starts from {name} without {' or '.join(left)}.")

    pretrained = Pretrained(_for_run(start, settings, tasks))
    encoder = pretrained.encoder()
    if pooling == "pooler" and not pretrained.pooler:
        log.info(f"{name} has no pooler, so head.pooling=pooler trains a new one.")
    for key, task in encoder.tasks.items():
        if task.reads_tokens:
            _load_mlm_head(encoder, key, pretrained)
        elif start.output_name and key in encoder.kept:
            log.info(f"{key}: continuing with the head of {name}.")
        elif start.output_name:
            labels = f"the labels {', '.join(start.labels):.200}" if len(start.labels) > 1 else "one score"
            log.info(f"{key}: a new head, since that of {name} is one linear layer for {labels}.")
    return encoder


def _left_out(found: PretrainedSpec, is_bare: bool) -> list[str]:
    """In words. Mean pooling and a length are not worth naming: a run has its own."""
    pipeline, pooling = found.pipeline or Pipeline(), found.head.pooling
    parts = {
        f"its similarity_fn_name={found.similarity}": found.similarity != "cosine",
        "its classifier": is_bare and found.output_name,
        f"its {pooling} pooling": is_bare and found.has_vectors and pooling != "mean",
        "the layers after its pooling": is_bare and found.has_vectors and pipeline.neck,
        "its prompts": is_bare and any(pipeline.prompts.values()),
        "its lower-casing": is_bare and found.lowercase,
    }
    return [*found.lost, *found.set_aside, *(part for part, is_left in parts.items() if is_left)]


def _load_mlm_head(encoder: Encoder, task: str, pretrained: Pretrained) -> None:
    if head := pretrained.mlm_head():
        head["words.weight"] = encoder.backbone.words.weight.data
        load_parameters(encoder.head(task), head, "The checkpoint's masked-language head")
        log.info("Using the checkpoint's masked-language head.")
    else:
        log.info("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")


def _from_saved(
    settings: ModuleSettings, tasks: list[TaskSpec], saved: SavedModel, rename: Mapping[str, str]
) -> Encoder:
    """The saved backbone, and each saved head that would mean the same here."""
    found, name = saved.spec, settings.init_from
    old = _head_keys(found.model, found.head, found.pooling)
    new = _head_keys(settings.model.name, settings.head, settings.pooling)
    other_keys = [f"{key}={show(old.get(key))}" for key in old | new if old.get(key) != new.get(key)]
    earlier = earlier_tasks(found, tasks, rename)
    alike = [task.name for task in tasks if task.name in earlier and earlier[task.name].answers_like(task)]
    kept = [] if other_keys else alike
    tasks = [
        replace(task, activation=earlier[task.name].activation) if task.name in kept else task
        for task in tasks
    ]
    start = found if found.pooling_for(settings.model.name) else found.bare()
    if found.pipeline and not start.pipeline and (found.pipeline.neck or found.pipeline.default_prompt):
        log.info(f"Training starts from {name} without the layers after its pooling, or its prompt.")

    spec = _for_run(start, settings, tasks)
    encoder = build(spec, Tokenizer(saved.encoder.tokenizer.backend, spec.max_length))
    encoder.backbone.load_state_dict(saved.encoder.backbone.state_dict())
    if encoder.pooling and saved.encoder.pooling and found.pooling == settings.pooling:
        encoder.pooling.load_state_dict(saved.encoder.pooling.state_dict())
    if start.pipeline:
        encoder.neck.load_state_dict(saved.encoder.neck.state_dict())
    for key in encoder.tasks:
        task, before = encoder.tasks[key], earlier.get(key)
        shared = shared_classes(before, task.spec) if before else {}
        if before and shared:
            log_class_changes(before, task.spec)
        head = saved.encoder.head(before.name) if before and not other_keys else None
        if head and key in kept:
            encoder.head(key).load_state_dict(head.state_dict())
            log.info(f"{key}: continuing with the head of {name}.")
        elif (
            head
            and shared
            and isinstance(task, ClassTask)
            and carry_over(head, encoder.head(key), task, shared)
        ):
            log.info(f"{key}: continuing with what the head of {name} knows of {len(shared):,} classes.")
        elif other_keys and (key in alike or shared):
            log.info(f"{key}: a new head. To keep that of {name}, set {' '.join(other_keys)}.")
        else:
            log.info(f"{key}: a new head, since {name} has none for these labels.")
    encoder.kept = kept
    return encoder


def _head_keys(model: str, head: HeadSettings, pooling: Component | None) -> dict[str, Any]:
    """Those that decide what a head's weights mean."""
    keys = head.model_dump(exclude={"dropout"}) | {"prototypes": bool(head.prototypes)}
    return flatten({"model": model, "head": keys, "pooling": pooling.model_dump() if pooling else {}})
