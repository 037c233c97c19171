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

from sloth.config.settings.base import Automatic, Section, Share
from sloth.config.settings.components import Component
from sloth.config.settings.targets import SectionWithClass

LongTexts = Literal["auto", "windows", "cut"]
MAX_CACHE_BYTES = 2**31  # of the host's memory for the output of frozen layers, in each process


class ModelSettings(SectionWithClass):
    """Which LightningModule to train: a cross-encoder or a siamese encoder."""

    group_name = "model"
    fallback_preset = "cross"

    name: Literal["cross", "sbert"]

    @property
    def is_siamese(self) -> bool:
        """Whether the model encodes each text of a pair separately, unlike a cross-encoder."""
        return self.name == "sbert"


class LoraSettings(Section):
    """The size of the LoRA adapters. A rank of 0 means that there are none."""

    rank: Annotated[int, Field(ge=0, le=1024)] = 0
    alpha: PositiveFloat | None = None


class BackboneSettings(Section):
    """Which pre-trained encoder to start from, and how much of it to train."""

    name: str
    freeze: bool
    dropout: Share | None
    activation_checkpointing: bool
    whole: bool = False  # for stored configs that lack the key
    top_layers: PositiveInt | None = None
    frozen_dropout: bool | None = None  # stored configs that lack the key had the dropout
    rows_in_use: bool | None = None
    check_language: bool = True
    static: bool = False  # the plan replaces this with a prefix on `name`
    lora: LoraSettings = LoraSettings()

    @model_validator(mode="after")
    def _check_frozen_weights(self) -> Self:
        if self.freeze and self.lora.rank:
            raise ValueError("backbone.lora.rank adapts the backbone, and backbone.freeze=true forbids that")
        if self.top_layers and (self.freeze or self.lora.rank):
            other = "backbone.freeze=true" if self.freeze else "backbone.lora.rank"
            raise ValueError(f"backbone.top_layers trains some layers' weights, and {other} freezes them all")
        return self


class HeadSettings(Section):
    """The output layers on top of the backbone.

    With `_target_`, the head is the user's own class, and any further key is an argument of that class.
    """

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
        """The user's own head class, or None for a built-in head."""
        if not self.model_extra:
            return None
        return Component.model_validate(self.model_extra)

    @property
    def has_layers(self) -> bool:
        """Whether the head is more than one linear layer: it has hidden layers, or is the user's class."""
        return bool(self.layers or self.model_extra)

    @model_validator(mode="after")
    def _check_head_keys(self) -> Self:
        if self.model_extra and not isinstance(self.model_extra.get("_target_"), str):
            name, value = next(iter(self.model_extra.items()))
            raise ValueError(f"head.{name}={value}: there is no such key without a class in head._target_")
        if self.model_extra and self.pair == "cosine":
            raise ValueError("head.pair=cosine is a head itself, so it cannot be used with head._target_")
        if self.prototypes and self.has_layers:
            raise ValueError("head.prototypes=true is a head itself, with no head.layers or head._target_")
        return self


class PairSettings(Section):
    """How to use both orders of a pair, in tasks where the order does not change the label."""

    swap: bool
    both_orders: bool


class OptimSettings(Section):
    """The learning rates, their schedule, AdamW's arguments and early stopping."""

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
    """The loss, prompts and dev corpus of a ranking task. None stands for an automatic value."""

    negatives: NonNegativeInt | None = None
    scale: PositiveFloat | None = None
    chunk_size: PositiveInt | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None
    dev_documents: PositiveInt | None = None


class TermSettings(Component):
    """An extra loss term, such as a regulariser: its class, arguments and weight in the total loss."""

    weight: NonNegativeFloat


class ForTasks(Component):
    """A user's loss or metric class, and the tasks that it applies to."""

    tasks: list[str] | None = None  # None means every task that it suits


class ModuleSettings(Section):
    """The settings that a LightningModule needs: its model, its losses and its optimiser."""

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
        """The regularisers and auxiliary losses, by their dotted keys."""
        terms = {f"reg.{name}": term for name, term in self.reg.items()}
        terms |= {f"aux.{name}": term for name, term in self.aux.items()}
        return terms

    @property
    def caches_frozen_layers(self) -> bool:
        """Whether the backbone has frozen layers whose output for a row is the same in every step."""
        if self.reg:  # a regulariser's own pass, from the embeddings on, must round as the clean pass does
            return False
        has_fixed_lower_layers = bool(self.backbone.top_layers) and self.backbone.frozen_dropout is False
        return self.backbone.freeze or has_fixed_lower_layers

    @property
    def components(self) -> dict[str, Component]:
        """Every class that these settings name with `_target_`, by its dotted key."""
        components = {}
        # The arguments of a head or a pooling are never instantiated, so classes nested there do not count.
        if self.head.own_class:
            components["head"] = self.head.own_class
        if self.pooling:
            components["pooling"] = self.pooling

        others = {"optimizer": self.optimizer, "scheduler": self.scheduler, "loss": self.loss, **self.terms}
        others |= {f"metrics.{name}": metric for name, metric in self.metrics.items()}
        for key, component in others.items():
            if component:
                components |= component.with_nested(key)
        return components

    @property
    def teachers(self) -> list[str]:
        """The folders of the models that the run distils from."""
        teachers: list[str] = []
        for term in self.aux.values():
            teacher = getattr(term, "teacher", None)
            if isinstance(teacher, list):
                teachers += map(str, teacher)
            elif teacher:
                teachers.append(str(teacher))
        return teachers

    @property
    def ancestors(self) -> list[str]:
        """The local models that the run learns from: the one that it starts from, and its teachers."""
        if self.init_from:
            return [self.init_from, *self.teachers]
        if Path(self.backbone.name, "config.json").is_file():  # it may be an export of an earlier run
            return [self.backbone.name, *self.teachers]
        return self.teachers

    @model_validator(mode="after")
    def _check_classes_against_keys(self) -> Self:
        replaced_keys = [
            ("pooling", "head.pooling", self.head.pooling not in (None, "own")),
            ("loss", "label_smoothing", self.label_smoothing),
            ("scheduler", "optim.halve_after", self.optim.halve_after),
        ]
        for section, key, is_set in replaced_keys:
            if is_set and getattr(self, section):
                raise ValueError(f"{section}._target_ takes the place of {key}. Set only one of them")
        if self.head.pooling == "own" and not self.pooling:
            raise ValueError("head.pooling=own needs a class in pooling._target_")
        return self

    @model_validator(mode="after")
    def _check_head_fits_model(self) -> Self:
        if not self.model.is_siamese and self.head.pair != "auto":
            raise ValueError(
                f"head.pair={self.head.pair} joins two sentence vectors, and a cross-encoder makes only "
                "one vector for a pair. Use model=sbert, or leave head.pair out"
            )
        return self
