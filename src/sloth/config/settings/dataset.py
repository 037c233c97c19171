"""The `dataset` keys: which data to train on, and how to read and split it."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator

from sloth.config.settings.base import describe
from sloth.config.settings.targets import SectionWithClass
from sloth.errors import SlothError

# A set's name begins the names of its scores, as these do already.
RESERVED_SET_NAMES = ("train", "dev", "test", "eval", "best", "overall", "mean")


class DatasetSettings(SectionWithClass):
    """Which data to train on, how to read it, and the DataModule that serves it."""

    group_name = "dataset"
    fallback_preset = "file"

    limit: PositiveInt | None
    sampling: Literal["proportional", "round_robin", "annealed", "joint"]
    class_weights: bool
    oversample: bool | None = None
    weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    weigh_by: Literal["draws", "loss"] = "loss"  # for stored configs that lack the key
    files: dict[str, dict[str, Any]] = Field(default_factory=dict)  # the user's data sets in a mix, by name
    shots: PositiveInt | None = None
    unlabelled: str | None = None
    eval: dict[str, str] = Field(default_factory=dict)  # further files to score the saved model on, by name
    # The remaining keys are for the presets `file`, `hub` and `beir`.
    path: str | None = None
    subset: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    text: list[str] | None = None
    label: str | list[str] | None = None
    fields: Literal["auto"] | list[str] | None = None  # None is for stored configs that lack the key
    left: list[str] | None = None  # the columns of the first record in a pair of records
    right: list[str] | None = None
    kind: str | None = None
    negatives: list[str] | None = None
    symmetric: bool = False
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Literal[0] | Annotated[int, Field(ge=2, le=100)] | None = None
    split_seed: NonNegativeInt = 0
    group: str | None = "auto"  # a column whose rows stay on one side of every split, or "none"
    time: str | None = None  # a column of dates, whose latest rows become dev
    split: str | None = "auto"  # a column that says whether a row is for train, dev or test, or "none"
    row_weights: str | None = None  # a column that says how much each row counts in training
    votes: Literal["auto", "soft", "majority", "none"] = "auto"
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: list[str] | None = None
    id: str | None = None
    where: dict[str, list[str]] | None = None  # for some columns, the values of the rows to keep
    rename: dict[str, str] | None = None  # from an earlier model's class names to this data's

    @property
    def is_users(self) -> bool:
        """Whether the data is a single table or folder of the user's, rather than built in or a mix."""
        if self.name in ("file", "hub", "beir"):
            return True
        is_mix = bool(self.weights or self.files) or self.name == "files"
        return not is_mix

    @property
    def of_files(self) -> dict[str, "DatasetSettings"]:
        """The settings of each data set in `dataset.files`, by its name."""
        shared = self.model_dump(include={"limit", "sampling", "class_weights"})
        settings = {}
        for name, keys in self.files.items():
            if "eval" in keys:
                raise SlothError(
                    f"dataset.files.{name}.eval: evaluation sets belong to the whole run. "
                    f"Give one for this task as +dataset.eval.{name}-NAME=FILE."
                )
            try:
                settings[name] = DatasetSettings.model_validate(shared | keys | {"name": name})
            except ValidationError as error:
                raise SlothError(describe(error, prefix=f"dataset.files.{name}.")) from None
        return settings

    @field_validator("eval", mode="before")
    @classmethod
    def _check_eval_sets(cls, sets: Any) -> Any:
        if sets is None:
            return {}
        if not isinstance(sets, dict):
            raise ValueError("each set needs a name, as in +dataset.eval.NAME=FILE")
        for name in map(str, sets):
            if not re.fullmatch(r"\w[\w-]{0,99}", name):
                raise ValueError(f"a set's name is letters, digits, _ and -, which {name!r} is not")
            if name.casefold() in RESERVED_SET_NAMES:
                raise ValueError(f"a set cannot be named {name}, which means something else. Try my_{name}")
        # A null drops a set that an experiment's file names.
        return {str(name): path for name, path in sets.items() if path is not None}

    @field_validator("where", mode="before")
    @classmethod
    def _check_conditions(cls, conditions: Any) -> Any:
        if conditions is None:
            return None
        if not isinstance(conditions, dict):
            raise ValueError("each value needs a column, as in +dataset.where.status=approved")
        return _values_by_column(conditions) or None

    @field_validator("text", "left", "right", "missing", "negatives", mode="before")
    @classmethod
    def _wrap_in_list(cls, value: Any) -> Any:
        if isinstance(value, str | int | float):
            return [value]
        return value

    @field_validator("fields", mode="before")
    @classmethod
    def _wrap_field_in_list(cls, value: Any) -> Any:
        if value == "auto":
            return value
        return cls._wrap_in_list(value)


def _values_by_column(conditions: dict[Any, Any], prefix: str = "") -> dict[str, list[str]]:
    """List each column's values as text. Hydra nests a column whose name has dots, which is undone here."""
    values_by_column = {}
    for name, value in conditions.items():
        if isinstance(value, dict):
            values_by_column.update(_values_by_column(value, f"{prefix}{name}."))
        elif isinstance(value, list):
            values_by_column[f"{prefix}{name}"] = [str(item) for item in value]
        elif value is not None:  # a null drops a condition that an experiment's file sets
            values_by_column[f"{prefix}{name}"] = [str(value)]
    return values_by_column
