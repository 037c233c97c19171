"""The keys of a LightningModule: its model, its losses and its optimiser."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sloth.config.settings.base import Automatic, Component, Section, Share
from sloth.config.settings.targets import SectionWithClass

LongTexts = Literal["auto", "windows", "cut"]


class ModelSettings(SectionWithClass):
    """Which LightningModule to train: a cross-encoder or a siamese encoder."""

    group_name = "model"
    fallback_preset = "cross"

    name: Literal["cross", "sbert"]

    @property
    def is_siamese(self) -> bool:
        """Whether it reads each text of a pair alone. If not, it is a cross-encoder."""
        return self.name == "sbert"


class LoraSettings(Section):
    rank: Annotated[int, Field(ge=0, le=1024)] = 0
    alpha: PositiveFloat | None = None


class BackboneSettings(Section):
    name: str
    freeze: bool
    dropout: Share | None
    activation_checkpointing: bool
    whole: bool = False  # what runs did before there was a choice
    top_layers: PositiveInt | None = None
    rows_in_use: bool | None = None
    check_language: bool = True
    static: bool = False  # until the plan has put that in the name
    lora: LoraSettings = LoraSettings()

    @model_validator(mode="after")
    def _is_frozen_or_adapted(self) -> Self:
        if self.freeze and self.lora.rank:
            raise ValueError("backbone.lora.rank adapts the backbone, and backbone.freeze=true forbids that")
        if self.top_layers and (self.freeze or self.lora.rank):
            other = "backbone.freeze=true" if self.freeze else "backbone.lora.rank"
            raise ValueError(f"backbone.top_layers trains some layers' weights, and {other} freezes them all")
        return self


class HeadSettings(Section):
    """With `_target_`, any other key is an argument of that class."""

    model_config = ConfigDict(extra="allow")
    layers: Annotated[int, Field(ge=0, le=64)]
    width: Annotated[int, Field(gt=0, le=2**14)] | None
    dropout: Share
    layernorm: bool
    pooling: Annotated[Literal["mean", "cls", "max", "pooler", "own"], Automatic]
    pair: Literal["auto", "cosine", "concat", "difference"]
    prototypes: bool | None = None

    @property
    def own_class(self) -> Component | None:
        return Component.model_validate(self.model_extra) if self.model_extra else None

    @property
    def has_layers(self) -> bool:
        """Hidden ones, or a class of the user's own."""
        return bool(self.layers or self.model_extra)

    @model_validator(mode="after")
    def _other_keys_have_a_class(self) -> Self:
        if self.model_extra and not isinstance(self.model_extra.get("_target_"), str):
            name, value = next(iter(self.model_extra.items()))
            raise ValueError(f"head.{name}={value}: there is no such key without a class in head._target_")
        if self.model_extra and self.pair == "cosine":
            raise ValueError("head.pair=cosine is a head itself, so it leaves no place for head._target_")
        if self.prototypes and self.has_layers:
            raise ValueError("head.prototypes=true is a head itself, with no head.layers or head._target_")
        return self


class PairSettings(Section):
    swap: bool
    both_orders: bool


class OptimSettings(Section):
    lr: Annotated[PositiveFloat, Automatic]
    head_lr: Annotated[PositiveFloat, Automatic]
    task_lr: dict[str, PositiveFloat]
    layer_decay: Annotated[float, Field(gt=0, le=1)]
    weight_decay: NonNegativeFloat
    warmup: Share
    schedule: Literal["linear", "cosine", "constant"]
    betas: tuple[Share, Share] = (0.9, 0.999)
    halve_after: PositiveInt | None
    stop_after: PositiveInt | None


class RankingSettings(Section):
    """None leaves the choice to the part that reads the key."""

    negatives: NonNegativeInt | None = None
    scale: PositiveFloat | None = None
    chunk_size: PositiveInt | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None
    dev_documents: PositiveInt | None = None


class TermSettings(Component):
    weight: NonNegativeFloat


class ForTasks(Component):
    tasks: list[str] | None = None  # None: all that it fits


class ModuleSettings(Section):
    model: ModelSettings
    backbone: BackboneSettings
    head: HeadSettings
    reg: dict[str, TermSettings]
    aux: dict[str, TermSettings]
    task_weight: NonNegativeFloat
    pairs: PairSettings
    ranking: RankingSettings = RankingSettings()
    optim: OptimSettings
    label_smoothing: Share = 0.0
    optimizer: Component | None = None
    scheduler: Component | None = None
    pooling: Component | None = None
    loss: ForTasks | None = None
    metrics: dict[str, ForTasks] = Field(default_factory=dict)
    metric: str = "auto"
    max_length: Annotated[int, Field(ge=8)] | None
    long_texts: LongTexts = "auto"
    train_windows: PositiveInt | None = None
    compile: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**64)]
    init_from: str | None

    @property
    def terms(self) -> dict[str, TermSettings]:
        groups = {"reg": self.reg, "aux": self.aux}
        return {f"{group}.{name}": each for group, own in groups.items() for name, each in own.items()}

    @property
    def components(self) -> dict[str, Component]:
        """The classes that it names, by key."""
        whole = {"head": self.head.own_class, "pooling": self.pooling}  # whose arguments are never built
        parts = {"optimizer": self.optimizer, "scheduler": self.scheduler, "loss": self.loss, **self.terms}
        parts |= {f"metrics.{name}": each for name, each in self.metrics.items()}
        return {key: each for key, each in whole.items() if each} | {
            key: each for name, part in parts.items() if part for key, each in part.with_nested(name).items()
        }

    @property
    def teachers(self) -> list[str]:
        named = (getattr(term, "teacher", None) or [] for term in self.aux.values())
        return [str(path) for each in named for path in (each if isinstance(each, list) else [each])]

    @property
    def ancestors(self) -> list[str]:
        """The models that a fit learns from. A backbone's folder may be an export of an earlier one."""
        backbone = [self.backbone.name] if Path(self.backbone.name, "config.json").is_file() else []
        return [*([self.init_from] if self.init_from else backbone), *self.teachers]

    @model_validator(mode="after")
    def _classes_replace_keys(self) -> Self:
        optim = self.optim
        clashes = {
            ("pooling", "head.pooling"): self.head.pooling not in (None, "own"),
            ("loss", "label_smoothing"): self.label_smoothing,
            ("scheduler", "optim.halve_after"): optim.halve_after,
        }
        for (part, key), is_set in clashes.items():
            if is_set and getattr(self, part):
                raise ValueError(f"{part}._target_ takes the place of {key}. Set only one of them")
        if self.head.pooling == "own" and not self.pooling:
            raise ValueError("head.pooling=own needs a class in pooling._target_")
        return self

    @model_validator(mode="after")
    def _head_fits_the_model(self) -> Self:
        if not self.model.is_siamese and self.head.pair != "auto":
            raise ValueError(
                f"head.pair={self.head.pair} joins two sentence vectors, and a cross-encoder makes only "
                "one vector for a pair. Use model=sbert, or leave head.pair out"
            )
        return self
