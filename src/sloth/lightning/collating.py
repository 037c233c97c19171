"""Turning rows into the batches that a module reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sloth.config.settings import ModuleSettings
from sloth.data.batch import Batch
from sloth.errors import SlothError, suggest
from sloth.lightning.arguments import to_python
from sloth.lightning.chunking import chunking_for
from sloth.models.encoders import Encoder
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow

NOT_COLLATED = (
    "A sloth module reads what module.collate(rows) gives. A DataLoader needs collate_fn=module.collate."
)


class Collator:
    """Tokenizes rows and packs them into batches for one module, which has it as `module.collator`.

    The module's encoder decides the layout of a pair: one joined sequence for a cross-encoder, and two
    sequences for a siamese model. So the same DataModule serves both.

    Args:
        encoder: The network that will read the batches.
        settings: Its module's settings.
    """

    def __init__(self, encoder: Encoder, settings: ModuleSettings) -> None:
        self.encoder = encoder
        self.settings = settings

    def __call__(self, rows: Sequence[Any], task: str | None = None) -> Batch:
        """Make a batch of the rows of a user's own DataLoader.

        Args:
            rows: Tuples (text, label) or (first, second, label), dicts, or bare texts. Labels are optional.
            task: The rows' task. It is needed only if the module has several.

        Returns:
            The batch, on the CPU.

        Raises:
            SlothError: If the task is unknown, or if a row or a label does not suit it.
        """
        name = self._task_named(task)
        if isinstance(rows, str) or not len(rows):
            raise SlothError("collate takes a list of one or more rows.")
        problem = self.encoder.tasks[name]
        texts, cells = zip(*(_read_row(row, problem.spec) for row in rows), strict=True)
        labels = problem.label_kind.read_labels(cells)

        query_count = 0
        if problem.has_queries:
            query_count = len({row[0] for row in texts})
        masking_seed = 0
        if problem.reads_tokens:
            masking_seed = int(torch.randint(2**62, ()))
        return self.pack_in_chunks(
            name,
            self.tokenize(name, texts),
            query_count,
            texts=texts,
            labels=labels,
            targets=problem.targets(labels) if labels else None,
            seed=masking_seed,
        )

    def tokenize(self, task: str, texts: Sequence[Texts]) -> list[TokenRow]:
        """Return the token ids of each text of each row, without special tokens."""
        return self.encoder.tokenize(task, texts)

    def pack(self, task: str, rows: Sequence[TokenRow], **fields: Any) -> Batch:
        """Lay tokenized rows end to end in a batch. `fields` are further fields of the `Batch`."""
        return self.encoder.pack(task, rows, **fields)

    def pack_in_chunks(self, task: str, rows: Sequence[TokenRow], query_count: int, **fields: Any) -> Batch:
        """Pack a batch for training, split into chunks if its activations would not fit in memory."""
        chunking = chunking_for(self.encoder, self.settings, task, rows, query_count)
        return self.pack(task, rows, chunking=chunking, **fields)

    def with_targets(self, batch: Batch) -> Batch:
        """Return the batch with its labels as a tensor of targets, or raise `SlothError` if it has none."""
        self.check_batch(batch)
        if batch.targets is not None:
            return batch
        task = self.encoder.tasks[batch.task]
        if not batch.labels:
            raise SlothError(
                "Rows to train on or to score need a label: last in a tuple, or as "
                f"{task.spec.label_column!r} in a dict. For rows without, use trainer.predict."
            )
        return batch._replace(targets=task.targets(batch.labels).to(self.encoder.device))

    def check_batch(self, batch: Any) -> None:
        """Raise `SlothError` unless this is a batch of one of the module's tasks."""
        if not isinstance(batch, Batch):
            raise SlothError(NOT_COLLATED)
        if batch.task not in self.encoder.tasks:
            raise SlothError(f"This batch is of another module's task, {batch.task}. Use this one's collate.")

    def check_can_read(self, spec: TaskSpec) -> None:
        """Raise `SlothError` unless the module has a task that matches the data's name, texts and labels."""
        tasks = self.encoder.tasks
        if spec.name not in tasks:
            problem = f"The data feeds the task {spec.name}, and the module has only {', '.join(tasks)}"
        elif not tasks[spec.name].label_kind.can_read(spec):
            problem = f"The data's {spec.name} has other labels or texts than the module's"
        else:
            return
        raise SlothError(
            f"{problem}. Build the module from data.tasks, with init_from to start from a saved model."
        )

    def _task_named(self, name: str | None) -> str:
        tasks = self.encoder.tasks
        if name is None and len(tasks) == 1:
            return next(iter(tasks))
        if name is None or name not in tasks:
            hint = suggest(name or "", tasks)
            raise SlothError(f"Name one of the module's tasks: collate(rows, task=...). {hint}")
        return name


def batches_in(given: Any) -> list[Batch]:
    """Return the batches of a training step. With several loaders, Lightning gives a list or dict of them."""
    if isinstance(given, Mapping):
        parts = list(given.values())
    elif type(given) in (list, tuple):  # a Batch is a subclass of tuple
        parts = list(given)
    else:
        parts = [given]
    batches = [part for part in parts if part is not None]  # a loader that has run out gives None
    if not (batches and all(isinstance(batch, Batch) for batch in batches)):
        raise SlothError(NOT_COLLATED)
    return batches


def _read_row(row: Any, spec: TaskSpec) -> tuple[Texts, Any]:
    """Split a row into its texts and its label, which is None if it has none."""
    columns = [*spec.text_columns, spec.label_column]
    cells: list[Any]
    if isinstance(row, Mapping):
        cells = [row.get(column) for column in columns]
    elif isinstance(row, list | tuple):
        cells = list(row)
    else:
        cells = [row]
    if cells and isinstance(cells[0], list | tuple):  # ((first, second), label)
        cells = [*cells[0], *cells[1:]]

    text_count = len(spec.text_columns)
    texts = cells[:text_count]
    labels = cells[text_count:]
    if len(texts) < text_count or len(labels) > 1 or not all(isinstance(text, str) for text in texts):
        raise SlothError(
            f"A row of {spec.name} is ({', '.join(columns)}), or a dict with those keys; each text is a str, "
            f"and the label may be left out. This is not one: {row!r:.200}"
        )
    return tuple(texts), to_python(labels[0]) if labels else None
