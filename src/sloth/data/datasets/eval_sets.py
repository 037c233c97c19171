"""Reading the named sets of `dataset.eval`, which a run's saved model is scored on.

They are read before training, so that a mistake in one costs no time. They are no part of a `Dataset` or of
the plan, so nothing that trains or selects a model can see them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sloth.config.settings import DatasetSettings
from sloth.console import silenced
from sloth.data.collection import Collection
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.label_choice import find_label_columns
from sloth.data.datasets import beir
from sloth.data.datasets.from_settings import read_options
from sloth.data.datasets.scored_files import LabelledRows, read_collection, read_labelled
from sloth.data.labels.kinds import kind_named
from sloth.data.tables import ReadOptions, Table, open_table
from sloth.errors import SlothError
from sloth.runtime.decoding import make_decoder
from sloth.runtime.task_spec import TaskSpec


class EvalSet(NamedTuple):
    """An extra evaluation set from `dataset.eval`, with the task that is scored on it.

    Attributes:
        name: The name that its scores are stored under.
        task: The model's task that answers it. None compares a siamese model's vectors.
        spec: The task as the set poses it.
        data: Its rows or, for a ranking, its queries and documents.
    """

    name: str
    task: str | None
    spec: TaskSpec
    data: LabelledRows | Collection

    def checksum(self) -> str:
        """Return a checksum of the set's rows, which tells whether two runs were scored on the same."""
        if isinstance(self.data, Collection):
            return self.data.as_examples().checksum()
        return self.data.known.checksum()


def read_eval_sets(settings: DatasetSettings, tasks: Sequence[TaskSpec], is_siamese: bool) -> list[EvalSet]:
    """Read every set of `dataset.eval`, and decide which of a run's tasks answers it.

    Args:
        settings: The `dataset` settings.
        tasks: The run's tasks.
        is_siamese: Whether the model has sentence vectors, which can answer a set that no task does.

    Returns:
        The sets, in the user's order. A file with the label columns of several tasks gives a set for each,
        named `NAME-TASK`.

    Raises:
        SlothError: If a file is missing, or cannot be read as any one of the tasks.
    """
    options = read_options(settings).for_another_file()
    tasks = list({task.name: task for task in tasks}.values())  # several data sets may feed one task
    eval_sets: list[EvalSet] = []
    for name, path in settings.eval.items():
        # A set may say which task it is for, by beginning with that task's name.
        named = [task for task in tasks if f"{name}-".startswith(f"{task.name}-")]
        candidates = sorted(named, key=lambda task: len(task.name))[-1:] or tasks
        try:
            if beir.is_beir(path):
                eval_sets.append(_read_beir_folder(name, path, candidates, is_siamese, options))
            else:
                eval_sets += _read_table(name, open_table(path, options), candidates, is_siamese, options)
        except SlothError as error:
            raise SlothError(f"dataset.eval.{name}: {error}") from None

    names = [eval_set.name.casefold() for eval_set in eval_sets]  # each becomes the name of a file
    for name in names:
        if names.count(name) > 1:
            raise SlothError(f"Two sets of dataset.eval would be named {name}. Rename one of them.")
    return eval_sets


def _read_beir_folder(
    name: str, path: str, tasks: Sequence[TaskSpec], is_siamese: bool, options: ReadOptions
) -> EvalSet:
    rankers = [task for task in tasks if kind_named(task.kind).has_queries]
    if not (rankers or is_siamese):
        rankers = [task for task in tasks if task.is_pair and make_decoder(task).size == 1]
        if not rankers:
            raise SlothError(
                f"{Path(path).name} is a BEIR folder, and this model cannot rank. Set model=sbert."
            )
    if len(rankers) > 1:
        raise _unclear_task_error(name, rankers)

    task_name = None
    posed = beir.TASK
    if rankers:
        task_name = rankers[0].name
        if kind_named(rankers[0].kind).has_queries:
            posed = rankers[0]
    return EvalSet(name, task_name, *read_collection(path, posed, options))


def _read_table(
    name: str, table: Table, tasks: Sequence[TaskSpec], is_siamese: bool, options: ReadOptions
) -> list[EvalSet]:
    if is_siamese:
        similarity_task = _similarity_task(table, tasks, options)
        if similarity_task:
            return [_read_for_task(name, table, similarity_task, options)._replace(task=None)]

    if len(tasks) > 1:
        tasks = _tasks_of_table(name, table, tasks, options)
    if len(tasks) == 1:
        return [_read_for_task(name, table, tasks[0], options)]
    return [_read_for_task(f"{name}-{task.name}", table, task, options) for task in tasks]


def _similarity_task(table: Table, tasks: Sequence[TaskSpec], options: ReadOptions) -> TaskSpec | None:
    """Describe a table of graded pairs, such as STS, if none of the tasks predicts such grades.

    A model that was trained on NLI or by a contrastive loss is scored on these by the cosine of its vectors.
    """
    if any(task.is_pair and task.kind == "regression" for task in tasks):
        return None
    with suppress(SlothError), silenced(warnings_too=True):
        examples = ExampleTable.infer(table, None, None, options)
        posed = examples.infer_task()
        if not (posed.is_pair and posed.kind == "regression"):
            return None
        # Whole numbers may be a ranking's grades, and any others may be some task's classes.
        fractions = {label for label in examples.read_labels(posed) if isinstance(label, float) and label % 1}
        if fractions.difference(*(task.classes for task in tasks)):
            return replace(posed, name="cosine", activation="identity", metric="spearman")
    return None


def _tasks_of_table(
    name: str, table: Table, tasks: Sequence[TaskSpec], options: ReadOptions
) -> list[TaskSpec]:
    """Choose the tasks to score on a table: those whose label column it has, or the one that fits it."""
    labelled = []
    if table.has_header:
        labelled = [
            task for task in tasks if task.label_column and find_label_columns(table, task.label_column)
        ]
    if labelled and len({task.label_column for task in labelled}) == len(labelled):
        return labelled

    readers = []
    refusals = []
    for task in labelled or tasks:
        try:
            with silenced(warnings_too=True):
                data = _read_for_task(name, table, task, options).data
        except SlothError as error:
            refusals.append(f"\n  {task.name}: {error}")
            continue
        if isinstance(data, LabelledRows) and data.unknown:
            refusals.append(f"\n  {task.name}: it lacks some of the file's classes.")
        else:
            readers.append(task)

    if len(readers) > 1:
        raise _unclear_task_error(name, readers)
    if not readers:
        raise SlothError(
            f"{table.name} suits none of the tasks. To choose one anyway, name the set TASK-{name}."
            + "".join(refusals)
        )
    return readers


def _read_for_task(name: str, table: Table, task: TaskSpec, options: ReadOptions) -> EvalSet:
    if not kind_named(task.kind).has_queries:
        examples = ExampleTable.for_task(table, task, None, options).find_label(task)
        return EvalSet(name, task.name, task, read_labelled(examples, task, {}))

    posed, collection = read_collection(table, task, options)
    has_choice = any(len(grades) > 1 for grades in collection.grades)
    if not collection.grades or (collection.is_closed and not has_choice):
        raise SlothError(
            f"{table.name} has nothing to rank. Its queries need a relevant document and others beside it."
        )
    return EvalSet(name, task.name, posed, collection)


def _unclear_task_error(name: str, tasks: Sequence[TaskSpec]) -> SlothError:
    return SlothError(
        f"It could be for {' or '.join(task.name for task in tasks)}. "
        f"Begin its name with the task's, as in +dataset.eval.{tasks[0].name}-{name}=FILE."
    )
