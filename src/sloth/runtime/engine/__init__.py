"""Networks that run without torch: the BERT family on ONNX Runtime, and static tables on NumPy.

A network is built from the contents of model.json and the arrays of model.safetensors:

    network = make_network(json.loads(model_json), read_weights(folder / "model.safetensors"))
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .bert import WORD_TABLE, BertBackbone, quantize_layers
from .bert_config import read_bert_config
from .numpy_network import Backbone, NumpyNetwork
from .static import STATIC, STATIC_TABLE, StaticBackbone
from .weights import Weights, quantize_table, read_weights

__all__ = ["NumpyNetwork", "make_network", "quantize_weights", "read_weights", "supports"]


def supports(model: Mapping[str, Any]) -> bool:
    """Tell whether a model can run without torch.

    Args:
        model: The contents of its model.json.

    Returns:
        True for a BERT-family backbone or a static table, under sloth's own pooling and heads.
    """
    if not NumpyNetwork.supports(model):
        return False
    if _is_static(model):
        return bool(model["head"]["pooling"] == "mean")
    return read_bert_config(model["architecture"]) is not None


def make_network(
    model: Mapping[str, Any], weights: Mapping[str, np.ndarray], int8: bool = False, owner: str = "The model"
) -> NumpyNetwork | None:
    """Build a model's network without torch.

    Args:
        model: The contents of its model.json.
        weights: Its arrays under their state-dict names, as floats or as `quantize_weights` gives them.
            They are not copied, and must not change afterwards.
        int8: Whether to round the backbone's linear layers to int8. A static table has none.
        owner: What the weights belong to, to start an error message with.

    Returns:
        The network, or None for a model that needs torch.

    Raises:
        SlothError: If a weight is missing, is left over or has the wrong shape.
    """
    if not supports(model):
        return None

    checked = Weights(weights, owner)
    backbone: Backbone
    if _is_static(model):
        backbone = StaticBackbone(model["architecture"], checked)
    else:
        backbone = BertBackbone(model["architecture"], model["head"]["pooling"], checked, int8)
    network = NumpyNetwork(model, checked, backbone)
    checked.check_all_are_used(optional_prefix="backbone.pooler.")
    return network


def quantize_weights(model: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Round a model's large matrices to int8, for a file of about a quarter of the size.

    The linear layers are rounded as `make_network` rounds them, and the embedding table row by row.

    Args:
        model: The contents of the model.json of a model that `supports` accepts.
        weights: Its float arrays, under their state-dict names.

    Returns:
        Arrays that `make_network` takes. Each rounded `NAME.weight` has a `NAME.scales` beside it.
    """
    quantized = dict(weights)
    if _is_static(model):
        return quantized | quantize_table(STATIC_TABLE, weights)
    quantized |= quantize_table(WORD_TABLE, weights)
    quantized |= quantize_layers(model["architecture"], model["head"]["pooling"], weights)
    return quantized


def _is_static(model: Mapping[str, Any]) -> bool:
    return bool(model["architecture"].get("model_type") == STATIC)
