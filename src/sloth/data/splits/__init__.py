"""Dividing rows into train, dev and folds, so that a score says how a model does on new rows."""
