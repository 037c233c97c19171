"""From the `dataset` settings of a run to its data sets."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, Examples, TaskSpec
from sloth.data.splitting import DEV_FRACTION, group_by, with_dev
from sloth.data.trained_on import TrainedOn
from sloth.datasets.beir import BeirFolder, is_beir
from sloth.datasets.catalog import load_named
from sloth.datasets.few_rows import draw_shots
from sloth.datasets.from_tables import load_hub_dataset, load_user_dataset
from sloth.datasets.unlabelled import new_rows, with_unlabelled
from sloth.errors import SlothError, dataset_key
from sloth.settings import DatasetSettings
from sloth.tables import ReadOptions

MLM_TASK = TaskSpec("mlm", "mlm", ("text",), "")


def load_datasets(
    settings: DatasetSettings,
    in_memory: dict[str, Any] | None = None,
    seed: int = 0,
    needs_labels: bool = True,
) -> list[Dataset]:
    return [cut_down(each, settings, seed) for each in read_datasets(settings, in_memory or {}, needs_labels)]


def read_datasets(settings: DatasetSettings, in_memory: dict[str, Any], needs_labels: bool) -> list[Dataset]:
    """As their files have them. `in_memory` holds lists or DataFrames that stand in for files."""
    if not (settings.is_users or settings.weights):
        raise SlothError(
            f"dataset.name={settings.name}: the name is the kind of data, and must stay file, hub or "
            "beir. To name a run, use output_dir or wandb.name."
        )
    for name in settings.weights if settings.is_users else ():
        raise SlothError(
            f"dataset.weights.{name}: only named data sets can be mixed, and this run has your own."
        )
    splits = settings.model_dump(include={"train", "dev", "test", "unlabelled"}) | in_memory
    unlabelled = splits.pop("unlabelled")
    datasets = [_load_users(settings, splits, needs_labels)] if settings.is_users else _load_named(settings)
    return datasets if unlabelled is None else with_unlabelled(datasets, unlabelled, read_options(settings))


def _load_named(settings: DatasetSettings) -> list[Dataset]:
    datasets = [replace(load_named(name), weight=weight) for name, weight in settings.weights.items()]
    scored = {dataset.task.name for dataset in datasets if dataset.dev is not None}
    if unscored := [dataset for dataset in datasets if dataset.task.name not in scored]:
        name, task = unscored[0].name, unscored[0].task.name
        raise SlothError(f"{name} has no dev split. Train it beside {task}: dataset.weights.{task}=1.")
    return datasets


def cut_down(
    dataset: Dataset,
    settings: DatasetSettings,
    seed: int,
    holds_out: bool = True,
    inherited: TrainedOn | None = None,
    evens_out: bool = True,
) -> Dataset:
    """Dev is held out before shots are drawn, so that all runs of a learning curve have the same."""
    if settings.is_users and holds_out:
        dataset = with_dev(
            dataset, settings.dev_fraction or DEV_FRACTION, settings.split_seed, inherited, evens_out
        )
    if settings.shots:
        dataset = replace(dataset, train=draw_shots(dataset, settings.shots, seed))
    cut = _limited(dataset, settings.limit)
    if dataset.unlabelled:  # train rows that were cut may come back without their labels; dev's never do
        new = new_rows(dataset.unlabelled, known=(cut.train, dataset.dev, dataset.test))
        cut = replace(cut, unlabelled=sample_rows(new, settings.limit))
    return cut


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
    if not examples.groups:
        return examples.take(sorted(random.permutation(len(examples))[:count].tolist()))
    grades, kept = grades_of(examples), list[int]()
    answered = [rows for rows in group_by(examples.groups) if any(grades[row] > 0 for row in rows)]
    for taken, place in enumerate(random.permutation(len(answered))):  # whole queries, and two at least
        if taken >= 2 and len(kept) + len(answered[place]) > count:
            break
        kept += answered[place]
    return examples.take(sorted(kept))


def _limited(dataset: Dataset, limit: int | None) -> Dataset:
    dev, test = (
        None if split is None else sample_rows(split, limit) for split in (dataset.dev, dataset.test)
    )
    return replace(dataset, train=sample_rows(dataset.train, limit), dev=dev, test=test)


def read_options(settings: DatasetSettings) -> ReadOptions:
    return ReadOptions(**settings.model_dump(include={key.name for key in fields(ReadOptions)}))


def _load_users(settings: DatasetSettings, splits: dict[str, Any], needs_labels: bool) -> Dataset:
    if settings.name == "beir":
        if not settings.path:
            raise SlothError("dataset=beir needs a folder: dataset.path=FOLDER.")
        return BeirFolder(settings.path).dataset(settings.train or "train", settings.dev)
    keys = splits | settings.model_dump(include={"text", "label", "kind", "negatives", "symmetric"})
    keys |= {"dev_fraction": None, "options": read_options(settings), "needs_labels": needs_labels}
    if settings.name == "hub":
        if not settings.path:
            raise SlothError("dataset=hub needs a data set, such as dataset.path=SetFit/sst5.")
        return load_hub_dataset(settings.path, subset=settings.subset, **keys)
    if keys["train"] is None:
        raise SlothError(f"There are no rows to train on. Give them with {dataset_key('train', 'FILE')}.")
    if isinstance(keys["train"], str) and is_beir(keys["train"]):
        raise SlothError(
            f"{keys['train']} is a BEIR folder. Train on it with dataset=beir, as its dataset.path."
        )
    return load_user_dataset(**keys)
