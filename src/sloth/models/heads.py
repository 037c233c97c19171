"""From pooled vectors [sequences, hidden] to outputs: a neck that all tasks share, and a head for each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sloth.config.instantiating import instantiate
from sloth.config.settings import HeadSettings
from sloth.data.batch import Batch
from sloth.errors import SlothError
from sloth.models.backbones.backbone import Backbone, TokenSelection
from sloth.models.backbones.bert import ACTIVATIONS
from sloth.models.layouts import Layout, Single
from sloth.models.spec import NeckLayer
from sloth.models.tasks import ClassTask, Task

JOINED_VECTORS = {None: 1, "concat": 2, "difference": 3}
PROTOTYPE_SCALE = 10.0  # so soft that training never stops pulling a class together
PLAIN_LAYERS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
}


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


def make_neck(width: int, layers: Sequence[NeckLayer]) -> tuple[nn.Sequential, int]:
    """The layers that a pre-trained model has after its pooling, and the width of what they give."""
    neck = nn.Sequential()
    for layer in layers:
        if layer.kind == "linear":
            neck.append(nn.Linear(width, width := layer.size or width, layer.bias))
        elif layer.kind == "layernorm":
            neck.append(nn.LayerNorm(width, layer.eps, bias=layer.bias))
        else:
            neck.append((PLAIN_LAYERS | {"normalize": Normalize})[layer.kind]())
    return neck, width


class Head(nn.Module):
    pooling: str
    known_classes: Sequence[int] = ()  # the places of those that an earlier model's head has brought

    def token_selection(self, batch: Batch) -> TokenSelection:
        return "first" if self.pooling in ("cls", "pooler") else "all"

    def project(self, vectors: Tensor) -> Tensor:
        """Into the space where the cosine of two texts means something."""
        return vectors


def hidden_layers(inputs: int, width: int, settings: HeadSettings) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for depth in range(settings.layers):
        norm = nn.LayerNorm(width) if settings.layernorm else nn.Identity()
        layers += [
            nn.Dropout(settings.dropout),
            nn.Linear(width if depth else inputs, width),
            norm,
            nn.ReLU(),
        ]
    return layers


def joined(vectors: Tensor, join: str | None) -> Tensor:
    """One vector for each row. `join` is how a siamese pair's two become one."""
    if not join:
        return vectors
    u, v = vectors[0::2], vectors[1::2]
    return torch.cat([u, v, (u - v).abs()] if join == "difference" else [u, v], dim=-1)


class DenseHead(Head):
    """Hidden layers, then a linear output."""

    def __init__(self, hidden: int, task: Task, settings: HeadSettings, join: str | None) -> None:
        super().__init__()
        self.pooling = settings.pooling
        self.join = join
        inputs = hidden * JOINED_VECTORS[join]
        width = settings.width or hidden
        self.hidden = nn.Sequential(*hidden_layers(inputs, width, settings), nn.Dropout(settings.dropout))
        self.output = nn.Linear(width if settings.layers else inputs, task.size)
        nn.init.normal_(self.output.weight, std=0.02)
        nn.init.constant_(self.output.bias, task.start_bias)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.classify(joined(vectors, self.join))

    def classify(self, features: Tensor) -> Tensor:
        """Map one feature vector for each row to that row's outputs."""
        return self.output(self.hidden(features))


class OwnHead(Head):
    """A user's module from `head._target_`, in place of the dense head's layers."""

    def __init__(self, hidden: int, task: Task, settings: HeadSettings, join: str | None) -> None:
        super().__init__()
        self.pooling, self.join, self.size = settings.pooling, join, task.size
        assert settings.own_class
        shape = settings.model_dump(include={"layers", "width", "dropout", "layernorm"}, exclude_none=True)
        self.own = instantiate(
            settings.own_class,
            "head",
            nn.Module,
            hidden * JOINED_VECTORS[join],
            task.size,
            _recursive_=False,
            **shape,
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return self.classify(joined(vectors, self.join))

    def classify(self, features: Tensor) -> Tensor:
        """Map one feature vector for each row to that row's outputs."""
        outputs = self.own(features)
        if outputs.shape[1:] != (self.size,):
            raise SlothError(f"head._target_ must give [rows, {self.size}], and gave {list(outputs.shape)}.")
        return outputs


class CosineHead(Head):
    """The scaled cosine of a siamese pair. Hidden layers project each side first."""

    def __init__(self, hidden: int, task: Task, settings: HeadSettings) -> None:
        super().__init__()
        self.pooling = settings.pooling
        # No last ReLU: it would leave no room for a negative cosine.
        self.hidden = nn.Sequential(*hidden_layers(hidden, settings.width or hidden, settings)[:-1])
        # A score is the cosine stretched over the scale; a logit must also learn where yes begins.
        self.scale, self.boundary = (
            nn.Parameter(torch.tensor(start), requires_grad=bool(task.cosine_start))
            for start in task.cosine_start or (task.cosine_scale, 0.0)
        )

    def project(self, vectors: Tensor) -> Tensor:
        return self.hidden(vectors)

    def forward(self, vectors: Tensor) -> Tensor:
        sides = self.project(vectors)
        return self.scale_cosine(F.cosine_similarity(sides[0::2], sides[1::2]))

    def scale_cosine(self, cosine: Tensor) -> Tensor:
        """Map cosines [rows] to scores or logits [rows, 1]."""
        return self.scale * (cosine - self.boundary)[:, None]


class PrototypeHead(Head):
    """The scaled cosine to a vector for each class. Started at the classes' means, it answers at once."""

    def __init__(self, hidden: int, task: ClassTask, settings: HeadSettings) -> None:
        super().__init__()
        self.pooling, self.task = settings.pooling, task
        self.prototypes = nn.Parameter(F.normalize(torch.randn(len(task.spec.classes), hidden)))
        self.bias = nn.Parameter(torch.zeros(len(task.spec.classes)), requires_grad=False)

    @torch.no_grad()
    def start_from(self, vectors: Tensor, marks: Tensor) -> None:
        """`marks` says which classes each row has. A class with no rows keeps a random direction."""
        vectors, has_rows = F.normalize(vectors), marks.any(0)
        has_rows[list(self.known_classes)] = False
        self.prototypes[has_rows] = F.normalize(marks.T.float() @ vectors)[has_rows]
        biases = self.task.class_biases(self._nearness(vectors), marks)
        biases[list(self.known_classes)] = self.bias[list(self.known_classes)]
        self.bias.copy_(biases)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.task.from_class_logits(self._nearness(vectors) + self.bias)

    def _nearness(self, vectors: Tensor) -> Tensor:
        return PROTOTYPE_SCALE * F.linear(F.normalize(vectors), F.normalize(self.prototypes))


class MaskedLanguageHead(Head):
    """BERT's: a transform, then logits over the vocabulary through the word embeddings themselves."""

    pooling = "none"

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        architecture, size = backbone.architecture, backbone.words.embedding_dim
        self.transform = nn.Linear(backbone.width, size)
        self.activation = ACTIVATIONS.get(architecture.get("hidden_act"), F.gelu)
        self.norm = nn.LayerNorm(
            size, architecture.get("layer_norm_eps", architecture.get("norm_eps", 1e-12))
        )
        self.words = backbone.words
        self.bias = nn.Parameter(torch.zeros(architecture.vocab_size))

    def token_selection(self, batch: Batch) -> TokenSelection:
        assert batch.masked is not None
        return batch.masked

    def forward(self, vectors: Tensor) -> Tensor:
        return F.linear(self.norm(self.activation(self.transform(vectors))), self.words.weight, self.bias)


def make_head(task: Task, layout: Layout, backbone: Backbone, width: int, settings: HeadSettings) -> Head:
    if task.reads_tokens:
        return MaskedLanguageHead(backbone)
    if settings.prototypes and isinstance(task, ClassTask) and isinstance(layout, Single):
        return PrototypeHead(width, task, settings)
    join = _siamese_join(task, settings) if layout.is_siamese else None
    if join == "cosine":
        return CosineHead(width, task, settings)
    return (OwnHead if settings.own_class else DenseHead)(width, task, settings, join)


def _siamese_join(task: Task, settings: HeadSettings) -> str:
    join: str = settings.pair
    if join == "auto":
        join = "difference" if settings.own_class else task.siamese_join
    if join != "cosine" and task.has_queries:
        raise SlothError(
            "A siamese ranker compares vectors by their cosine. Leave head.pair and head._target_ out."
        )
    if join == "cosine" and task.size > 1:
        raise SlothError(
            f"One cosine cannot choose among the {len(task.spec.classes)} classes of {task.spec.name}. "
            "Use head.pair=difference."
        )
    return join
