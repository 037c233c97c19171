"""Starting a run from a model that sloth saved, as `init_from` and `update` do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sloth.config.keys import flatten, show
from sloth.config.settings import Component, HeadSettings, ModuleSettings
from sloth.console import log
from sloth.models.encoders import Encoder, build
from sloth.models.spec import ModelSpec
from sloth.models.store.run_spec import spec_for_run
from sloth.models.store.saved import SavedModel
from sloth.models.store.updating import carry_over, earlier_tasks, log_class_changes, shared_classes
from sloth.models.tasks import ClassTask
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer


def encoder_from_saved(settings: ModuleSettings, tasks: list[TaskSpec], rename: Mapping[str, str]) -> Encoder:
    """Build a run's encoder from the saved model in `init_from`, keeping each head that suits the new tasks.

    Args:
        settings: The run's settings.
        tasks: The run's tasks.
        rename: The new name of each renamed class.

    Returns:
        The encoder. Its `kept` lists the tasks whose heads were copied whole.

    Raises:
        SlothError: If the saved model cannot be read, or `rename` names a class that does not exist.
    """
    assert settings.init_from
    saved = SavedModel.load(settings.init_from)
    earlier = earlier_tasks(saved.spec, tasks, rename)
    changed_keys = _changed_head_keys(saved.spec, settings)
    unchanged = [
        task.name for task in tasks if task.name in earlier and earlier[task.name].answers_like(task)
    ]
    kept = [] if changed_keys else unchanged

    run_tasks = []
    for task in tasks:
        if task.name in kept:
            task = replace(task, activation=earlier[task.name].activation)
        run_tasks.append(task)
    encoder = _copy_all_but_heads(saved, settings, run_tasks)
    encoder.kept = kept

    source = settings.init_from
    for name, new_task in encoder.tasks.items():
        old_spec = earlier.get(name)
        shared = {}
        if old_spec:
            shared = shared_classes(old_spec, new_task.spec)
            if shared:
                log_class_changes(old_spec, new_task.spec)

        if old_spec is None or not (name in unchanged or shared):
            log.info(f"{name}: a new head, since {source} has none for these labels.")
            continue
        if changed_keys:
            log.info(f"{name}: a new head. To keep that of {source}, set {' '.join(changed_keys)}.")
            continue

        old_head = saved.encoder.head(old_spec.name)
        new_head = encoder.head(name)
        if name in kept:
            new_head.load_state_dict(old_head.state_dict())
            log.info(f"{name}: continuing with the head of {source}.")
            continue

        is_carried_over = False
        if isinstance(new_task, ClassTask):
            is_carried_over = carry_over(old_head, new_head, new_task, shared)
        if is_carried_over:
            log.info(f"{name}: continuing with what the head of {source} knows of {len(shared):,} classes.")
        else:
            log.info(f"{name}: a new head, since {source} has none for these labels.")
    return encoder


def _copy_all_but_heads(saved: SavedModel, settings: ModuleSettings, tasks: list[TaskSpec]) -> Encoder:
    """Build the run's encoder with the saved backbone, and the saved pooling and neck if they still apply."""
    start = saved.spec
    if not start.pooling_for(settings.model.name):
        if start.pipeline and (start.pipeline.neck or start.pipeline.default_prompt):
            log.info(
                f"Training starts from {settings.init_from} without the layers after its pooling, "
                "or its prompt."
            )
        start = start.bare()

    spec = spec_for_run(start, settings, tasks)
    encoder = build(spec, Tokenizer(saved.encoder.tokenizer.backend, spec.max_length))
    encoder.backbone.load_state_dict(saved.encoder.backbone.state_dict())
    if encoder.pooling and saved.encoder.pooling and saved.spec.pooling == settings.pooling:
        encoder.pooling.load_state_dict(saved.encoder.pooling.state_dict())
    if start.pipeline:
        encoder.neck.load_state_dict(saved.encoder.neck.state_dict())
    return encoder


def _changed_head_keys(saved: ModelSpec, settings: ModuleSettings) -> list[str]:
    """List the changed settings that keep a run from reusing the saved heads, as `key=old value`."""
    old = _head_keys(saved.model, saved.head, saved.pooling)
    new = _head_keys(settings.model.name, settings.head, settings.pooling)
    return [f"{key}={show(old.get(key))}" for key in old | new if old.get(key) != new.get(key)]


def _head_keys(model: str, head: HeadSettings, pooling: Component | None) -> dict[str, Any]:
    """Collect the settings that decide what a head's weights mean, by their dotted keys."""
    keys: dict[str, Any] = {"model": model, "head": head.model_dump(exclude={"dropout"}), "pooling": {}}
    keys["head"]["prototypes"] = bool(head.prototypes)
    if pooling:
        keys["pooling"] = pooling.model_dump()
    return flatten(keys)
