"""The text encoders: our own minBERT and ModernBERT, a static table, and an adapter for Transformers."""
