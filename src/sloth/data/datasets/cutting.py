"""From data sets as their files have them to those that a run uses: holding out dev, and cutting to size."""

from dataclasses import replace

from sloth.config.settings import DatasetSettings
from sloth.data.datasets.few_rows import draw_shots
from sloth.data.datasets.unlabelled import new_rows
from sloth.data.examples import Dataset
from sloth.data.splits.dev_set import with_shared_dev
from sloth.data.splits.options import DEV_FRACTION, LINKED_ROWS, SplitOptions
from sloth.data.splits.subsets import sample_rows
from sloth.data.splits.trained_on import TrainedOn


def split_options(settings: DatasetSettings, plan_version: int = LINKED_ROWS) -> SplitOptions:
    """Return the settings that say how rows are held out, for a run that began with `plan_version`."""
    return SplitOptions(
        dev_fraction=settings.dev_fraction or DEV_FRACTION,
        seed=settings.split_seed,
        requires_groups=settings.group not in (None, "auto", "none"),
        plan_version=plan_version,
    )


def cut_down(
    datasets: list[Dataset],
    settings: DatasetSettings,
    seed: int,
    holds_out: bool = True,
    inherited: TrainedOn | None = None,
    plan_version: int = LINKED_ROWS,
) -> list[Dataset]:
    """Hold dev sets out, and then apply `dataset.shots` and `dataset.limit`.

    In that order, all runs of a learning curve have the same dev set.

    Args:
        datasets: The data sets as their files have them.
        settings: The run's `dataset` settings.
        seed: The seed with which shots are drawn.
        holds_out: False for a run that is cross-validated instead.
        inherited: The rows that earlier models trained on, which are never held out.
        plan_version: The version of the plan that the run began with.
    """
    if settings.is_users and holds_out:
        datasets = with_shared_dev(datasets, split_options(settings, plan_version), inherited)
    return [_cut_to_size(dataset, settings, seed) for dataset in datasets]


def _cut_to_size(dataset: Dataset, settings: DatasetSettings, seed: int) -> Dataset:
    train = dataset.train
    if settings.shots:
        train = draw_shots(dataset, settings.shots, seed)
    train = sample_rows(train, settings.limit)

    unlabelled = dataset.unlabelled
    if unlabelled:
        # Train rows that were cut may come back without their labels. Those of dev and test never do.
        unlabelled = sample_rows(new_rows(unlabelled, (train, dataset.dev, dataset.test)), settings.limit)
    return replace(
        dataset,
        train=train,
        dev=dataset.dev and sample_rows(dataset.dev, settings.limit),
        test=dataset.test and sample_rows(dataset.test, settings.limit),
        unlabelled=unlabelled,
    )
