"""scikit-learn estimators for texts: `SlothClassifier`, `SlothRegressor` and `SlothEmbedder`.

They work with `Pipeline`, `cross_val_score`, `GridSearchCV`, `clone` and `joblib`. X is a list or Series of
texts, a list of pairs, or a DataFrame.
"""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

import sloth
from sloth.console import silenced
from sloth.data.datasets.arrays import as_columns
from sloth.data.datasets.in_memory import is_one_row
from sloth.data.examples import plain
from sloth.errors import SlothWarning, Value, options_spelled
from sloth.inference.model import loaded_models

# Only the model outlives a fit, so its run needs no logs or checkpoints.
NO_RUN_RECORDS = {"wandb.mode": "disabled", "trainer.enable_checkpointing": False}
# A file's reader would take these class names for booleans or for missing labels.
RESERVED_NAMES = {"true", "false", "yes", "none", "null", "nan"}


def _as_config_key(key: str, value: Value) -> str:
    """Spell an option in a message as the estimators take it."""
    return f'config={{"dataset.{key}": {value!r}}}'


class _TextEstimator(BaseEstimator):
    """An estimator whose input is text, and not a matrix of numbers."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags


class _FineTuner(_TextEstimator):
    """The parameters and the call of `sloth.fit` that the classifier and the regressor share."""

    def __init__(
        self,
        backbone: str = "auto",
        *,
        max_epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        budget: str | None = None,
        config: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.backbone = backbone
        self.max_epochs = max_epochs
        self.lr = lr
        self.batch_size = batch_size
        self.budget = budget
        self.config = config
        self.random_state = random_state
        self.verbose = verbose

    def _fit_config(self, kind: str, output_dir: str) -> dict[str, Any]:
        """Translate the parameters into keys of `sloth.fit`. Those in `config` have the last word."""
        seed = self.random_state
        if not isinstance(seed, int):
            seed = check_random_state(seed).randint(2**31)
        parameters = {
            "backbone": self.backbone,
            "trainer.max_epochs": self.max_epochs,
            "optim.lr": self.lr,
            "batch_size": self.batch_size,
            "budget": self.budget,
            "seed": seed,
        }
        keys = {key: value for key, value in parameters.items() if value is not None}
        keys |= NO_RUN_RECORDS
        # Every value of y is a label, even one such as -1 that in a file may mark a missing one.
        keys |= {"dataset.kind": kind, "dataset.missing": [], "output_dir": output_dir}
        return keys | dict(self.config or {})

    @options_spelled(_as_config_key)
    def _fit(self, rows: Any, labels: list, kind: str, sample_weight: Any) -> None:
        check_consistent_length(rows, labels)
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory(prefix="sloth-"))
            if not self.verbose:
                stack.enter_context(silenced())
            self.model_ = sloth.fit(
                rows, y=labels, sample_weight=sample_weight, **self._fit_config(kind, folder)
            )
            _ = loaded_models(self.model_).only.trained_on  # read while the folder is there, for `save`
        self._columns = list(as_columns(rows))
        self._warn_of_unread_columns()

    def _warn_of_unread_columns(self) -> None:
        """Warn of the columns that the model ignores, because scikit-learn users expect all of X to count."""
        read = loaded_models(self.model_).ensemble().spec.schema.names
        unread = [name for name in self._columns if str(name).strip() not in read]
        if unread:
            warnings.warn(
                f"The model does not read {', '.join(map(str, unread))}. Set verbose=True to see why, "
                'or name the columns to read with config={"dataset.fields": [...]}.',
                SlothWarning,
                stacklevel=2,
            )

    @property
    def _decimal(self) -> str | None:
        """The decimal mark that `config` names, which holds for predictions too."""
        config = self.config or {}
        if isinstance(config.get("dataset"), Mapping):
            return config["dataset"].get("decimal", config.get("dataset.decimal"))
        return config.get("dataset.decimal")

    def _rows(self, rows: Any) -> Any:
        """Prepare X for prediction. Columns without names get those that `fit` saw, in order."""
        check_is_fitted(self)
        if hasattr(rows, "columns") or is_one_row(rows, self._columns):
            return rows
        if isinstance(rows, Iterator):
            rows = list(rows)
        columns = as_columns(rows)
        if isinstance(next(iter(rows)), Mapping):
            return rows
        if len(columns) == len(self._columns):
            return dict(zip(self._columns, columns.values(), strict=True))
        return list(zip(*columns.values(), strict=True))  # bare texts


def _training_labels(classes: np.ndarray) -> list[Any]:
    """Choose a label to train each class under, which `sloth.fit` will neither merge nor reinterpret.

    Names are best, because a model with few rows learns from their meaning. Otherwise numbers keep apart the
    classes that a file's reader would take for one, such as "a" and "A".
    """
    names = [" ".join(re.findall(r"[^\W_]+", str(label))) for label in classes]
    folded_names = set(map(plain, names))
    are_distinct = len(folded_names) == len(names)
    are_words = all(re.match(r"[^\W\d]{3}", name) for name in names)
    if are_distinct and are_words and not folded_names & RESERVED_NAMES:
        return names

    labels = _python_values(classes)
    if all(type(label) is int for label in labels):
        return labels
    return list(range(len(classes)))


def _python_values(classes: np.ndarray) -> list[Any]:
    """Convert an array to plain Python values, even if it is an object array of NumPy scalars."""
    return np.array(classes.tolist()).tolist()


class SlothClassifier(ClassifierMixin, _FineTuner):
    """A scikit-learn classifier that fine-tunes a text encoder.

    It trains with `sloth.fit`, which holds out a part of X to choose the best epoch and to calibrate the
    probabilities. A fit leaves no folder behind. For several labels to a text, use `sloth.fit` itself.

    Args:
        backbone: The pre-trained encoder: a preset such as "minilm" or "bert-base", a hub id, or a folder.
            With "auto", sloth chooses one for the data.
        max_epochs: The most passes over the training rows. None leaves the choice to sloth.
        lr: The backbone's peak learning rate. None leaves the choice to sloth.
        batch_size: The number of rows in a training step. None leaves the choice to sloth.
        budget: How long the fit may take, such as "90s" or "1h30m". None leaves the choice to sloth.
        config: Any other keys of `sloth.fit`, such as `{"model": "sbert", "dataset.decimal": "comma"}`.
            They override the parameters above.
        random_state: The seed, as an int. A `numpy.random.RandomState`, or None for NumPy's global one,
            draws a new seed for each fit.
        verbose: Whether to log the plan and the progress of training.

    Attributes:
        classes_: The classes of y, sorted. It is the order of `predict_proba`'s columns.
        model_: The fitted `sloth.Model`, which can be saved, evaluated and explained.

    Examples:
        >>> classifier = SlothClassifier(backbone="minilm", max_epochs=2).fit(texts, labels)
        >>> classifier.predict(["Where is my parcel?"])
        >>> classifier.model_.save("best-model")
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fine-tune a new model on labelled rows.

        Args:
            X: A list or Series of texts, a list of pairs, or a DataFrame of texts, categories and numbers.
            y: The class of each row.
            sample_weight: How much each row counts in training. A row of weight 0 is left out.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If y is continuous, has only one class, or differs from X in length.
            SlothError: If X cannot be read or learnt from, or a parameter or a weight is wrong.

        Warns:
            SlothWarning: If the model does not read one of X's columns.
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs two classes or more, and y has only one class.")

        training_labels = _training_labels(self.classes_)
        class_count = len(self.classes_)
        if sample_weight is not None and np.shape(sample_weight) == y.shape:
            class_count = len(set(class_indices[np.asarray(sample_weight) != 0]))
        kind = "binary" if class_count == 2 else "multiclass"
        self._fit(X, [training_labels[index] for index in class_indices], kind, sample_weight)
        self._rename_classes(dict(zip(training_labels, _python_values(self.classes_), strict=True)))
        return self

    def _rename_classes(self, labels: dict[Any, Any]) -> None:
        """Replace the training labels in `model_` with y's own, so that it also answers in those."""
        saved = loaded_models(self.model_).only
        (task,) = saved.spec.tasks
        task = replace(task, classes=tuple(labels[label] for label in task.classes))
        saved.replace_task(task)

    @options_spelled(_as_config_key)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the calibrated probability of each class.

        Args:
            X: Rows in the form that `fit` was given.

        Returns:
            An array of shape [rows, classes], with the columns in the order of `classes_`.

        Raises:
            NotFittedError: If `fit` has not been called.
            SlothError: If X lacks a column that the model reads, or has another form.
        """
        rows = self._rows(X)
        probabilities = self.model_.predict_proba(rows, decimal=self._decimal)
        column_of_class = dict(zip(self.model_.classes(), probabilities.T, strict=True))
        never = np.zeros(len(probabilities))  # for a class whose rows all had the weight 0
        return np.column_stack([column_of_class.get(label, never) for label in self.classes_.tolist()])

    def predict(self, X: Any) -> np.ndarray:
        """Predict the likeliest class of each row.

        The result always agrees with `predict_proba`, as scikit-learn expects. To use the decision threshold
        that sloth has fitted, call `model_.predict`.

        Args:
            X: Rows in the form that `fit` was given.

        Returns:
            An array with one of `classes_` for each row.

        Raises:
            NotFittedError: If `fit` has not been called.
            SlothError: If X lacks a column that the model reads, or has another form.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


class SlothRegressor(RegressorMixin, _FineTuner):
    """A scikit-learn regressor that fine-tunes a text encoder.

    It trains with `sloth.fit`, which holds out a part of X to choose the best epoch. A fit leaves no folder
    behind.

    Args:
        backbone: The pre-trained encoder: a preset such as "minilm" or "bert-base", a hub id, or a folder.
            With "auto", sloth chooses one for the data.
        max_epochs: The most passes over the training rows. None leaves the choice to sloth.
        lr: The backbone's peak learning rate. None leaves the choice to sloth.
        batch_size: The number of rows in a training step. None leaves the choice to sloth.
        budget: How long the fit may take, such as "90s" or "1h30m". None leaves the choice to sloth.
        config: Any other keys of `sloth.fit`, such as `{"model": "sbert", "dataset.decimal": "comma"}`.
            They override the parameters above.
        random_state: The seed, as an int. A `numpy.random.RandomState`, or None for NumPy's global one,
            draws a new seed for each fit.
        verbose: Whether to log the plan and the progress of training.

    Attributes:
        model_: The fitted `sloth.Model`, which can be saved, evaluated and explained.

    Examples:
        >>> regressor = SlothRegressor(backbone="minilm").fit(pairs, similarities)
        >>> regressor.predict([("A man is cooking.", "Someone makes dinner.")])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fine-tune a new model on scored rows.

        Args:
            X: A list or Series of texts, a list of pairs, or a DataFrame of texts, categories and numbers.
            y: The score of each row, on any scale.
            sample_weight: How much each row counts in training. A row of weight 0 is left out.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If y holds anything but finite numbers, or differs from X in length.
            SlothError: If X cannot be read or learnt from, or a parameter or a weight is wrong.

        Warns:
            SlothWarning: If the model does not read one of X's columns.
        """
        y = column_or_1d(y, dtype=float, warn=True)
        assert_all_finite(y, input_name="y")
        self._fit(X, y.tolist(), "regression", sample_weight)
        return self

    @options_spelled(_as_config_key)
    def predict(self, X: Any) -> np.ndarray:
        """Predict a score for each row.

        Args:
            X: Rows in the form that `fit` was given.

        Returns:
            An array with one score for each row, on the scale of y.

        Raises:
            NotFittedError: If `fit` has not been called.
            SlothError: If X lacks a column that the model reads, or has another form.
        """
        rows = self._rows(X)
        return np.array(self.model_.predict(rows, decimal=self._decimal))


class SlothEmbedder(TransformerMixin, _TextEstimator):
    """A scikit-learn transformer that turns texts into sentence vectors. It trains nothing.

    Args:
        backbone: A model that makes sentence vectors: a preset, a hub id, or the folder of a checkpoint or
            of a siamese model.
        normalize: Whether to scale each vector to length 1. None does as the checkpoint does.
        device: The device to run on, such as "cpu" or "cuda:1". None takes a GPU if there is one.

    Attributes:
        model_: The loaded `sloth.Model`.

    Examples:
        >>> pipeline = make_pipeline(SlothEmbedder("minilm"), LogisticRegression()).fit(texts, labels)
    """

    def __init__(
        self, backbone: str = "minilm", *, normalize: bool | None = None, device: str | None = None
    ) -> None:
        self.backbone = backbone
        self.normalize = normalize
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the model, and note the columns of X.

        Args:
            X: A list or Series of texts, a list of pairs, or a DataFrame whose columns are all text.
            y: Ignored.

        Returns:
            The fitted transformer.

        Raises:
            SlothError: If the model cannot be loaded or makes no sentence vectors, or X has another form.
        """
        self.model_ = sloth.load(self.backbone, device=self.device)
        self._columns = list(as_columns(X))
        self._width = loaded_models(self.model_).embedder().width
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Embed each column of X, and join the vectors side by side.

        Args:
            X: Rows with as many columns as `fit` saw. Columns of the same names may be in any order.

        Returns:
            An array of shape [rows, columns × the width of a vector].

        Raises:
            NotFittedError: If `fit` has not been called.
            ValueError: If X has another number of columns.
        """
        check_is_fitted(self)
        columns = as_columns(X)
        if len(columns) != len(self._columns):
            raise ValueError(f"X has {len(columns)} columns, and fit had {len(self._columns)}.")
        names = list(columns)
        if set(names) == set(self._columns):
            names = self._columns
        return np.hstack([self.model_.encode(columns[name], normalize=self.normalize) for name in names])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives.

        Args:
            input_features: Ignored. The names come from the columns that `fit` saw.

        Returns:
            An array of names such as `text_0`: a column of X, and a dimension of its vector.

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        check_is_fitted(self)
        names = [f"{column}_{dimension}" for column in self._columns for dimension in range(self._width)]
        return np.array(names, dtype=object)
