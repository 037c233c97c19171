"""Starting a run from a pre-trained checkpoint."""

from sloth.config.settings import ModuleSettings
from sloth.console import log
from sloth.models.backbones.weights import load_parameters
from sloth.models.encoders import Encoder
from sloth.models.store.checkpoint_encoder import Pretrained
from sloth.models.store.hub import locate
from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.pretrained_spec import PretrainedSpec
from sloth.models.store.run_spec import spec_for_run
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec


def encoder_from_pretrained(settings: ModuleSettings, tasks: list[TaskSpec]) -> Encoder:
    """Build a run's encoder from the checkpoint in `backbone.name`, and log which of its parts are kept.

    Args:
        settings: The run's settings.
        tasks: The run's tasks.

    Returns:
        The checkpoint's encoder, with its pooling, neck and head where they keep their meaning in this run.

    Raises:
        SlothError: If the checkpoint cannot be found or read.
    """
    source = settings.backbone.name
    checkpoint = read_pretrained(locate(source), source)
    start = _usable_part(checkpoint, settings)
    left_out = _parts_left_out(checkpoint, is_bare=start is not checkpoint)
    if left_out:
        log.info(f"Training starts from {source} without {' or '.join(left_out)}.")

    pretrained = Pretrained(spec_for_run(start, settings, tasks))
    encoder = pretrained.encoder()
    if settings.head.pooling == "pooler" and not pretrained.pooler:
        log.info(f"{source} has no pooler, so head.pooling=pooler trains a new one.")

    for name, task in encoder.tasks.items():
        if task.reads_tokens:
            _load_mlm_head(encoder, name, pretrained)
        elif start.output_name and name in encoder.kept:
            log.info(f"{name}: continuing with the head of {source}.")
        elif start.output_name:
            outputs = "one score"
            if len(start.labels) > 1:
                outputs = f"the labels {', '.join(start.labels):.200}"
            log.info(f"{name}: a new head, since that of {source} is one linear layer for {outputs}.")
    return encoder


def _usable_part(checkpoint: PretrainedSpec, settings: ModuleSettings) -> PretrainedSpec:
    """Return the whole checkpoint if the run can use it, and otherwise its bare encoder."""
    if not settings.backbone.whole or not checkpoint.pooling_for(settings.model.name):
        return checkpoint.bare()
    has_neck = checkpoint.pipeline and checkpoint.pipeline.neck
    if settings.pooling and has_neck:  # the neck was not trained on the vectors of the user's own pooling
        return checkpoint.bare()
    if checkpoint.has_vectors or checkpoint.head.pooling == settings.head.pooling:
        return checkpoint
    # A classifier is of use only on the pooling that it was trained with.
    return checkpoint.bare().replace(max_length=checkpoint.max_length)


def _parts_left_out(checkpoint: PretrainedSpec, is_bare: bool) -> list[str]:
    """Describe the parts of a checkpoint that the run does not use."""
    parts = list(checkpoint.unsupported)
    if checkpoint.similarity != "cosine":
        parts.append(f"its similarity_fn_name={checkpoint.similarity}")
    if not is_bare:
        return parts

    # Mean pooling and the length limit are not worth naming, because a run has its own.
    pipeline = checkpoint.pipeline or Pipeline()
    if checkpoint.output_name:
        parts.append("its classifier")
    if checkpoint.has_vectors and checkpoint.head.pooling != "mean":
        parts.append(f"its {checkpoint.head.pooling} pooling")
    if checkpoint.has_vectors and pipeline.neck:
        parts.append("the layers after its pooling")
    if any(pipeline.prompts.values()):
        parts.append("its prompts")
    if checkpoint.lowercase:
        parts.append("its lower-casing")
    return parts


def _load_mlm_head(encoder: Encoder, task: str, pretrained: Pretrained) -> None:
    weights = pretrained.mlm_head()
    if not weights:
        log.info("The checkpoint has no masked-language head: training a new one, tied to the embeddings.")
        return
    weights["words.weight"] = encoder.backbone.words.weight.data
    load_parameters(encoder.head(task), weights, "The checkpoint's masked-language head")
    log.info("Using the checkpoint's masked-language head.")
