"""From presets and keys to checked settings. Only this package and the entry points know Hydra."""

from sloth.config.composing import compose_settings, make_settings, to_plain

__all__ = ["compose_settings", "make_settings", "to_plain"]
