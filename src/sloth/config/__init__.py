"""From presets and keys to checked settings. Only this package and the entry points know Hydra."""

from sloth.config.composing import compose_plain, compose_settings, make_settings, to_plain
from sloth.config.instantiating import instantiate
from sloth.config.overrides import as_overrides, split_sources

__all__ = [
    "as_overrides",
    "compose_plain",
    "compose_settings",
    "instantiate",
    "make_settings",
    "split_sources",
    "to_plain",
]
