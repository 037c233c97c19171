"""The files that sloth reads back from a run or model folder, and that no output may replace."""

from collections.abc import Iterable
from pathlib import Path

SAVED_FILES = ("model.json", "model.safetensors", "tokenizer.json", "trained_on.npy")
MODEL_FILES = (*SAVED_FILES, "config.json", "modules.json", "vocab.*")
RUN_FILES = ("config.yaml", "metrics.json", "history.csv", "predictions/*-dev.csv")


def records_of(folders: Iterable[str | Path]) -> list[Path]:
    """Not the whole folders: users keep their own results there too, and write them again."""
    patterns = [*RUN_FILES, *MODEL_FILES, *(f"model/{name}" for name in MODEL_FILES)]
    return [
        file for folder in folders for pattern in patterns for file in Path(folder).expanduser().glob(pattern)
    ]
