"""The layers from pooled vectors to outputs: a neck that all tasks share, and a head for each task."""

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
from sloth.models.tasks import ClassTask, Task
from sloth.runtime.engine.heads import JOINED_VECTORS, PROTOTYPE_SCALE
from sloth.runtime.layouts import Layout, Single
from sloth.runtime.spec import NeckLayer

PLAIN_LAYERS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
}


class Normalize(nn.Module):
    """A layer that scales each vector to length 1."""

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


def make_neck(width: int, layers: Sequence[NeckLayer]) -> tuple[nn.Sequential, int]:
    """Build the layers that a pre-trained model has after its pooling, and return their output width too."""
    neck = nn.Sequential()
    for layer in layers:
        if layer.kind == "linear":
            output_width = layer.size or width
            neck.append(nn.Linear(width, output_width, layer.bias))
            width = output_width
        elif layer.kind == "layernorm":
            neck.append(nn.LayerNorm(width, layer.eps, bias=layer.bias))
        elif layer.kind == "normalize":
            neck.append(Normalize())
        else:
            neck.append(PLAIN_LAYERS[layer.kind]())
    return neck, width


class Head(nn.Module):
    """The base class of heads, which map pooled vectors [sequences, width] to outputs [rows, outputs].

    Attributes:
        pooling: How its vectors are pooled: "mean", "max", "cls", "pooler", "own" or "none".
        known_classes: The indices of the classes whose weights came from an earlier model's head.
    """

    pooling: str
    known_classes: Sequence[int] = ()

    def token_selection(self, batch: Batch) -> TokenSelection:
        """Return which tokens' final states the head needs from the backbone."""
        if self.pooling in ("cls", "pooler"):
            return "first"
        return "all"

    def project(self, vectors: Tensor) -> Tensor:
        """Map pooled vectors into the space in which this head compares texts by their cosine."""
        return vectors


def hidden_layers(input_width: int, width: int, settings: HeadSettings) -> list[nn.Module]:
    """Build a head's hidden layers. Each is dropout, a linear layer, an optional layer norm, and ReLU."""
    layers: list[nn.Module] = []
    for _ in range(settings.layers):
        norm = nn.LayerNorm(width) if settings.layernorm else nn.Identity()
        layers += [nn.Dropout(settings.dropout), nn.Linear(input_width, width), norm, nn.ReLU()]
        input_width = width
    return layers


def joined(vectors: Tensor, join: str | None) -> Tensor:
    """Join each siamese pair's vectors into (u, v, |u − v|) or (u, v). With no `join`, change nothing."""
    if not join:
        return vectors
    u = vectors[0::2]
    v = vectors[1::2]
    if join == "difference":
        return torch.cat([u, v, (u - v).abs()], dim=-1)
    return torch.cat([u, v], dim=-1)


class DenseHead(Head):
    """The usual head: any number of hidden layers, then a linear output layer."""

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
    """A head that wraps the user's own module, which `head._target_` names."""

    def __init__(self, hidden: int, task: Task, settings: HeadSettings, join: str | None) -> None:
        super().__init__()
        self.pooling = settings.pooling
        self.join = join
        self.size = task.size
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
    """A head that scores a siamese pair by its scaled cosine. Any hidden layers project each vector first."""

    def __init__(self, hidden: int, task: Task, settings: HeadSettings) -> None:
        super().__init__()
        self.pooling = settings.pooling
        # The last ReLU is dropped, since it would rule out a negative cosine.
        self.hidden = nn.Sequential(*hidden_layers(hidden, settings.width or hidden, settings)[:-1])

        # For a score, the cosine is stretched over the scale. For a logit, the head also learns the cosine
        # at which "no" turns into "yes".
        is_learnt = task.cosine_start is not None
        scale, boundary = task.cosine_start or (task.cosine_scale, 0.0)
        self.scale = nn.Parameter(torch.tensor(scale), requires_grad=is_learnt)
        self.boundary = nn.Parameter(torch.tensor(boundary), requires_grad=is_learnt)

    def project(self, vectors: Tensor) -> Tensor:
        return self.hidden(vectors)

    def forward(self, vectors: Tensor) -> Tensor:
        sides = self.project(vectors)
        return self.scale_cosine(F.cosine_similarity(sides[0::2], sides[1::2]))

    def scale_cosine(self, cosine: Tensor) -> Tensor:
        """Map cosines [rows] to scores or logits [rows, 1]."""
        return self.scale * (cosine - self.boundary)[:, None]


class PrototypeHead(Head):
    """A head that classifies a text by its cosine to one prototype vector for each class.

    The prototypes start at the mean vector of each class, so it answers well before any training. That
    makes it the best head for a few rows of each class.
    """

    def __init__(self, hidden: int, task: ClassTask, settings: HeadSettings) -> None:
        super().__init__()
        self.pooling = settings.pooling
        self.task = task
        self.prototypes = nn.Parameter(F.normalize(torch.randn(len(task.spec.classes), hidden)))
        self.bias = nn.Parameter(torch.zeros(len(task.spec.classes)), requires_grad=False)

    @torch.no_grad()
    def start_from(self, vectors: Tensor, one_hot: Tensor, memberships: Tensor | None = None) -> None:
        """Set each prototype to the mean vector of its class. Known classes, and any without rows, stay.

        Args:
            vectors: The pooled vectors of some labelled rows, as [rows, width].
            one_hot: Which classes each row has, as [rows, classes].
            memberships: How much each row counts in each class's mean, if the rows have weights or soft
                labels. By default it is `one_hot`.
        """
        if memberships is None:
            memberships = one_hot.float()
        known = list(self.known_classes)
        vectors = F.normalize(vectors)
        is_updated = memberships.any(0)
        is_updated[known] = False
        class_means = F.normalize(memberships.T @ vectors)
        self.prototypes[is_updated] = class_means[is_updated]

        biases = self.task.class_biases(self._scaled_cosines(vectors), one_hot)
        biases[known] = self.bias[known]
        self.bias.copy_(biases)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.task.from_class_logits(self._scaled_cosines(vectors) + self.bias)

    def _scaled_cosines(self, vectors: Tensor) -> Tensor:
        return PROTOTYPE_SCALE * F.linear(F.normalize(vectors), F.normalize(self.prototypes))


class MaskedLanguageHead(Head):
    """BERT's head for predicting masked tokens, whose output layer is tied to the word embeddings."""

    pooling = "none"

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        architecture = backbone.architecture
        size = backbone.words.embedding_dim
        norm_eps = architecture.get("layer_norm_eps", architecture.get("norm_eps", 1e-12))
        self.transform = nn.Linear(backbone.width, size)
        self.activation = ACTIVATIONS.get(architecture.get("hidden_act"), F.gelu)
        self.norm = nn.LayerNorm(size, norm_eps)
        self.words = backbone.words
        self.bias = nn.Parameter(torch.zeros(architecture.vocab_size))

    def token_selection(self, batch: Batch) -> TokenSelection:
        assert batch.masked is not None
        return batch.masked

    def forward(self, vectors: Tensor) -> Tensor:
        transformed = self.norm(self.activation(self.transform(vectors)))
        return F.linear(transformed, self.words.weight, self.bias)  # [masked tokens, vocabulary]


def make_head(task: Task, layout: Layout, backbone: Backbone, width: int, settings: HeadSettings) -> Head:
    """Create the head that suits a task, its layout and the `head` settings, for vectors of this width."""
    if task.reads_tokens:
        return MaskedLanguageHead(backbone)
    if settings.prototypes and isinstance(task, ClassTask) and isinstance(layout, Single):
        return PrototypeHead(width, task, settings)
    join = _siamese_join(task, settings) if layout.is_siamese else None
    if join == "cosine":
        return CosineHead(width, task, settings)
    if settings.own_class:
        return OwnHead(width, task, settings, join)
    return DenseHead(width, task, settings, join)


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
