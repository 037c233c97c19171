# ModernBERT-base, which reads up to 8,192 tokens.
name: answerdotai/ModernBERT-base
