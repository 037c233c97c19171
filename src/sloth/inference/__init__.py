"""Saved models and their use. Loads neither Lightning, Hydra nor W&B."""
