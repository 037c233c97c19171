"""Search benchmarks. Needs the `bench` extra; run nothing else meanwhile.

python experiments/search.py train TRAIN DEV -o FILE    MNRL against sentence-transformers
python experiments/search.py scale -o FILE              `sloth search` over stored vectors
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sloth.data.collection import Collection
from sloth.data.datasets.from_tables import read_ranking
from sloth.data.tables import DETECT, write_table
from sloth.files import write_json
from sloth.inference.model import loaded_models

BACKBONE, LR, QUERIES = "sentence-transformers/all-MiniLM-L6-v2", 6e-5, 1000
Rows = list[dict[str, str]]


def triplets(file: Path) -> Rows:
    """Each positive with its query's first negative."""
    found, rows = Collection.of(read_ranking(file, (), None, None, DETECT)[1]), []
    for query, grades in zip(found.queries.texts, found.grades, strict=True):
        right, wrong = (
            [found.documents.texts[at] for at in grades if (grades[at] > 0) == side] for side in (1, 0)
        )
        rows += [{"anchor": query, "positive": text, "negative": wrong[0]} for text in right if wrong]
    return rows


def train_sloth(rows: Rows, batch_size: int, seed: int, folder: str) -> float:
    import pytorch_lightning as pl

    from sloth.lightning import build
    from sloth.training.process import reuse_freed_memory

    reuse_freed_memory()  # as `sloth train` does
    module, data = build(rows, rows[:4], model="sbert", batch_size=batch_size, seed=seed, optim={"lr": LR})
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    started = time.perf_counter()
    pl.Trainer(max_epochs=1, limit_val_batches=0, accelerator="cpu", **silent).fit(module, datamodule=data)
    seconds = time.perf_counter() - started
    module.save(folder)
    return seconds


def train_theirs(rows: Rows, batch_size: int, seed: int, folder: str) -> float:
    import sentence_transformers as library
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = library.SentenceTransformer(BACKBONE, device="cpu")
    arguments = library.SentenceTransformerTrainingArguments(
        folder,
        per_device_train_batch_size=batch_size,
        num_train_epochs=1,
        learning_rate=LR,
        warmup_steps=0.1,
        batch_sampler="no_duplicates",
        seed=seed,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = library.SentenceTransformerTrainer(
        model, arguments, Dataset.from_list(rows), loss=MultipleNegativesRankingLoss(model)
    )
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started
    model.save(folder)
    return seconds


def trial(name: str, rows: Rows, dev: Path, batch_size: int, seed: int) -> dict[str, Any]:
    import sloth

    with tempfile.TemporaryDirectory() as folder:
        seconds = (train_sloth if name == "sloth" else train_theirs)(rows, batch_size, seed, folder)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        score = sloth.load(folder).evaluate(dev, kind="ranking")["ndcg@10"]
    figures = {"seconds": f"{seconds:.1f}", "peak MiB": f"{peak:,.0f}", "nDCG@10": f"{100 * score:.1f}"}
    return {"contender": name, "batch": batch_size, "seed": seed, **figures}


def compare_training(train: Path, dev: Path, seeds: int) -> Iterator[dict[str, Any]]:
    rows = triplets(train)
    rows = (rows * 2)[:1024]  # one full batch of the largest size
    trials = [(name, 32, seed) for seed in range(seeds) for name in ("sloth", "sentence-transformers")]
    for name, batch_size, seed in [*trials, ("sloth", 1024, 0)]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(trial, (name, rows, dev, batch_size, seed))


def store_random_vectors(folder: Path, texts: list[str]) -> None:
    """As if the model had encoded them, which would take an hour."""
    import torch

    from sloth import load
    from sloth.inference.search.index import Index

    def random_vectors(own: list[str], *_: Any, **__: Any) -> Iterator[Any]:
        for _ in range(0, len(own), 4096):
            yield torch.nn.functional.normalize(torch.randn(4096, 384)).numpy()

    embedder: Any = loaded_models(load(BACKBONE)).embedder()
    embedder.chunks = random_vectors
    Index(folder, texts, embedder).load()


def measure_scale() -> Iterator[dict[str, Any]]:
    for size in (1000, 100_000, 300_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            folder, texts = Path(scratch), [f"The text of document {number}." for number in range(size)]
            write_table(folder / "corpus.csv", ["id", "text"], enumerate(texts))
            write_table(folder / "queries.csv", ["text"], ([f"Which is query {n}?"] for n in range(QUERIES)))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(store_random_vectors, (folder / "index", texts))
            command = [
                "-m",
                "sloth",
                "search",
                BACKBONE,
                "corpus.csv",
                "queries.csv",
                "--index",
                "index",
                "--exact",
                "-o",
                "out.csv",
            ]
            started = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], cwd=folder).pid, 0)
            seconds, stored = (
                time.perf_counter() - started,
                (folder / "index" / "vectors.npy").stat().st_size / 2**20,
            )
        if status:
            sys.exit("The search failed.")
        memory = {
            "vectors, MiB": f"{stored:,.0f}",
            "peak beyond them, MiB": f"{usage.ru_maxrss / 1024 - stored:,.0f}",
        }
        yield {"documents": f"{size:,}", "seconds": f"{seconds:.1f}", **memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["train", "scale"])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments, rows = parser.parse_args(), []
    for row in (
        compare_training(*arguments.files, arguments.seeds) if arguments.what == "train" else measure_scale()
    ):
        print(row, flush=True)
        write_json(arguments.output, {"rows": (rows := [*rows, row])})


if __name__ == "__main__":
    main()
