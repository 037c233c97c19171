"""Building the encoder that a run trains, from a checkpoint, a saved model or a Lightning checkpoint."""

from collections.abc import Mapping
from typing import Any

import tokenizers

from sloth.config.settings import ModuleSettings
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError
from sloth.models.backbones.static import StaticTable
from sloth.models.encoders import Encoder, build
from sloth.models.spec import ModelSpec
from sloth.models.store.run_spec import spec_for_run
from sloth.models.store.starting_pretrained import encoder_from_pretrained
from sloth.models.store.starting_saved import encoder_from_saved
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer


def build_encoder(
    settings: ModuleSettings,
    tasks: list[TaskSpec],
    blueprint: Mapping[str, Any] | None,
    rename: Mapping[str, str] | None = None,
) -> Encoder:
    """Build the encoder that a run trains, and freeze, compile or adapt its backbone as the settings ask.

    Args:
        settings: The run's settings. `init_from`, or else `backbone.name`, gives the starting weights.
        tasks: The run's tasks, each of which gets a head.
        blueprint: What `blueprint_of` stored in a Lightning checkpoint. If it is given, no files are read
            and the weights are random, because the checkpoint's are about to replace them.
        rename: The new name of each class of `init_from` that is renamed.

    Returns:
        The encoder, in training mode.

    Raises:
        SlothError: If the starting model cannot be read, or does not support the settings.
    """
    if blueprint:
        encoder = _encoder_from_blueprint(settings, tasks, blueprint)
    elif settings.init_from:
        encoder = encoder_from_saved(settings, tasks, rename or {})
    else:
        encoder = encoder_from_pretrained(settings, tasks)

    if isinstance(encoder.backbone, StaticTable):
        _check_needs_no_attention(settings, tasks)
    if settings.backbone.activation_checkpointing:
        encoder.backbone.recompute_activations()
    if settings.compile:
        encoder.backbone.compile_layers()
    if settings.backbone.freeze:
        encoder.freeze_backbone()
    if settings.backbone.top_layers:
        encoder.backbone.train_only_top(
            settings.backbone.top_layers, settings.backbone.frozen_dropout is not False
        )
    lora = settings.backbone.lora
    if lora.rank:
        encoder.backbone.add_lora(lora.rank, lora.alpha or 2 * lora.rank)
    return encoder.train()


def _check_needs_no_attention(settings: ModuleSettings, tasks: list[TaskSpec]) -> None:
    if not settings.model.is_siamese:
        setting = "model=cross"
    elif settings.head.pooling not in ("mean", "own"):
        setting = f"head.pooling={settings.head.pooling}"
    elif settings.backbone.lora.rank:
        setting = "backbone.lora.rank"
    elif any(kind_named(task.kind).reads_tokens for task in tasks):
        setting = "objective=mlm"
    else:
        return
    raise SlothError(f"{setting} needs a backbone with attention, and a static table has none.")


def blueprint_of(encoder: Encoder) -> dict[str, Any]:
    """Collect what a Lightning checkpoint must store to rebuild an encoder without the backbone's files.

    Returns:
        The tokenizer, and the fields of the `ModelSpec` that a module's settings do not give.
    """
    blueprint = encoder.spec.model_dump(
        include={"model", "architecture", "max_length", "long_texts", "pipeline"}
    )
    blueprint["tokenizer"] = encoder.tokenizer.backend.to_str()
    return blueprint


def _encoder_from_blueprint(
    settings: ModuleSettings, tasks: list[TaskSpec], blueprint: Mapping[str, Any]
) -> Encoder:
    if blueprint["model"] != settings.model.name:
        raise SlothError(
            f"The checkpoint holds model={blueprint['model']}. Load it with that module's class."
        )
    stored = ModelSpec(
        **blueprint, backbone=settings.backbone.name, head=settings.head, tasks=[], both_orders=False
    )
    spec = spec_for_run(stored, settings, tasks)
    backend = tokenizers.Tokenizer.from_str(blueprint["tokenizer"])
    return build(spec, Tokenizer(backend, spec.max_length))
