"""`sloth.fit`"""

import threading
import warnings
from typing import TYPE_CHECKING, Any

from sloth.errors import as_fit_argument, options_spelled

if TYPE_CHECKING:
    from sloth.inference.model import Model

# Torch's random numbers and Python's warning filters belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()


@options_spelled(as_fit_argument)
def fit(
    train: Any = None, dev: Any = None, test: Any = None, *, unlabelled: Any = None, **config: Any
) -> "Model":
    """Train, and return the best model. Calls from several threads take turns.

    `train`, `dev` and `test` are files, lists or DataFrames; leave them out for a named data set. So is
    `unlabelled`, for a teacher or masked-language modelling. `config` takes the command line's keys, with a
    dict or a dotted name for nested ones, and `config_dir` for a folder of your own presets:

        sloth.fit("tickets.csv", model="sbert", optim={"lr": 3e-5})
        sloth.fit(texts, labels)
        sloth.fit(dataset="sts", **{"dataset.limit": 500})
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
            train, dev = with_labels(train, dev, config), None
        files, in_memory = split_sources(train, dev, test, unlabelled)
        settings = compose_settings(files + as_overrides(config))
        launch(Job(settings, in_memory))

        from sloth.inference.loading import LoadedModels
        from sloth.inference.model import Model, load
        from sloth.models.store.saved import SavedModel

        for key, component in settings.components.items():
            component.resolve(key)  # the caller named it, though only a worker may have used it
        if settings.objective == "mlm":  # which has no answers to load, but a folder to go on from
            return Model(LoadedModels([SavedModel.load(settings.output_dir)]))
        return load(settings.output_dir)
