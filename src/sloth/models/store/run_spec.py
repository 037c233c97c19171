"""Applying a run's settings to the description of the model that it starts from."""

from typing import TypeVar

from sloth.config.settings import LongTexts, ModuleSettings
from sloth.errors import SlothError
from sloth.models.backbones.backbone import dropout_keys
from sloth.models.spec import ModelSpec
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec

Spec = TypeVar("Spec", bound=ModelSpec)


def spec_for_run(start: Spec, settings: ModuleSettings, tasks: list[TaskSpec]) -> Spec:
    """Describe the encoder that a run trains.

    Args:
        start: The checkpoint or saved model that the run starts from.
        settings: The run's settings.
        tasks: The run's tasks.

    Returns:
        A copy of `start` with the run's tasks, head, dropout, length and prompts. What an earlier run
        learnt of its data beside the weights, such as its blends, is dropped.

    Raises:
        SlothError: If `max_length` is more than the backbone can read.
    """
    architecture = start.architecture
    dropout = settings.backbone.dropout
    if dropout is not None:
        architecture = architecture.model_copy(update=dict.fromkeys(dropout_keys(architecture), dropout))

    max_length = settings.max_length or start.max_length
    if max_length > architecture.max_length:
        raise SlothError(
            f"max_length={max_length} is more than this backbone's {architecture.max_length} positions."
        )
    return start.replace(
        model=settings.model.name,
        architecture=architecture,
        head=settings.head,
        pooling=settings.pooling,
        tasks=tasks,
        max_length=max_length,
        long_texts=_long_texts(start, settings),
        both_orders=settings.pairs.both_orders,
        pipeline=_with_prompts(start.pipeline, settings),
        blends={},
        lexicon=None,
        word_counts={},
    )


def _long_texts(start: ModelSpec, settings: ModuleSettings) -> LongTexts:
    if settings.long_texts != "auto":
        return settings.long_texts
    if start.long_texts == "windows":
        return "windows"
    if settings.max_length:
        return "cut"
    return "auto"


def _with_prompts(pipeline: Pipeline | None, settings: ModuleSettings) -> Pipeline | None:
    """Put the query and document prompts that the settings give in place of the starting model's."""
    prompts = {"query": settings.ranking.query_prompt, "document": settings.ranking.document_prompt}
    given = {side: prompt for side, prompt in prompts.items() if prompt is not None}
    if not given:
        return pipeline
    pipeline = pipeline or Pipeline()
    return pipeline.model_copy(update={"prompts": pipeline.prompts | given})
