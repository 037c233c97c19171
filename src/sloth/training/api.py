"""`sloth.fit`, which trains a model from Python."""

import threading
import warnings
from typing import TYPE_CHECKING, Any

from sloth.errors import as_fit_argument, options_spelled

if TYPE_CHECKING:
    from sloth.inference.model import Model

# Torch's random generators and Python's warning filters are global, so only one fit may run at a time.
_ONE_AT_A_TIME = threading.RLock()


@options_spelled(as_fit_argument)
def fit(
    train: Any = None, dev: Any = None, test: Any = None, *, unlabelled: Any = None, **config: Any
) -> "Model":
    """Train a model, and return the best one.

    This is `sloth train` for Python. It infers the columns and the kind of task, holds out a dev set if there
    is none, and writes a run folder. Progress goes to stderr, through the logger `sloth`. Calls from several
    threads take turns.

    Args:
        train: The training rows: a file's path, a DataFrame, or a list of dicts or tuples. If the labels are
            given separately, it is a list or Series of texts, a list of pairs, or a DataFrame. Leave it out
            to use a built-in data set, which `dataset` names.
        dev: Labelled rows on which the model is chosen, calibrated and scored, in the same forms. By default,
            they are held out of `train`. A list of labels here is taken as those of `train`, as in
            `sloth.fit(X, y)`.
        test: Rows to predict at the end of the run. They are scored if they have labels.
        unlabelled: Rows without labels, for a teacher to label or for masked-language modelling.
        **config: Any key of the command line, such as `backbone`, `model`, `budget`, `seed` or `output_dir`.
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
        >>> model = sloth.fit("tickets.csv", model="sbert", optim={"lr": 3e-5})
        >>> model = sloth.fit(texts, labels)
        >>> model = sloth.fit(dataset="sts", **{"dataset.limit": 500})
    """
    with _ONE_AT_A_TIME, warnings.catch_warnings():  # libraries add filters even as they are imported
        from sloth.config.composing import compose_settings
        from sloth.config.keywords import as_overrides, split_sources
        from sloth.data.datasets.arrays import are_labels, with_labels
        from sloth.training.run import Job
        from sloth.training.worker import launch

        if "y" in config:
            train = with_labels(train, config.pop("y"), config)
        elif config.get("objective") != "mlm" and are_labels(dev, train):
            train = with_labels(train, dev, config)
            dev = None
        files, in_memory = split_sources(train, dev, test, unlabelled)
        settings = compose_settings(files + as_overrides(config))
        launch(Job(settings, in_memory))

        from sloth.inference.loading import LoadedModels
        from sloth.inference.model import Model, load
        from sloth.models.store.saved import SavedModel

        # The caller named these classes, so loading may trust them, even if only a worker has imported them.
        for key, component in settings.components.items():
            component.resolve(key)
        if settings.objective == "mlm":  # `load` refuses such a model, because it predicts nothing
            return Model(LoadedModels([SavedModel.load(settings.output_dir)]))
        return load(settings.output_dir)
