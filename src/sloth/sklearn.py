"""scikit-learn estimators. X is a list or Series of texts, a list of pairs, or a DataFrame."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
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

ONLY_THE_MODEL = {"wandb.mode": "disabled", "trainer.enable_checkpointing": False}


def _as_config_key(key: str, value: Value) -> str:
    """Spell an option in a message as the estimators take it."""
    return f'config={{"dataset.{key}": {value!r}}}'


class _OfTexts(BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, True, False
        return tags


class _Trained(_OfTexts):
    """None leaves a choice to sloth. `config` takes other keys of `sloth.fit`, whose result is `model_`."""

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
        self.backbone, self.max_epochs, self.lr, self.batch_size = backbone, max_epochs, lr, batch_size
        self.budget, self.config, self.random_state, self.verbose = budget, config, random_state, verbose

    @options_spelled(_as_config_key)
    def _fit(self, rows: Any, labels: list, kind: str) -> None:
        check_consistent_length(rows, labels)
        is_seed = isinstance(self.random_state, int)
        keys = {
            "backbone": self.backbone,
            "trainer.max_epochs": self.max_epochs,
            "optim.lr": self.lr,
            "batch_size": self.batch_size,
            "budget": self.budget,
            "seed": self.random_state if is_seed else check_random_state(self.random_state).randint(2**31),
        }
        keys = {key: value for key, value in keys.items() if value is not None} | ONLY_THE_MODEL
        keys |= {"dataset.kind": kind, "dataset.missing": []}
        with TemporaryDirectory(prefix="sloth-") as folder, nullcontext() if self.verbose else silenced():
            self.model_ = sloth.fit(rows, y=labels, **keys | {"output_dir": folder} | dict(self.config or {}))
            _ = loaded_models(self.model_).only.trained_on  # read while the folder is there, for `save`
        self._columns = list(as_columns(rows))
        self._warn_of_unread_columns()

    def _warn_of_unread_columns(self) -> None:
        """A fit is silent, and in scikit-learn every column of X is expected to count."""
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
        """Name the columns of X that have no names, in the order of `fit`'s."""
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


class SlothClassifier(ClassifierMixin, _Trained):
    __doc__ = _Trained.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, places = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs two classes or more, and y has only one class.")
        # Names tell a model with few rows something. A number keeps apart those that a file would not.
        names = [" ".join(re.findall(r"[^\W_]+", str(label))) for label in self.classes_]
        are_words = len(set(map(plain, names))) == len(names) and all(
            re.match(r"[^\W\d]{3}", each) for each in names
        )
        are_words = are_words and not {*map(plain, names)} & {"true", "false", "yes", "none", "null", "nan"}
        own = np.array(self.classes_.tolist()).tolist()
        are_whole = all(type(label) is int for label in own)
        stand_ins = names if are_words else own if are_whole else list(range(len(names)))
        self._fit(X, [stand_ins[place] for place in places], "binary" if len(names) == 2 else "multiclass")
        self._name_classes(dict(zip(stand_ins, own, strict=True)))
        return self

    def _name_classes(self, labels: dict[Any, Any]) -> None:
        """So that `model_` answers in y's own labels too."""
        saved = loaded_models(self.model_).only
        (task,) = saved.spec.tasks
        task = replace(task, classes=tuple(labels[each] for each in task.classes))
        saved.replace_task(task)

    @options_spelled(_as_config_key)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated, in the order of `classes_`."""
        rows = self._rows(X)
        probabilities = self.model_.predict_proba(rows, decimal=self._decimal)
        found = dict(zip(self.model_.classes(), probabilities.T, strict=True))
        return np.column_stack([found[label] for label in self.classes_.tolist()])

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class. `model_.predict` uses the threshold that sloth has fitted."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


class SlothRegressor(RegressorMixin, _Trained):
    __doc__ = _Trained.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        assert_all_finite(y := column_or_1d(y, dtype=float, warn=True), input_name="y")
        self._fit(X, y.tolist(), "regression")
        return self

    @options_spelled(_as_config_key)
    def predict(self, X: Any) -> np.ndarray:
        """Predict a score for each row of X."""
        rows = self._rows(X)
        return np.array(self.model_.predict(rows, decimal=self._decimal))


class SlothEmbedder(TransformerMixin, _OfTexts):
    """The vectors of a preset, hub id or siamese model, as it is. Those of several columns are joined."""

    def __init__(
        self, backbone: str = "minilm", *, normalize: bool | None = None, device: str | None = None
    ) -> None:
        self.backbone, self.normalize, self.device = backbone, normalize, device

    def fit(self, X: Any, y: Any = None) -> Self:
        self.model_, self._columns = sloth.load(self.backbone, device=self.device), list(as_columns(X))
        self._width = loaded_models(self.model_).embedder().width
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        columns = as_columns(X)
        if len(columns) != len(self._columns):
            raise ValueError(f"X has {len(columns)} columns, and fit had {len(self._columns)}.")
        names = self._columns if set(columns) == set(self._columns) else columns
        return np.hstack([self.model_.encode(columns[name], normalize=self.normalize) for name in names])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"{name}_{place}" for name in self._columns for place in range(self._width)], object)
