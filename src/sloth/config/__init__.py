"""Hydra's composition of presets and keys, and the typed settings that come out of it."""
