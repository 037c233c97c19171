"""The names of the files in a model folder."""

SAVED_FILES = (
    "model.json",
    "model.safetensors",
    "tokenizer.json",
    "baselines.safetensors",
    "lineage.json",
    "trained_on.npy",  # only earlier releases wrote it here
)
CARD = "README.md"
# The hidden folder, inside a run's, where a run with overwrite=true stays until it has finished.
REPLACEMENT = ".replacement"
