"""Finding a model, and its `ModelSpec` as model.json or a checkpoint has it. Needs no torch."""
# ruff: noqa: RUF012  (pydantic copies a field's default)

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from sloth.config.legacy.models import with_column_types
from sloth.config.settings import HeadSettings, LongTexts, describe
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError
from sloth.files import read_versioned_json
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import REPLACEMENT
from sloth.models.store.hub import locate, presets, without_static
from sloth.runtime.spec import NeckLayer, Pipeline
from sloth.runtime.task_spec import TaskSpec

MODEL_FORMAT = 4
STATIC_LENGTH = 8192  # tokens
TEXT, PAIR = ("text",), ("text1", "text2")
SIMILARITY = TaskSpec("similarity", "regression", PAIR, "label", low=-1.0, high=1.0, activation="identity")


def linear_head(pooling: str, pair: str) -> HeadSettings:
    keys = {"layers": 0, "width": None, "dropout": 0, "layernorm": False, "pooling": pooling, "pair": pair}
    return HeadSettings.model_validate(keys)


class PretrainedSpec(ModelSpec):
    """A checkpoint as its own library runs it, and where its weights have each part. It is never stored.

    The defaults are those of a bare encoder. The reader of each format fills in the rest.
    """

    folder: Path
    model: Literal["cross", "sbert"] = "sbert"
    head: HeadSettings = linear_head("mean", "cosine")
    tasks: list[TaskSpec] = []
    both_orders: bool = False
    long_texts: LongTexts = "auto"
    # Of weights. Those in a module's folder have that folder in front.
    pooler_name: str | None = None
    neck_names: list[str] = []
    output_name: str | None = None
    labels: list[str] = []  # of the output layer; one, for a score
    is_regression: bool = False  # whether a score is on the scale of its training labels
    has_vectors: bool = False  # whether the cosine of two texts is an answer already
    similarity: str = "cosine"
    lowercase: bool = False
    # What sloth cannot run. Training then takes the encoder alone, or keeps all but what is set aside.
    lost: list[str] = []
    set_aside: list[str] = []
    source: "PretrainedSpec | None" = None  # of a static table: the checkpoint that it is distilled from

    @classmethod
    def of_encoder(cls, folder: Path, name: str, architecture: Architecture) -> Self:
        return cls(
            folder=folder, backbone=name, architecture=architecture, max_length=architecture.max_length
        )

    def bare(self) -> Self:
        return self if self.source else self.of_encoder(self.folder, self.backbone, self.architecture)

    def as_table(self, name: str) -> Self:
        """Of its sentence vectors if it makes any, and else of its mean token."""
        has_own = self.has_vectors and not (self.lost or (self.pipeline and self.pipeline.neck))
        source = self if has_own else self.bare().replace(tasks=[SIMILARITY])
        shape = self.architecture.model_dump(include={"vocab_size", "hidden_size"})
        shape |= {"model_type": STATIC, "num_hidden_layers": 1, "max_position_embeddings": STATIC_LENGTH}
        table = self.of_encoder(self.folder, name, Architecture(**shape)).replace(
            source=source, tasks=[SIMILARITY], has_vectors=True, lowercase=self.lowercase, pipeline=Pipeline()
        )
        table.add_to_neck("normalize")
        return table

    @property
    def trained_as(self) -> Literal["cross", "sbert"] | None:
        return self.model if self.pipeline else None

    @property
    def vector_pooling(self) -> str | None:
        return self.head.pooling if self.has_vectors else None

    def pooling_for(self, model: str) -> str | None:
        return None if self.lost else super().pooling_for(model)

    def add_to_neck(self, kind: str, name: str = "", size: int | None = None, bias: bool = False) -> None:
        assert self.pipeline
        eps = 1e-5 if "/" in name else self.architecture.get("norm_eps", 1e-5)
        self.pipeline.neck.append(
            NeckLayer.model_validate({"kind": kind, "size": size, "bias": bias, "eps": eps})
        )
        self.neck_names.append(name)


def find_model(path: str | Path) -> Path:
    """The model folder, given it or its run folder."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    replacement = path / REPLACEMENT / "model"  # the only whole model, while it is copied over the old one
    if (replacement / "model.json").is_file():
        return replacement
    cause = "has no model.json and no model/model.json" if path.is_dir() else "is not a folder"
    raise SlothError(f"{path} {cause}. Give the output_dir of a run that has saved a model, or its model/.")


def find_any_model(name: str | Path) -> Path:
    """As `find_model`, or else a checkpoint: a folder, a backbone's preset or a hub id."""
    path = Path(without_static(str(name))).expanduser()
    if (path / "config.json").is_file() and not (path / "model.json").is_file():
        return locate(str(path))
    # A typing mistake in runs/NAME is not worth asking the hub about.
    is_path = os.path.lexists(path) or len(path.parts) not in (1, 2) or Path(path.parts[0]).is_dir()
    return find_model(path) if is_path else locate(presets().get(str(name), path.as_posix()), or_saved=True)


def read_spec(folder: Path) -> ModelSpec:
    """Read a model folder's model.json.

    Args:
        folder: The model folder, of this release or an earlier one.

    Returns:
        The spec, with a type for each column that its tasks read.

    Raises:
        SlothError: If the file is damaged, or of a newer format.
    """
    path = folder / "model.json"
    try:
        spec = ModelSpec.model_validate(read_versioned_json(path, MODEL_FORMAT))
    except ValidationError as error:
        raise SlothError(f"{path} is damaged. Restore it from a copy.\n{describe(error)}") from None
    return spec.replace(tasks=with_column_types(spec.tasks, spec.blends, folder))


def ranked_columns(tasks: Sequence[TaskSpec]) -> tuple[str | None, str | None]:
    """Those of the query and of the document, in the file that a ranker was trained on."""
    ranked = (task.text_columns for task in tasks if kind_named(task.kind).has_queries)
    query, document = next(ranked, (None, None))
    return query, document
