"""Normalising the names of a Hugging Face checkpoint's weights."""

import re
from collections.abc import Mapping
from typing import TypeVar

Weight = TypeVar("Weight")  # an array or a tensor


def with_plain_names(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Strip a prefix such as `bert.` from the weights' names, and replace the old `gamma` and `beta`."""
    matches = filter(None, (re.match(r"(\w+\.)embeddings\.", name) for name in weights))
    prefix = next((match[1] for match in matches), "")
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for name, array in weights.items()
    }
