"""The contenders of ratios.py. Each function runs in a worker process, which keeps its model between calls.

sloth is imported inside the functions, and used only through its documented API, so that a worker can run an
earlier release in its place.
"""

import csv
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workloads import BATCH_SIZE, MINILM

Rows = Sequence[Any]  # texts, or pairs of texts

# A model predicts as fast after one step as after a whole run.
BRIEF_TRAINING = {"wandb.mode": "disabled", "baselines": "none", "few_shot": False, "trainer.max_steps": 1}

_contenders: dict[str, Callable[[Rows], Any]] = {}


def use_source(source: Path | None) -> None:
    """Make this process import sloth from a release's `src` folder, if one is given."""
    if source is not None:
        sys.path.insert(0, str(source))


def read_table(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    """Read a CSV file's rows."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def train_models(folder: Path, pairs: Rows, intents: list[dict[str, str]]) -> None:
    """Save the three models that are timed, unless the folder has them already.

    Args:
        folder: Where the runs `pairs`, `static` and `windows` go.
        pairs: Pairs of texts for the cross-encoder, which reads BERT's pooler as its peers do.
        intents: Labelled texts for the static table and for the model that reads in windows.
    """
    import sloth

    scored = [{"a": a, "b": b, "label": index % 50 / 10} for index, (a, b) in enumerate(pairs[:300])]
    runs = {
        "pairs": (
            scored,
            {"backbone": MINILM, "model": "cross", "head.pooling": "pooler", "max_length": 512},
        ),
        "static": (intents, {"backbone": "static"}),
        "windows": (intents[:300], {"backbone": MINILM, "long_texts": "windows"}),
    }
    for name, (rows, settings) in runs.items():
        if not (folder / name / "metrics.json").exists():
            sloth.fit(rows, rows[:32], output_dir=folder / name, **BRIEF_TRAINING, **settings)


def load_sloth(name: str, folder: Path, int8: bool = False, method: str = "predict") -> None:
    """Load a saved model, with empty caches, and keep one of its methods as the contender `name`."""
    import sloth

    _contenders[name] = getattr(sloth.load(folder, device="cpu", int8=int8), method)


def load_runtime(name: str, folder: Path, int8: bool, calibration_rows: Rows) -> None:
    """Convert MiniLM for ONNX Runtime or OpenVINO, as `name` starts, and keep it as that contender."""
    from runtimes import Peer

    peer = Peer(MINILM, embeds=False, folder=folder, batch_size=BATCH_SIZE)
    if name.startswith("onnxruntime"):
        run = peer.onnxruntime(int8)
    else:
        run = peer.openvino(int8, bf16=False, rows=calibration_rows)
    _contenders[name] = lambda rows: [run(batch) for batch in peer.batches(rows)]


def load_model2vec(name: str, intents: list[dict[str, str]]) -> None:
    """Distil MiniLM with model2vec, train its classifier briefly, and keep it as the contender `name`."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    from sloth.models.store.hub import locate

    table = distill(str(locate(MINILM)), pca_dims=384)
    classifier = StaticModelForClassification.from_static_model(model=table)
    classifier.fit([row["text"] for row in intents], [row["label"] for row in intents], max_epochs=1)
    _contenders[name] = classifier.to_pipeline().predict


def time_calls(name: str, warm_up: Rows, calls: Sequence[Rows]) -> float:
    """Time a contender.

    Args:
        name: A contender that this process has loaded.
        warm_up: The rows of one call that is not timed.
        calls: The rows of each timed call.

    Returns:
        The seconds that the calls took together.
    """
    answer = _contenders[name]
    answer(warm_up)
    started = time.perf_counter()
    for rows in calls:
        answer(rows)
    return time.perf_counter() - started
