"""`sloth.fit`, which trains a model from Python."""

import os
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sloth.config.keys import flatten
from sloth.errors import SlothError, as_fit_argument, options_spelled

if TYPE_CHECKING:
    from sloth.inference.model import Model

# Torch's random generators and Python's warning filters are global, so only one fit may run at a time.
_ONE_AT_A_TIME = threading.RLock()


@options_spelled(as_fit_argument)
def fit(
    train: Any = None,
    dev: Any = None,
    test: Any = None,
    *,
    unlabelled: Any = None,
    text: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    sample_weight: Any = None,
    backbone: Any = None,
    model: Any = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    budget: str | None = None,
    seed: int | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    **config: Any,
) -> "Model":
    """Train a model, and return the best one.

    This is `sloth train` for Python. It infers the columns and the kind of task, holds out a dev set if there
    is none, and writes a run folder. Progress goes to stderr, through the logger `sloth`. Calls from several
    threads take turns. Whatever is left as None, sloth chooses from the data.

    Args:
        train: The training rows: a file's path, a DataFrame, or a list of dicts or tuples. If the labels are
            given separately, it is a list or Series of texts, a list of pairs, or a DataFrame. Leave it out
            to use a built-in data set, which `dataset` names.
        dev: Labelled rows on which the model is chosen, calibrated and scored, in the same forms. By default,
            they are held out of `train`. A list of labels here is taken as those of `train`, as in
            `sloth.fit(X, y)`.
        test: Rows to predict at the end of the run. They are scored if they have labels.
        unlabelled: Rows without labels, for a teacher to label or for masked-language modelling.
        text: The column of texts, or the two columns of a pair. This is the key `dataset.text`.
        label: The column of labels, or several for a task each. This is `dataset.label`.
        sample_weight: How much each row of `train` counts in training: a number for each row, or the name of
            a column, which is `dataset.row_weights`. A row of weight 0 is left out. Scores are not weighted.
        backbone: The pre-trained encoder: a preset such as "minilm", a folder or a hub id.
        model: "cross" for a cross-encoder, or "sbert" for a siamese model.
        epochs: The most passes over the training rows. This is `trainer.max_epochs`.
        lr: The backbone's peak learning rate. This is `optim.lr`.
        batch_size: The number of rows in a training step.
        budget: How long the whole run may take, such as "10m".
        seed: The seed of the new weights, the order of the rows and dropout.
        output_dir: The run folder. By default, a new one under `runs/`.
        **config: Any other key of the command line, such as `reg` or `init_from`.
            Give a nested key in a dict, `optim={"lr": 3e-5}`, or by its dotted name. Values are literal, so
            `${...}` is not interpolated. There are two more keys: `y` gives the labels of `train` separately,
            and `config_dir` names a folder of your own presets.

    Returns:
        The trained model, as `sloth.load` would read it from the run folder. After `objective="mlm"` it has
        nothing to predict, but its `folder` can be the `init_from` of another run.

    Raises:
        SlothError: If the data cannot be read or learnt from, a key or its value is wrong, the backbone
            cannot be fetched, or `output_dir` already holds a run.

    Warns:
        SlothWarning: If the run can go on, but something about its input is in doubt.

    Examples:
        >>> model = sloth.fit("tickets.csv", label="queue", epochs=2, lr=1e-4)
        >>> model = sloth.fit(texts, labels, sample_weight=weights)
        >>> model = sloth.fit(texts, probabilities)  # soft labels, as an array of [rows, classes]
        >>> model = sloth.fit(dataset="sts", **{"dataset.limit": 500})
    """
    named = {
        "dataset.text": text,
        "dataset.label": label,
        "backbone": backbone,
        "model": model,
        "trainer.max_epochs": epochs,
        "optim.lr": lr,
        "batch_size": batch_size,
        "budget": budget,
        "seed": seed,
        "output_dir": output_dir,
    }
    if sample_weight is not None:
        named["dataset.row_weights"] = sample_weight  # numbers get a column of their own below
    config = _merge_keys(named, config)

    with _ONE_AT_A_TIME, warnings.catch_warnings():  # libraries add filters even as they are imported
        from sloth.config.composing import compose_settings
        from sloth.config.keywords import as_overrides, split_sources
        from sloth.data.datasets.arrays import are_labels, with_labels, with_weights
        from sloth.training.run import Job
        from sloth.training.worker import launch

        if "y" in config:
            train = with_labels(train, config.pop("y"), config)
        elif config.get("objective") != "mlm" and are_labels(dev, train):
            train = with_labels(train, dev, config)
            dev = None
        if not isinstance(sample_weight, str | None):
            train = with_weights(train, sample_weight, config)
        files, in_memory = split_sources(train, dev, test, unlabelled)
        settings = compose_settings(files + as_overrides(config))
        launch(Job(settings, in_memory))

        from sloth.inference.loading import LoadedModels
        from sloth.inference.model import Model, load
        from sloth.models.store.saved import SavedModel
        from sloth.reports.summary import log_saved_scores

        log_saved_scores(Path(settings.output_dir).expanduser())

        # The caller named these classes, so loading may trust them, even if only a worker has imported them.
        for key, component in settings.components.items():
            component.resolve(key)
        if settings.objective == "mlm":  # `load` refuses such a model, because it predicts nothing
            return Model(LoadedModels([SavedModel.load(settings.output_dir)]))
        return load(settings.output_dir)


def _merge_keys(named: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Add the named arguments that were given to the other keys, refusing a key that was set twice."""
    given = {key: value for key, value in named.items() if value is not None}
    repeated = given.keys() & flatten(config).keys()
    if repeated:
        raise SlothError(
            f"{min(repeated)} is set twice: by its own argument of fit, and among the other keys."
        )
    return given | config
