"""Dotted keys and their values, as they are typed on the command line."""

import json
from collections.abc import Mapping
from typing import Any


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of a nested config under dotted keys, such as `optim.lr`.

    Args:
        config: Nested mappings. A list counts as one value.
    """
    flat = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[str(key)] = value
    return flat


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a nested config with some values replaced.

    Args:
        config: Nested mappings, which are left as they are.
        values: The new values, by their dotted keys. Their sections must exist.
    """
    changed = dict(config)
    for key, value in values.items():
        section, _, inner_key = key.partition(".")
        if inner_key:
            changed[section] = with_values(changed[section], {inner_key: value})
        else:
            changed[key] = value
    return changed


def show(value: Any) -> str:
    """Format a config value for display, as it would be typed on the command line.

    Args:
        value: A number, a string, a boolean, None or a list of those.
    """
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(value)
