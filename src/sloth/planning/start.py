"""What a plan needs to know of the model that a run starts from."""

from dataclasses import dataclass

from sloth.nn.architecture import read_architecture
from sloth.settings import ModuleSettings
from sloth.store.hf_config import read_whole
from sloth.store.hub import locate
from sloth.store.spec import find_model, read_spec


@dataclass(frozen=True)
class Start:
    backbone: str
    family: str
    width: int
    model: str | None
    keeps_parts: bool
    pooling: str
    vector_pooling: str | None


def read_start(settings: ModuleSettings) -> Start:
    if settings.init_from:
        spec = read_spec(find_model(settings.init_from))
        shape, pooling = spec.architecture, spec.head.pooling
        vectors = pooling if spec.head.prototypes else None
        return Start(
            spec.backbone,
            shape.model_type,
            shape.hidden_size,
            spec.model,
            bool(spec.pipeline),
            pooling,
            vectors,
        )
    folder = locate(name := settings.backbone.name)
    shape, whole = read_architecture(folder), read_whole(folder)
    own = whole.pooling if whole.model == "sbert" else None
    return Start(name, shape.model_type, shape.hidden_size, whole.model, not whole.lost, whole.pooling, own)
