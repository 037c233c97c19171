"""The keys of a LightningModule: its model, its losses and its optimiser."""

from typing import Annotated, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sloth.settings.section import Section, Share


class BackboneSettings(Section):
    name: str
    freeze: bool
    dropout: Share | None
    activation_checkpointing: bool


class HeadSettings(Section):
    layers: NonNegativeInt
    width: PositiveInt | None
    dropout: Share
    layernorm: bool
    pooling: Literal["mean", "cls", "max", "pooler"]
    pair: Literal["auto", "cosine", "concat", "difference"]


class PairSettings(Section):
    swap: bool
    both_orders: bool


class OptimSettings(Section):
    lr: PositiveFloat
    head_lr: PositiveFloat
    task_lr: dict[str, PositiveFloat]
    layer_decay: Annotated[float, Field(gt=0, le=1)]
    weight_decay: NonNegativeFloat
    warmup: Share
    schedule: Literal["linear", "constant"]
    halve_after: PositiveInt | None
    stop_after: PositiveInt | None


class TermSettings(Section):
    """A loss term: its class, its weight, and whatever else the class takes."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    target: str = Field(alias="_target_")
    weight: NonNegativeFloat
