"""Backbones, layouts and heads, and the encoder that joins them."""
