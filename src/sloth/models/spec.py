"""The description of a model: all that is needed to build it, except its weights and its tokenizer."""

from typing import Any, Literal, Self

from sloth.config.settings import Component, HeadSettings
from sloth.models.backbones.architecture import Architecture
from sloth.runtime.spec import PredictionSpec


class ModelSpec(PredictionSpec):
    """The contents of `model.json`: the settings of prediction, and those that build the network.

    Attributes:
        backbone: The checkpoint that training started from.
        architecture: The backbone's config.
        head: The pooling, and the shape of the heads.
        awaits_blend: True while a run has saved its encoder, but not yet its baselines and calibration.
        pooling: The user's own pooling class, if `head.pooling` is `own`.
        head_code: A checksum of the source of the user's own classes.
    """

    backbone: str
    architecture: Architecture
    head: HeadSettings
    awaits_blend: bool = False
    pooling: Component | None = None
    head_code: str | None = None

    @property
    def own_classes(self) -> dict[str, Component]:
        """The classes of the user's own that the model names, by their config key."""
        components = {"head": self.head.own_class, "pooling": self.pooling}
        return {key: component for key, component in components.items() if component}

    def network_settings(self) -> dict[str, Any]:
        """Return the keys of `model.json` from which the runtime builds a network."""
        keys = {"model", "architecture", "head", "tasks", "pipeline", "pooling"}
        return self.model_dump(mode="json", include=keys)

    def bare(self) -> Self:
        """Return a copy without the checkpoint's layers after pooling, its prompts and its length limit."""
        return self.replace(pipeline=None, max_length=self.architecture.max_length)

    @property
    def trained_as(self) -> Literal["cross", "sbert"] | None:
        """The kind of model, `cross` or `sbert`, that was fine-tuned, or None if it is only pre-trained."""
        return self.model

    @property
    def vector_pooling(self) -> str | None:
        """The pooling of the model's sentence vectors, or None if they do not suit a prototype head."""
        if self.head.prototypes:
            return self.head.pooling
        return None

    def pooling_for(self, model: str) -> str | None:
        """Return this model's pooling, or None if a new `cross` or `sbert` run cannot reuse it.

        It is reused together with the layers after it and the prompts, and only by a run of the same kind.
        """
        if self.pipeline and self.model == model:
            return self.head.pooling
        return None
