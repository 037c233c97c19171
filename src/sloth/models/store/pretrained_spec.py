"""The description of another library's checkpoint, in the terms of sloth's own models. It needs no torch."""
# ruff: noqa: RUF012  (pydantic copies a field's default)

from pathlib import Path
from typing import Literal, Self

from sloth.config.settings import HeadSettings, LongTexts
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.spec import ModelSpec
from sloth.runtime.spec import NeckLayer, Pipeline
from sloth.runtime.task_spec import TaskSpec

STATIC_MAX_LENGTH = 8192  # the most tokens that a static table reads of one text
DEFAULT_NORM_EPS = 1e-5
TEXT_COLUMNS = ("text",)
PAIR_COLUMNS = ("text1", "text2")
# The task of a sentence encoder: the cosine of two texts.
SIMILARITY_TASK = TaskSpec(
    "similarity", "regression", PAIR_COLUMNS, "label", low=-1.0, high=1.0, activation="identity"
)


def linear_head(pooling: str, pair: str) -> HeadSettings:
    """Return the settings of a head with no hidden layers, for the given `head.pooling` and `head.pair`."""
    keys = {"layers": 0, "width": None, "dropout": 0, "layernorm": False, "pooling": pooling, "pair": pair}
    return HeadSettings.model_validate(keys)


class PretrainedSpec(ModelSpec):
    """A description of a checkpoint as its own library runs it, with the names of each part's weights.

    It is never stored. The defaults describe a bare encoder, and the reader of each format fills in the rest.
    The name of a layer in a sentence-transformers module starts with that module's folder and a slash.

    Attributes:
        folder: The checkpoint's folder.
        pooler_name: The name of the dense layer that a classifier applies to the first token.
        neck_names: The name of each layer of `pipeline.neck`.
        output_name: The name of a classifier's output layer.
        labels: The label of each of that layer's outputs. A score has one.
        is_regression: Whether a score is on the scale of its training labels, and not a logit.
        has_vectors: Whether it makes sentence vectors whose cosine measures similarity.
        similarity: The measure by which its own library compares its vectors.
        lowercase: Whether texts are lower-cased before they are tokenized.
        unsupported_layers: The layers that sloth cannot run, in words. If there are any, training starts
            from the bare encoder.
        unsupported_options: The options and add-ons that sloth cannot apply, in words. Training ignores
            them, and keeps the rest of the checkpoint.
        source: For a static table, the checkpoint that it is distilled from.
    """

    folder: Path
    model: Literal["cross", "sbert"] = "sbert"
    head: HeadSettings = linear_head("mean", "cosine")
    tasks: list[TaskSpec] = []
    both_orders: bool = False
    long_texts: LongTexts = "auto"
    pooler_name: str | None = None
    neck_names: list[str] = []
    output_name: str | None = None
    labels: list[str] = []
    is_regression: bool = False
    has_vectors: bool = False
    similarity: str = "cosine"
    lowercase: bool = False
    unsupported_layers: list[str] = []
    unsupported_options: list[str] = []
    source: "PretrainedSpec | None" = None

    @classmethod
    def of_encoder(cls, folder: Path, name: str, architecture: Architecture) -> Self:
        """Describe a bare encoder, with no pooling, neck or head of its own."""
        return cls(
            folder=folder, backbone=name, architecture=architecture, max_length=architecture.max_length
        )

    def bare(self) -> Self:
        """Return the description of the encoder alone. A static table has nothing to remove."""
        if self.source:
            return self
        return self.of_encoder(self.folder, self.backbone, self.architecture)

    def as_static_table(self, name: str) -> Self:
        """Describe the static embedding table that is distilled from this checkpoint.

        The table uses the checkpoint's own pooling if that gives its sentence vectors, and mean pooling
        otherwise.

        Args:
            name: The table's name as a backbone, `static:NAME`.
        """
        has_neck = self.pipeline and self.pipeline.neck
        if self.has_vectors and not self.unsupported_layers and not has_neck:
            source = self
        else:
            source = self.bare().replace(tasks=[SIMILARITY_TASK])

        config = self.architecture.model_dump(include={"vocab_size", "hidden_size"})
        config |= {"model_type": STATIC, "num_hidden_layers": 1, "max_position_embeddings": STATIC_MAX_LENGTH}
        table = self.of_encoder(self.folder, name, Architecture(**config)).replace(
            source=source,
            tasks=[SIMILARITY_TASK],
            has_vectors=True,
            lowercase=self.lowercase,
            pipeline=Pipeline(),
        )
        table.add_to_neck("normalize")
        return table

    @property
    def unsupported(self) -> list[str]:
        """Every part of the checkpoint that sloth cannot run, in words."""
        return self.unsupported_layers + self.unsupported_options

    @property
    def trained_as(self) -> Literal["cross", "sbert"] | None:
        """The kind of model, `cross` or `sbert`, that the checkpoint was fine-tuned as, or else None."""
        if self.pipeline:
            return self.model
        return None

    @property
    def vector_pooling(self) -> str | None:
        """The pooling of the checkpoint's sentence vectors, or None if it makes none."""
        if self.has_vectors:
            return self.head.pooling
        return None

    def pooling_for(self, model: str) -> str | None:
        """Return the checkpoint's pooling, or None if a `cross` or `sbert` run cannot reuse it.

        A run that cannot reuse the pooling also leaves out the layers after it, and the prompts.
        """
        if self.unsupported_layers:
            return None
        return super().pooling_for(model)

    def add_to_neck(self, kind: str, name: str = "", size: int | None = None, bias: bool = False) -> None:
        """Append a layer to those that follow the pooling.

        Args:
            kind: What the layer computes, as `NeckLayer.kind` names it.
            name: The name of its weights in the checkpoint, if it has any.
            size: The width of a linear layer's output.
            bias: Whether the layer has a bias.
        """
        assert self.pipeline
        eps = DEFAULT_NORM_EPS
        if "/" not in name:  # a layer of the backbone's own head follows the backbone's config
            eps = self.architecture.get("norm_eps", DEFAULT_NORM_EPS)
        layer = NeckLayer.model_validate({"kind": kind, "size": size, "bias": bias, "eps": eps})
        self.pipeline.neck.append(layer)
        self.neck_names.append(name)
