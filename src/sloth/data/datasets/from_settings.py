"""Reading the data sets that a run's `dataset` settings name."""

from dataclasses import fields, replace
from typing import Any

from sloth.config.settings import DatasetSettings
from sloth.data.columns.reserved import NO_COLUMNS, SplitColumns
from sloth.data.datasets.beir import BeirFolder, is_beir
from sloth.data.datasets.catalog import load_named
from sloth.data.datasets.cutting import cut_down
from sloth.data.datasets.earlier_models import NO_EARLIER_MODELS, EarlierModels
from sloth.data.datasets.from_tables import load_user_datasets, task_name
from sloth.data.datasets.hub import open_hub_tables
from sloth.data.datasets.unlabelled import with_unlabelled
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import kind_named
from sloth.data.splits.options import LINKED_ROWS
from sloth.data.tables import ReadOptions, Table
from sloth.data.tables.filtering import filter_rows
from sloth.errors import SlothError, dataset_key


def load_datasets(
    settings: DatasetSettings,
    in_memory: dict[str, Any] | None = None,
    seed: int = 0,
    needs_labels: bool = True,
) -> list[Dataset]:
    """Read data sets, hold out their dev sets, and cut them to size.

    Args:
        settings: The `dataset` settings.
        in_memory: Lists or DataFrames that stand in for files, by the name of their split.
        seed: The seed with which shots are drawn.
        needs_labels: False if bare texts will do, as for masked-language modelling.

    Raises:
        SlothError: If the settings or the data cannot be used.
    """
    return cut_down(read_datasets(settings, in_memory or {}, needs_labels), settings, seed)


def read_datasets(
    settings: DatasetSettings,
    in_memory: dict[str, Any],
    needs_labels: bool,
    plan_version: int = LINKED_ROWS,
    earlier: EarlierModels = NO_EARLIER_MODELS,
) -> list[Dataset]:
    """Read the data sets that the settings name, before dev rows are held out or sizes are limited.

    Args:
        settings: The `dataset` settings.
        in_memory: Lists or DataFrames that stand in for files, by the name of their split.
        needs_labels: False if bare texts will do, as for masked-language modelling.
        plan_version: The version of the plan that the run began with.
        earlier: The models that the run starts from or is taught by.

    Raises:
        SlothError: If the settings or the data cannot be used.
    """
    _check_settings(settings)
    sources = settings.model_dump(include={"train", "dev", "test", "unlabelled"}) | in_memory
    if settings.is_users:
        datasets = _read_user_data(settings, sources, needs_labels, plan_version, earlier)
    else:
        datasets = _read_mix(settings, plan_version, earlier)
    if sources["unlabelled"] is None:
        return datasets
    options = replace(read_options(settings, plan_version), where=None)  # it selects among labelled rows
    return with_unlabelled(datasets, sources["unlabelled"], options, earlier)


def read_options(settings: DatasetSettings, plan_version: int = LINKED_ROWS) -> ReadOptions:
    """Return the settings that say how to read a file, for a run that began with `plan_version`."""
    keys = settings.model_dump(include={key.name for key in fields(ReadOptions)})
    return ReadOptions(**keys, is_literal=plan_version < LINKED_ROWS)


def _check_settings(settings: DatasetSettings) -> None:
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


def _read_user_data(
    settings: DatasetSettings,
    sources: dict[str, Any],
    needs_labels: bool,
    plan_version: int,
    earlier: EarlierModels,
) -> list[Dataset]:
    """Read one table, hub data set or BEIR folder. Each label column gives a data set."""
    if task_name(settings.name) != settings.name:
        raise SlothError(f"A data set cannot be named {settings.name!r}. Try {task_name(settings.name)}.")
    if settings.name == "beir":
        if not settings.path:
            raise SlothError("dataset=beir needs a folder: dataset.path=FOLDER.")
        return [BeirFolder(settings.path).dataset(settings.train or "train", settings.dev)]

    splits = [sources["train"], sources["dev"], sources["test"]]
    if settings.name == "hub":
        if not settings.path:
            raise SlothError("dataset=hub needs a data set, such as dataset.path=SetFit/sst5.")
        hub_tables = open_hub_tables(settings.path, settings.subset, *splits)
        splits = [_with_options(table, read_options(settings, plan_version)) for table in hub_tables]
    elif sources["train"] is None:
        raise SlothError(f"There are no rows to train on. Give them with {dataset_key('train', 'FILE')}.")
    elif is_beir(sources["train"]):
        raise SlothError(
            f"{sources['train']} is a BEIR folder. Train on it with dataset=beir, as its dataset.path."
        )

    split_columns = NO_COLUMNS
    if plan_version >= LINKED_ROWS:
        split_columns = SplitColumns(settings.group, settings.time, settings.split, settings.row_weights)
    return load_user_datasets(
        *splits,
        **settings.model_dump(include={"name", "text", "label", "fields", "kind", "negatives", "symmetric"}),
        left=settings.left,
        right=settings.right,
        split_columns=split_columns,
        options=read_options(settings, plan_version),
        needs_labels=needs_labels,
        earlier=earlier,
        screens_texts=plan_version >= LINKED_ROWS,
        finds_records=plan_version >= LINKED_ROWS,
    )


def _with_options(table: Table | None, options: ReadOptions) -> Table | None:
    """Apply the options to a split from the hub, which is open already."""
    if table is None:
        return None
    return replace(filter_rows(table, options), missing=options.missing or (), is_literal=options.is_literal)


def _read_mix(settings: DatasetSettings, plan_version: int, earlier: EarlierModels) -> list[Dataset]:
    """Read the named data sets of `dataset.weights`, and the user's own of `dataset.files`."""
    user_settings = settings.of_files
    weights = dict.fromkeys(user_settings, 1.0) | settings.weights
    datasets = []
    for name, weight in weights.items():
        if name in user_settings:
            members = _read_member_of_mix(user_settings[name], plan_version, earlier)
        else:
            members = [load_named(name)]
        datasets += [replace(dataset, weight=weight) for dataset in members]

    if not datasets:
        raise SlothError("dataset=files needs data sets: dataset.files.NAME.train=FILE for each.")
    names = [dataset.name for dataset in datasets]
    if len(set(names)) < len(names):
        raise SlothError(f"Two data sets have the same name: {', '.join(names)}.")
    scored_tasks = {dataset.task.name for dataset in datasets if dataset.dev is not None}
    for dataset in datasets:
        task = dataset.task.name
        if task not in scored_tasks:
            raise SlothError(
                f"{dataset.name} has no dev split. Train it beside {task}: dataset.weights.{task}=1."
            )
    return datasets


def _read_member_of_mix(
    settings: DatasetSettings, plan_version: int, earlier: EarlierModels
) -> list[Dataset]:
    """Read one of the user's data sets in a multi-task mix, and hold out a dev set if it has none."""
    sources = settings.model_dump(include={"train", "dev", "test"})
    earlier = replace(earlier, updatable=())  # a mix has no baselines, and is plain transfer learning
    datasets = _read_user_data(settings, sources, True, plan_version, earlier)
    datasets = cut_down(
        datasets, settings.model_copy(update={"limit": None}), seed=0, plan_version=plan_version
    )
    # Two data sets may both have a train.csv.
    return [
        replace(
            dataset, files={f"{settings.name}/{file}": digest for file, digest in dataset.checksums().items()}
        )
        for dataset in datasets
    ]
