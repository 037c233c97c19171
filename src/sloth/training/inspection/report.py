"""How a file is read and what is wrong with it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sloth.config.composing import compose_settings
from sloth.config.keywords import as_overrides
from sloth.console import log, silenced
from sloth.data.columns.column_types import with_column_types
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.fields import PossibleLeakError, with_one_text, with_useful_fields
from sloth.data.columns.reserved import FIND_COLUMNS, SplitColumns, read_divided
from sloth.data.datasets.beir import is_beir
from sloth.data.datasets.health import (
    Health,
    Lengths,
    check_health,
    describe_labels,
    describe_lengths,
    list_problems,
    measure_lengths,
)
from sloth.data.examples import Dataset, Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.tables import DETECT, ReadOptions, Source, cell_text, count_of
from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture
from sloth.models.planning.cost import cpu_speed, in_words
from sloth.models.planning.draft import Choice
from sloth.models.planning.plan import Plan, plan
from sloth.models.planning.start import choose_start
from sloth.models.store.hub import AUTO, locate, presets
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import characters_in, in_chunks
from sloth.training.inspection.splitting import Splitting

SHOWN_EXAMPLES = 5
SHOWN_CHARS = 70


@dataclass(frozen=True)
class Inspection:
    loaded: ExampleTable
    task: TaskSpec | None  # None if there are no labels to learn from
    examples: Examples
    health: Health
    problems: list[str]
    plan: list[Choice]  # of a default run on the file; empty if there could be none
    splitting: Splitting

    @property
    def label(self) -> str | None:
        return self.loaded.label_name or None

    def first_examples(self) -> list[dict[str, Any]]:
        shown = self.examples.take(range(min(SHOWN_EXAMPLES, len(self.examples))))
        labels: Sequence[Label | None] = shown.labels or [None] * len(shown)
        rows = zip(shown.ids, shown.texts, labels, strict=True)
        return [{"id": name, "text": list(texts), "label": label} for name, texts, label in rows]

    def as_json(self) -> dict[str, Any]:
        table, health = self.loaded.table, self.health
        dev = {"rows": health.dev_rows, "overlap": len(health.overlap), "shared_texts": health.shared_texts}
        dev["near_duplicates"] = len(self.splitting.near_duplicates.in_dev)
        dev["shared_groups"] = len(health.shared_groups)
        return {
            "file": table.name,
            "read_as": {**table.read_as, "header": table.has_header},
            "notes": table.notes,
            "columns": table.columns,
            "rows": len(self.loaded.rows),
            "labelled_rows": len(self.examples) if self.task else 0,
            "text": self.loaded.text_names,
            "fields": list(self.task.fields if self.task else ()),
            "label": self.label,
            "kind": self.task.kind if self.task else None,
            "classes": health.classes,
            "scores": health.scores,
            "lengths": asdict(health.lengths),
            "empty_texts": len(health.empty_texts),
            "duplicates": len(health.duplicates),
            "conflicts": len(health.conflicts),
            **self.splitting.as_json(),
            "dev": None if health.dev_rows is None else dev,
            "problems": self.problems,
            "plan": [choice._asdict() for choice in self.plan],
            "examples": self.first_examples(),
        }

    def as_lines(self, has_suspects: bool = False) -> list[str]:
        table, health = self.loaded.table, self.health
        read_as = {**table.read_as, "header": table.has_header}
        unlabelled = max(len(self.loaded.rows) - len(self.examples), 0)
        facts = {
            "File": table.name,
            "Read as": ", ".join(f"{key} {cell_text(value)}" for key, value in read_as.items()),
            "Rows": f"{len(self.loaded.rows):,}" + (f", {unlabelled:,} with no label" if unlabelled else ""),
            "Columns": ", ".join(table.columns),
            "Text": " and ".join(self.loaded.text_names),
            "Fields": self.task and ", ".join(self.task.fields),
            "Label": self.label or "none",
            "Kind": self.task and make_label_kind(self.task).summary(),
            **self.splitting.facts(),
            "Balance": describe_labels(health),
            "Lengths": describe_lengths(health.lengths),
            "Dev": health.dev_rows
            and f"{count_of(health.dev_rows, 'row')}, {health.shared_texts:,} sharing a text with train",
        }
        lines = [f"{name:<9}{value}" for name, value in facts.items() if value]
        lines += ["", "First rows"]
        for example in self.first_examples():
            texts = " | ".join(map(excerpt, example["text"]))
            lines.append(f"  {texts}" + (f" -> {cell_text(example['label'])}" if self.task else ""))
        if self.plan:
            lines += [
                "",
                "Plan",
                *(f"  {key:<20}{cell_text(value)} ({why})" for key, value, why in self.plan),
            ]
        if self.problems or not has_suspects:
            lines += ["", "Problems" if self.problems else "No problems found."]
        return lines + [f"  {problem}" for problem in self.problems]


def excerpt(text: str) -> str:
    """Quoted, so that line breaks and control characters show."""
    return repr(text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}...")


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
    """Read a file as training would, and report on it. A file without labels is no mistake here.

    Args:
        source: The train file.
        dev: A dev file to check against it. Without one, the rows that a split column marks as dev are.
        text: The text columns, or None to infer them.
        label: The label columns, or None to infer them.
        kind: The kind of task, or None to infer it.
        split_columns: Which columns hold groups, times and splits.
        options: How to read the files.
        backbone: Whose tokens to count, and whom to plan for.
        max_length: The number of tokens past which a row counts as truncated.

    Raises:
        SlothError: If a file cannot be read.
    """
    if isinstance(source, str) and is_beir(source):
        raise SlothError(
            f"{source} is a BEIR folder, which training and evaluate check. Inspect one of its files."
        )
    divided = read_divided(
        source, split_columns, text=text, label=label, options=options, kind=kind, fields="auto"
    )
    whole = divided.train
    if not text:
        whole = with_one_text(whole, kind)
    loaded, *other_tasks = whole.by_task()
    if other_tasks:
        log.info(f"Each label column is a task. This shows the first, {loaded.label_name}.")
    task, problems = _infer_task(loaded, kind, whole.label or ())
    examples = loaded.labelled(task) if task else loaded.unlabelled()

    tables = [loaded.table]
    dev_examples = None
    if dev is not None:
        bare_texts = TaskSpec("file", "mlm", tuple(loaded.text_names), "", group_column=loaded.group_name)
        loaded_dev = loaded.companion(dev, task or bare_texts)
        tables.append(loaded_dev.table)
        dev_examples = _read_dev(loaded_dev, task)
    elif divided.dev:
        dev_examples = _read_dev(replace(divided.dev, text=loaded.text, label=loaded.label, task=task), task)

    texts = examples.texts
    if task:
        texts = [task.full_texts(row) for row in texts]
    backbone_name, lengths = _measure(texts, backbone, max_length)
    choices: list[Choice] = []
    if task and backbone_name:
        labelled_dev = dev_examples if dev_examples and dev_examples.labels else None
        dataset = Dataset("file", task, examples, labelled_dev)
        try:
            default_plan = _default_plan(dataset, backbone_name if backbone else AUTO, max_length)
            choices = default_plan.choices
            settings = default_plan.settings
            if settings.long_texts == "windows":
                _, lengths = _measure(texts, settings.backbone.name, settings.max_length, has_windows=True)
        except SlothError as error:
            problems.append(f"Training would stop: {error}")

    health = check_health(examples, dev_examples, task, lengths)
    splitting = Splitting.of(divided, examples, dev_examples)
    doubts = [f"Check: {table.name}: {doubt}." for table in tables for doubt in table.doubts]
    problems = doubts + problems + list_problems(health) + splitting.problems()
    return Inspection(loaded, task, examples, health, problems, choices, splitting)


def _infer_task(
    loaded: ExampleTable, kind: str | None, label_columns: Sequence[int]
) -> tuple[TaskSpec | None, list[str]]:
    """Return the task that a table poses, if it poses one, and what would keep a run from learning it."""
    if not loaded.poses_ranking(kind):
        if loaded.label is None:
            return None, []
        if not kind and len(loaded.label_column.counts) < 2:
            return None, [f"Nothing to learn: {loaded.label_column.name} has fewer than two values."]
    task = replace(loaded.infer_task(kind), group_column=loaded.group_name)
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
    keys = {"backbone.name": backbone, "max_length": max_length}
    settings = compose_settings(["dataset=file", *as_overrides(keys)])
    with silenced():  # the choices say what a run would
        start = choose_start(settings, [dataset], None, speed := cpu_speed())
        made = plan(settings, [dataset], start, speed=speed)
    named = (
        [] if start.reason else [Choice("backbone.name", backbone, "to plan for another, pass --backbone")]
    )
    time = Choice("time", f"about {in_words(made.seconds())}", "on this CPU")
    return replace(made, choices=[*named, *made.choices, time])


def _measure(
    rows: Sequence[Texts], backbone: str | None, max_length: int | None, has_windows: bool = False
) -> tuple[str | None, Lengths]:
    """With the backbone whose tokens they count, if there is one."""
    from sloth.models.store.tokenizer_files import read_tokenizer

    try:
        name = presets().get(backbone, backbone) if backbone else _downloaded_default()
        folder = locate(name)
        max_length = max_length or read_architecture(folder).max_length
        tokenizer = read_tokenizer(folder, max_length)
    except SlothError as error:
        log.info(f"Lengths are in words, not tokens, and there is no plan. {error}")
        return None, measure_lengths([sum(len(text.split()) for text in row) for row in rows], "words", None)
    chunks = in_chunks(rows, characters_in)
    lengths = [tokenizer.length(row) for chunk in chunks for row in tokenizer.tokenize(chunk)]
    return name, measure_lengths(lengths, "tokens", max_length, has_windows)


def _downloaded_default() -> str:
    """A look at a file should not wait for the network, unless the user names a backbone."""
    from huggingface_hub import try_to_load_from_cache

    name = presets()["minilm"]
    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        raise SlothError("The default backbone is not downloaded yet: pass --backbone minilm to fetch it.")
    return name
