"""minBERT, the heads and the two pair encoders."""
