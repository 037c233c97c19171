"""Which class runs an architecture."""

from sloth.nn.adapter import TransformersAdapter
from sloth.nn.architecture import Architecture
from sloth.nn.backbone import Backbone
from sloth.nn.bert import MinBert
from sloth.nn.modernbert import ModernBert

BACKBONES: list[type[Backbone]] = [MinBert, ModernBert, TransformersAdapter]  # the fastest first


def make_backbone(architecture: Architecture) -> Backbone:
    return next(kind for kind in BACKBONES if kind.reads(architecture))(architecture)
