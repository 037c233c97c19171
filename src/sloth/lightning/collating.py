"""Rows of a user's own DataLoader, as a batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sloth.config.settings import ModuleSettings
from sloth.data.batch import Batch
from sloth.errors import SlothError, suggest
from sloth.lightning.arguments import scalar
from sloth.models.encoders import Chunking, Encoder
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow

NOT_COLLATED = (
    "A sloth module reads what module.collate(rows) gives. A DataLoader needs collate_fn=module.collate."
)
CHUNK_SIZE = 32  # queries
CPU_BYTES, GPU_SHARE = 2**30, 0.25  # for the activations that a step holds at a time
FEWEST_TOKENS = 2048  # A backbone that needs more than those bytes for these has weights to match
BYTES_FOR_A_UNIT, BYTES_FOR_A_SCORE = 64, 9  # that a layer keeps for each token, as measured in fp32


def chunking_for(
    encoder: Encoder, settings: ModuleSettings, task: str, rows: Sequence[TokenRow], queries: int = 0
) -> Chunking:
    """Bounds a step's memory by its tokens, whatever the batch's rows. Only a ranking counts `queries`."""
    if queries and (size := settings.ranking.chunk_size):
        return Chunking(size / queries, math.inf)
    backbone, device, keys = encoder.backbone, encoder.device, settings.backbone
    tokenizer, sequences = encoder.tokenizer, encoder.layouts[task].sequences(rows)
    sequences = tokenizer.windows(sequences)[0] if encoder.has_windows else sequences
    lengths = [min(tokenizer.length(each), tokenizer.max_length) for each in sequences]
    layers = keys.top_layers or backbone.architecture.num_hidden_layers
    layers = 2 if keys.freeze or keys.activation_checkpointing else layers
    each_layer, room = BYTES_FOR_A_UNIT * backbone.width, float(CPU_BYTES)
    if device.type == "cuda":
        room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    elif backbone.has_dropout:  # for which a CPU has no fused attention, and so keeps every score
        each_layer += BYTES_FOR_A_SCORE * backbone.architecture.get("num_attention_heads", 12) * max(lengths)
    most = max(room / (layers * each_layer), FEWEST_TOKENS)
    # Once there are chunks, small ones: each leaves holes in the heap that the next does not quite fit.
    return Chunking(CHUNK_SIZE / queries if queries else 1.0, most if sum(lengths) <= most else most / 4)


def collate(encoder: Encoder, settings: ModuleSettings, rows: Sequence[Any], task: str | None) -> Batch:
    if task is None and len(encoder.tasks) == 1:
        (task,) = encoder.tasks
    if task is None or task not in encoder.tasks:
        raise SlothError(
            f"Name one of the module's tasks: collate(rows, task=...). {suggest(task or '', encoder.tasks)}"
        )
    spec = encoder.tasks[task].spec
    if isinstance(rows, str) or not len(rows):
        raise SlothError("collate takes a list of one or more rows.")
    texts, found = zip(*(_read_row(row, spec) for row in rows), strict=True)
    labels = encoder.tasks[task].read_labels(found)
    queries = len({row[0] for row in texts}) if encoder.tasks[task].has_queries else 0
    tokens = encoder.tokenize(task, texts)
    return encoder.pack(
        task,
        tokens,
        chunking_for(encoder, settings, task, tokens, queries),
        texts=texts,
        targets=encoder.tasks[task].targets(labels) if labels else None,
        labels=labels,
        # Of the tokens that are masked.
        seed=int(torch.randint(2**62, ())) if encoder.tasks[task].reads_tokens else 0,
    )


def batches_in(given: Any) -> list[Batch]:
    """Lightning hands over a list or a dict of batches, if it was given one of loaders."""
    parts = (
        given.values() if isinstance(given, Mapping) else given if type(given) in (list, tuple) else [given]
    )
    batches = [part for part in parts if part is not None]
    if not (batches and all(isinstance(batch, Batch) for batch in batches)):
        raise SlothError(NOT_COLLATED)
    return batches


def check_batch(encoder: Encoder, batch: Any) -> None:
    if not isinstance(batch, Batch):
        raise SlothError(NOT_COLLATED)
    if batch.task not in encoder.tasks:
        raise SlothError(f"This batch is of another module's task, {batch.task}. Use this one's collate.")


def with_targets(encoder: Encoder, batch: Batch) -> Batch:
    check_batch(encoder, batch)
    task = encoder.tasks[batch.task]
    if batch.targets is not None:
        return batch
    if not batch.labels:
        raise SlothError(
            "Rows to train on or to score need a label: last in a tuple, or as "
            f"{task.spec.label_column!r} in a dict. For rows without, use trainer.predict."
        )
    return batch._replace(targets=task.targets(batch.labels).to(encoder.device))


def _read_row(row: Any, spec: TaskSpec) -> tuple[Texts, Any]:
    columns = [*spec.text_columns, spec.label_column]
    if isinstance(row, Mapping):
        cells: list[Any] = [row.get(column) for column in columns]
    else:
        cells = list(row) if isinstance(row, list | tuple) else [row]
    if cells and isinstance(cells[0], list | tuple):  # ((first, second), label)
        cells[:1] = cells[0]
    count = len(spec.text_columns)
    if len(cells) - count not in (0, 1) or not all(isinstance(text, str) for text in cells[:count]):
        raise SlothError(
            f"A row of {spec.name} is ({', '.join(columns)}), or a dict with those keys; each text is a str, "
            f"and the label may be left out. This is not one: {row!r:.200}"
        )
    return tuple(cells[:count]), scalar(cells[count]) if len(cells) > count else None
