"""Prediction without torch: on NumPy, tokenizers and ONNX Runtime.

`predictor.Predictor` is the whole model, and the place to start reading. This package imports nothing else of
sloth's, and imports its own modules relatively, so that an ONNX export can carry a copy as `sloth_runtime`:

    import sloth_runtime

    model = sloth_runtime.load("tickets-onnx")
    model.predict(["Where is my parcel?"])
"""

from os import PathLike
from typing import TYPE_CHECKING

from .errors import SlothError

if TYPE_CHECKING:
    from .exported import ExportedModel

__all__ = ["SlothError", "load"]


def load(folder: str | PathLike[str], *, int8: bool = False) -> "ExportedModel":
    """Open the whole model in an ONNX export.

    Args:
        folder: What `sloth export --format onnx` wrote.
        int8: Whether to use the weights in 8 bits, which are smaller and faster at a small cost in score.

    Returns:
        The model, with `predict`, `predict_proba` and `encode`.

    Raises:
        SlothError: If the folder is no such export, or one of its files is missing or damaged.
    """
    from .exported import read_export  # late, so that importing one module of this package stays quick

    return read_export(folder, int8)
