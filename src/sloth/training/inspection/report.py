"""Reading a file as training would, and collecting what is wrong with it."""

from collections.abc import Sequence
from dataclasses import replace

from sloth.config.composing import compose_settings
from sloth.config.keywords import as_overrides
from sloth.console import log, silenced
from sloth.data.columns.column_types import with_column_types
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.fields import PossibleLeakError, with_one_text, with_useful_fields
from sloth.data.columns.record_pairs import RecordColumns
from sloth.data.columns.reserved import FIND_COLUMNS, SplitColumns, read_divided
from sloth.data.datasets.beir import is_beir
from sloth.data.datasets.health import Lengths, check_health, list_problems, measure_lengths
from sloth.data.examples import Dataset, Examples
from sloth.data.tables import DETECT, ReadOptions, Source
from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture
from sloth.models.planning.cost import in_words
from sloth.models.planning.draft import Choice
from sloth.models.planning.plan import Plan, plan
from sloth.models.planning.speed import machine_speed
from sloth.models.planning.start import choose_start
from sloth.models.store.hub import AUTO, locate, presets
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import characters_in, in_chunks
from sloth.training.inspection.result import Inspection
from sloth.training.inspection.splitting import Splitting


def inspect_file(
    source: Source,
    dev: Source | None = None,
    *,
    text: Sequence[str] | None = None,
    label: str | None = None,
    kind: str | None = None,
    split_columns: SplitColumns = FIND_COLUMNS,
    options: ReadOptions = DETECT,
    backbone: str | None = None,
    max_length: int | None = None,
) -> Inspection:
    """Read a file as training would, and report on it. The file need not have labels.

    Args:
        source: The train file.
        dev: A dev file to check against it. The default is the rows that a split column marks as dev.
        text: The text columns, or None to infer them.
        label: The label columns, or None to infer them.
        kind: The kind of task, or None to infer it.
        split_columns: Which columns hold groups, times and splits.
        options: How to read the files.
        backbone: The backbone to count tokens and to plan a run with.
        max_length: The number of tokens past which a row counts as truncated.

    Returns:
        The report, which can be printed as text or as JSON.

    Raises:
        SlothError: If a file cannot be read.
    """
    if isinstance(source, str) and is_beir(source):
        raise SlothError(
            f"{source} is a BEIR folder, which training and evaluate check. Inspect one of its files."
        )
    divided = read_divided(
        source,
        split_columns,
        text=text,
        label=label,
        options=options,
        kind=kind,
        fields="auto",
        records=None if text else "auto",
    )
    all_tasks = divided.train
    if not (text or divided.records):
        all_tasks = with_one_text(all_tasks, kind)
    loaded, *other_tasks = all_tasks.by_task()
    if other_tasks:
        log.info(f"Each label column is a task. This shows the first, {loaded.label_name}.")

    task, problems = _infer_task(loaded, kind, all_tasks.label or (), divided.records)
    if task:
        examples = loaded.labelled(task)
        texts = [task.full_texts(row) for row in examples.texts]
    else:
        examples = loaded.unlabelled()
        texts = examples.texts

    tables = [loaded.table]
    dev_examples = None
    if dev is not None:
        texts_only = TaskSpec("file", "mlm", tuple(loaded.text_names), "", group_column=loaded.group_name)
        loaded_dev = loaded.companion(dev, task or texts_only)
        tables.append(loaded_dev.table)
        dev_examples = _read_dev(loaded_dev, task)
    elif divided.dev:
        loaded_dev = replace(divided.dev, text=loaded.text, label=loaded.label, task=task)
        dev_examples = _read_dev(loaded_dev, task)

    counted_with, lengths = _measure_lengths(texts, backbone, max_length)
    choices: list[Choice] = []
    if task and counted_with:
        labelled_dev = None
        if dev_examples and dev_examples.labels:
            labelled_dev = dev_examples
        dataset = Dataset("file", task, examples, labelled_dev)
        try:
            default_plan = _default_plan(dataset, counted_with if backbone else AUTO, max_length)
            choices = default_plan.choices
            settings = default_plan.settings
            if settings.long_texts == "windows":
                _, lengths = _measure_lengths(
                    texts, settings.backbone.name, settings.max_length, has_windows=True
                )
        except SlothError as error:
            problems.append(f"Training would stop: {error}")

    health = check_health(examples, dev_examples, task, lengths)
    splitting = Splitting.of(divided, examples, dev_examples)
    doubts = [f"Check: {table.name}: {doubt}." for table in tables for doubt in table.doubts]
    problems = doubts + problems + list_problems(health) + splitting.problems()
    return Inspection(loaded, task, examples, health, problems, choices, splitting)


def _infer_task(
    loaded: ExampleTable, kind: str | None, label_columns: Sequence[int], records: RecordColumns | None
) -> tuple[TaskSpec | None, list[str]]:
    """Return the task that a table poses, if it poses one, and what would keep a run from learning it."""
    if not loaded.poses_ranking(kind):
        if loaded.label is None:
            return None, []
        if not kind and len(loaded.label_column.counts) < 2:
            return None, [f"Nothing to learn: {loaded.label_column.name} has fewer than two values."]
    task = replace(loaded.infer_task(kind), group_column=loaded.group_name)
    if records:
        return with_column_types(records.added_to(task), loaded.table, loaded.rows), []
    problems = []
    try:
        task = with_useful_fields(loaded, task, label_columns)
    except PossibleLeakError as error:
        problems.append(f"Training would stop: {error}")
    return with_column_types(task, loaded.table, loaded.rows), problems


def _read_dev(loaded: ExampleTable, task: TaskSpec | None) -> Examples:
    if task and loaded.label is not None and any(loaded.label_column.texts):
        return loaded.labelled(task)
    return loaded.unlabelled()


def _default_plan(dataset: Dataset, backbone: str, max_length: int | None) -> Plan:
    """Plan a run with the default settings, and add its backbone and its duration to the choices."""
    keys = {"backbone.name": backbone, "max_length": max_length}
    settings = compose_settings(["dataset=file", *as_overrides(keys)])
    with silenced():  # the report lists the choices, so the planner need not log them
        speed = machine_speed(settings)
        start = choose_start(settings, [dataset], None, speed)
        run_plan = plan(settings, [dataset], start, speed=speed)

    choices = []
    if not start.reason:  # the planner lists the backbone only if it chose it
        choices.append(Choice("backbone.name", backbone, "to plan for another, pass --backbone"))
    choices += run_plan.choices
    choices.append(Choice("time", f"about {in_words(run_plan.seconds())}", "on this CPU"))
    return replace(run_plan, choices=choices)


def _measure_lengths(
    rows: Sequence[Texts], backbone: str | None, max_length: int | None, has_windows: bool = False
) -> tuple[str | None, Lengths]:
    """Measure the rows in a backbone's tokens, or in words if no backbone is at hand.

    Returns:
        The name of the backbone whose tokens were counted, or None for words, and the lengths.
    """
    from sloth.models.store.tokenizer_files import read_tokenizer

    try:
        if backbone:
            name = presets().get(backbone, backbone)
        else:
            name = _default_backbone_if_cached()
        folder = locate(name)
        max_length = max_length or read_architecture(folder).max_length
        tokenizer = read_tokenizer(folder, max_length)
    except SlothError as error:
        log.info(f"Lengths are in words, not tokens, and there is no plan. {error}")
        word_counts = [sum(len(text.split()) for text in row) for row in rows]
        return None, measure_lengths(word_counts, "words", None)

    token_counts = []
    for chunk in in_chunks(rows, characters_in):
        token_counts += [tokenizer.length(row) for row in tokenizer.tokenize(chunk)]
    return name, measure_lengths(token_counts, "tokens", max_length, has_windows)


def _default_backbone_if_cached() -> str:
    """Return the default backbone's hub id, or raise `SlothError` if it is not downloaded yet."""
    from huggingface_hub import try_to_load_from_cache

    name = presets()["minilm"]
    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        raise SlothError("The default backbone is not downloaded yet: pass --backbone minilm to fetch it.")
    return name
