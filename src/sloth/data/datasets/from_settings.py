"""From the `dataset` settings of a run to its data sets: reading them, holding out dev, and cutting down."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from sloth.config.settings import DatasetSettings
from sloth.console import log
from sloth.data.collection import grades_of
from sloth.data.datasets.beir import BeirFolder, is_beir
from sloth.data.datasets.catalog import load_named
from sloth.data.datasets.few_rows import draw_shots
from sloth.data.datasets.from_tables import load_user_datasets, read_examples, task_name
from sloth.data.datasets.trained_on import TrainedOn, can_stand_for
from sloth.data.examples import Dataset, Examples, plain, row_key, row_keys
from sloth.data.splitting import group_by
from sloth.data.tables import ReadOptions, Row, Source, Table
from sloth.data.tables.names import names_label
from sloth.errors import SlothError, dataset_key, import_extra, suggest
from sloth.models.tasks import kind_named, make_task
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

DEV_FRACTION = 0.1
MLM_TASK = TaskSpec("mlm", "mlm", ("text",), "")
DEV_SPLITS = ("validation", "dev", "valid", "val")
HIDDEN = -1  # the label of a row whose answer the publisher keeps


def load_datasets(
    settings: DatasetSettings,
    in_memory: dict[str, Any] | None = None,
    seed: int = 0,
    needs_labels: bool = True,
) -> list[Dataset]:
    return cut_down(read_datasets(settings, in_memory or {}, needs_labels), settings, seed)


def read_datasets(settings: DatasetSettings, in_memory: dict[str, Any], needs_labels: bool) -> list[Dataset]:
    """As their files have them. `in_memory` holds lists or DataFrames that stand in for files."""
    if settings.path and settings.name not in ("file", "hub", "beir"):
        raise SlothError(f"dataset.name={settings.name}: with dataset.path, the name must stay hub or beir.")
    if settings.is_users and (settings.weights or settings.files):
        key = f"weights.{min(settings.weights)}" if settings.weights else "files"
        raise SlothError(
            f"dataset.{key}: dataset={settings.name} cannot be mixed. "
            "Start from dataset=files or a named data set, "
            "and add each of your own with dataset.files.NAME.train=FILE."
        )
    if settings.kind:
        kind_named(settings.kind, labelled=True)
    splits = settings.model_dump(include={"train", "dev", "test", "unlabelled"}) | in_memory
    unlabelled = splits.pop("unlabelled")
    datasets = _load_users(settings, splits, needs_labels) if settings.is_users else _load_named(settings)
    return datasets if unlabelled is None else _with_unlabelled(datasets, unlabelled, read_options(settings))


def read_options(settings: DatasetSettings) -> ReadOptions:
    return ReadOptions(**settings.model_dump(include={key.name for key in fields(ReadOptions)}))


def _load_users(settings: DatasetSettings, splits: dict[str, Any], needs_labels: bool) -> list[Dataset]:
    train, dev, test = splits["train"], splits["dev"], splits["test"]
    if task_name(settings.name) != settings.name:
        raise SlothError(f"A data set cannot be named {settings.name!r}. Try {task_name(settings.name)}.")
    if settings.name == "beir":
        if not settings.path:
            raise SlothError("dataset=beir needs a folder: dataset.path=FOLDER.")
        return [BeirFolder(settings.path).dataset(settings.train or "train", settings.dev)]
    if settings.name == "hub":
        if not settings.path:
            raise SlothError("dataset=hub needs a data set, such as dataset.path=SetFit/sst5.")
        train, dev, test = _open_hub_tables(settings.path, settings.subset, train, dev, test)
    elif train is None:
        raise SlothError(f"There are no rows to train on. Give them with {dataset_key('train', 'FILE')}.")
    elif is_beir(train):
        raise SlothError(f"{train} is a BEIR folder. Train on it with dataset=beir, as its dataset.path.")
    keys = settings.model_dump(include={"name", "text", "label", "fields", "kind", "negatives", "symmetric"})
    options = read_options(settings)
    return load_user_datasets(train, dev, test, **keys, options=options, needs_labels=needs_labels)


def _load_named(settings: DatasetSettings) -> list[Dataset]:
    own = settings.of_files
    datasets = [
        replace(dataset, weight=weight)
        for name, weight in (dict.fromkeys(own, 1.0) | settings.weights).items()
        for dataset in (_load_for_a_mix(own[name]) if name in own else [load_named(name)])
    ]
    if not datasets:
        raise SlothError("dataset=files needs data sets: dataset.files.NAME.train=FILE for each.")
    if len({each.name for each in datasets}) < len(datasets):
        raise SlothError(f"Two data sets have the same name: {', '.join(each.name for each in datasets)}.")
    scored = {dataset.task.name for dataset in datasets if dataset.dev is not None}
    if unscored := [dataset for dataset in datasets if dataset.task.name not in scored]:
        name, task = unscored[0].name, unscored[0].task.name
        raise SlothError(f"{name} has no dev split. Train it beside {task}: dataset.weights.{task}=1.")
    return datasets


def _load_for_a_mix(keys: DatasetSettings) -> list[Dataset]:
    """With a dev set, as a named one has. Two data sets may both have a train.csv."""
    read = _load_users(keys, keys.model_dump(include={"train", "dev", "test"}), needs_labels=True)
    return [
        replace(each, files={f"{keys.name}/{file}": digest for file, digest in each.checksums().items()})
        for each in cut_down(read, keys.model_copy(update={"limit": None}), seed=0)
    ]


def _with_unlabelled(datasets: list[Dataset], source: Source, options: ReadOptions) -> list[Dataset]:
    """The rows go to the data set that the task is scored on, whose dev rows they must not repeat."""
    if len(tasks := dict.fromkeys(each.task.name for each in datasets)) > 1:
        raise SlothError(f"dataset.unlabelled holds rows of one task, and this run has {', '.join(tasks)}.")
    owner = next((each for each in datasets if each.dev), datasets[0])
    rows = read_examples(source, owner.task, labelled=False, options=options)
    files = owner.checksums() | {"unlabelled rows": rows.checksum()}
    return [replace(each, unlabelled=rows, files=files) if each is owner else each for each in datasets]


def cut_down(
    datasets: list[Dataset],
    settings: DatasetSettings,
    seed: int,
    holds_out: bool = True,
    inherited: TrainedOn | None = None,
    evens_out: bool = True,
) -> list[Dataset]:
    """Dev is held out before shots are drawn, so that all runs of a learning curve have the same."""
    if settings.is_users and holds_out:
        fraction, split_seed = settings.dev_fraction or DEV_FRACTION, settings.split_seed
        datasets = _with_shared_dev(
            datasets, lambda each: with_dev(each, fraction, split_seed, inherited, evens_out)
        )
    return [_cut_to_size(each, settings, seed) for each in datasets]


def _with_shared_dev(datasets: list[Dataset], split: Callable[[Dataset], Dataset]) -> list[Dataset]:
    """A row of several tasks is held out for all of them or for none. The smallest task draws first."""
    if len(datasets) < 2 or datasets[0].dev:
        return list(map(split, datasets))

    def keys(rows: Examples | None) -> list[Texts | str]:
        pairs = zip(rows.texts, rows.ids, strict=True) if rows else ()
        return [row_key(texts) if any(texts) else name for texts, name in pairs]

    held, decided = set[Texts | str](), set[Texts | str]()
    for dataset in sorted(datasets, key=lambda each: len(each.train)):
        new = [row for row, key in enumerate(keys(dataset.train)) if key not in decided]
        if 2 * len(new) > len(dataset.train):
            held.update(keys(split(replace(dataset, train=dataset.train.take(new))).dev))
        decided.update(keys(dataset.train))

    def parted(dataset: Dataset) -> Dataset:
        dev = [row for row, key in enumerate(keys(dataset.train)) if key in held]
        return replace(dataset, train=dataset.train.without(dev), dev=dataset.train.take(dev) or None)

    return list(map(parted, datasets))


def _cut_to_size(dataset: Dataset, settings: DatasetSettings, seed: int) -> Dataset:
    if settings.shots:
        dataset = replace(dataset, train=draw_shots(dataset, settings.shots, seed))
    dev, test = (split and sample_rows(split, settings.limit) for split in (dataset.dev, dataset.test))
    cut = replace(dataset, train=sample_rows(dataset.train, settings.limit), dev=dev, test=test)
    if dataset.unlabelled:  # train rows that were cut may come back without their labels; dev's never do
        new = _new_rows(dataset.unlabelled, known=(cut.train, dataset.dev, dataset.test))
        cut = replace(cut, unlabelled=sample_rows(new, settings.limit))
    return cut


def with_dev(
    dataset: Dataset,
    dev_fraction: float = DEV_FRACTION,
    seed: int = 0,
    inherited: TrainedOn | None = None,
    evens_out: bool = True,
) -> Dataset:
    """No row that an earlier model trained on is held out. There is no dev set if too few others are left."""
    if dataset.dev is not None:
        return dataset
    task, give_dev = make_task(dataset.task), f"give {dataset_key('dev', 'FILE')}"
    split = partial(task.split, dataset.train, dev_fraction, seed, evens_out)
    train, dev = split()
    # The usual rows where they will do, so that the run can be compared with the earlier one.
    if inherited and any(inherited.has(dev.texts, dataset.task)):
        unseen, wanted, is_enough = inherited.unseen(dataset.train, dataset.task), len(dev), False
        earlier = f"An earlier model trained on {len(dataset.train) - len(unseen):,} of these rows"
        with suppress(SlothError):
            train, dev = split(set(unseen))
            is_enough = can_stand_for(len(dev), wanted)
        if not is_enough:
            log.info(f"{earlier}, so this run is not scored. For a score, {give_dev}.")
            return dataset
        log.info(f"{earlier}, so dev is drawn from the other {len(unseen):,}.")
    size = f"{len(set(dev.queries)):,} queries" if dev.queries else f"{len(dev):,} rows"
    log.info(f"With no dev set given, {size} are held out as one.")
    if not dev.queries:  # queries are meant to share their documents
        seen = {key for row in train.texts for text in row if (key := plain(text))}
        if shared := sum(not seen.isdisjoint(map(plain, row)) for row in dev.texts):
            log.info(
                f"Texts repeat too much to keep apart: {shared:,} of {len(dev):,} dev rows share one with "
                f"train, so dev scores may flatter the model. For a clean test, {give_dev}."
            )
    return replace(dataset, train=train, dev=dev)


def _new_rows(rows: Examples, known: Iterable[Examples | None]) -> Examples:
    """Without those that lack a text, repeat an earlier one, or are in a `known` split."""
    seen = row_keys(*known)
    kept = []
    for place, texts in enumerate(rows.texts):
        if all(key := row_key(texts)) and key not in seen:
            seen.add(key)
            kept.append(place)
    reason = "empty, repeated, or in train, dev or test"
    if not kept:
        raise SlothError(f"dataset.unlabelled adds nothing: each of its rows is {reason}.")
    if left_out := len(rows) - len(kept):
        log.info(f"Leaving out {left_out:,} of {len(rows):,} unlabelled rows: {reason}.")
    return rows.take(kept)


def as_unlabelled_text(datasets: list[Dataset]) -> Dataset:
    """The distinct texts of all data sets, for masked-language modelling. Dev's are never trained on."""

    def distinct(splits: list[Examples]) -> Examples:
        texts = list(dict.fromkeys(text for split in splits for row in split.texts for text in row if text))
        return Examples([str(place) for place in range(len(texts))], [(text,) for text in texts])

    train = distinct([split for each in datasets for split in (each.train, each.unlabelled) if split])
    dev = distinct([dataset.dev for dataset in datasets if dataset.dev is not None])
    trained_on = set(train.texts)
    unseen = dev.take([place for place, text in enumerate(dev.texts) if text not in trained_on])
    files = {name: digest for dataset in datasets for name, digest in dataset.files.items()}
    return Dataset("mlm", MLM_TASK, train, unseen if len(unseen) else dev, files=files)


def sample_rows(examples: Examples, count: int | None) -> Examples:
    """A fixed random subset, the same whatever the run's seed. Files are often sorted by label or topic."""
    if count is None or count >= len(examples):
        return examples
    random = np.random.default_rng(0)
    if not examples.queries:
        return examples.take(sorted(random.permutation(len(examples))[:count].tolist()))
    grades, kept = grades_of(examples), list[int]()
    answered = [rows for rows in group_by(examples.queries) if any(grades[row] > 0 for row in rows)]
    for taken, place in enumerate(random.permutation(len(answered))):  # entire queries, and two at least
        if taken >= 2 and len(kept) + len(answered[place]) > count:
            break
        kept += answered[place]
    return examples.take(sorted(kept))


def _open_hub_tables(
    path: str, subset: str | None, train: str, dev: str | None, test: str | None
) -> tuple[Table, Table | None, Table | None]:
    """A Hugging Face data set. With no `dev` named, its validation split, if that shows its labels."""
    datasets = import_extra("datasets", "hub")
    try:
        splits = datasets.load_dataset(path, subset)
    except Exception as error:  # the library raises whatever its file readers and the network do
        raise SlothError(
            f"Could not load the data set {path} ({str(error).strip()}). "
            "Check its name, dataset.subset and the network."
        ) from error

    def table(split: str) -> Table:
        if split not in splits:
            raise SlothError(f"{path} has no split {split!r}. {suggest(split, splits)}")
        return _as_table(f"{path} ({split})", splits[split])

    dev = dev or next((name for name in DEV_SPLITS if name in splits and not _hidden(splits[name])), None)
    return table(train), table(dev) if dev else None, table(test) if test else None


def _hidden(split: Any) -> list[str]:
    """The label columns that hold nothing but the hidden label. Among other values, -1 is a label."""
    labels = [name for name in split.column_names if names_label(name)]
    return [name for name in labels if all(value == HIDDEN for value in split[name])]


def _as_table(name: str, split: Any) -> Table:
    meanings: dict[str, dict[Any, Any]] = {column: {HIDDEN: None} for column in _hidden(split)}
    for column, feature in split.features.items():
        if hasattr(feature, "int2str"):  # a ClassLabel
            meanings[column] = {HIDDEN: None, **dict(enumerate(feature.names))}

    def rows() -> Iterator[Row]:
        for batch in split.iter(batch_size=4096):
            for column, meaning in meanings.items():
                batch[column] = [meaning.get(value, value) for value in batch[column]]
            yield from map(list, zip(*(batch[column] for column in split.column_names), strict=True))

    return Table(name, list(split.column_names), rows, read_as={"format": "hub"})
