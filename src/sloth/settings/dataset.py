"""The `dataset` keys."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from sloth.settings.section import Section


class DatasetSettings(Section):
    name: str
    limit: PositiveInt | None
    sampling: Literal["proportional", "round_robin", "annealed"]
    class_weights: bool
    oversample: bool | None = None
    weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    weigh_by: Literal["draws", "loss"] = "loss"  # what runs did before there was a choice
    shots: PositiveInt | None = None
    unlabelled: str | None = None
    # The rest is for `file`, `hub` and `beir`.
    path: str | None = None
    subset: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    text: list[str] | None = None
    label: str | None = None
    kind: str | None = None
    negatives: list[str] | None = None
    symmetric: bool = False
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Literal[0] | Annotated[int, Field(ge=2, le=100)] | None = None
    split_seed: NonNegativeInt = 0
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: list[str] | None = None

    @property
    def is_users(self) -> bool:
        return self.name in ("file", "hub", "beir")

    @field_validator("text", "missing", "negatives", mode="before")
    @classmethod
    def _allow_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value
