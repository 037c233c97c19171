"""The static backbone against model2vec, each distilled from MiniLM. bench/ratios.py times them.

python experiments/static.py DATA_DIR -o experiments/results/static.json
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import pandas as pd
from model2vec.distill import distill
from model2vec.train import StaticModelForClassification
from sklearn.metrics import f1_score

import sloth
from sloth.files import write_json
from sloth.models.store.hub import locate, presets

SEEDS = 3  # and one for Banking77, whose score hardly varies
KEYS = {"wandb.mode": "disabled", "baselines": "none"}
SETS = [
    "banking77",
    *(f"everyday/en-{name}" for name in ("irony", "offensive", "subjectivity", "films-long")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    table, scores = distill(str(locate(presets()["minilm"])), pca_dims=384), {}
    for name in SETS:
        train, test = (
            pd.read_csv(arguments.data / name / f"{split}.csv", dtype=str) for split in ("train", "test")
        )
        texts, by_seed = list(test["text"]), []
        for seed in range(1 if name == SETS[0] else SEEDS):
            theirs = StaticModelForClassification.from_static_model(model=table)
            theirs.fit(list(train["text"]), list(train["label"]), random_seed=seed)
            with TemporaryDirectory() as folder:
                ours = sloth.fit(train, backbone="static", seed=seed, output_dir=folder, **KEYS)
            predicted = (list(map(str, each.predict(texts))) for each in (ours, theirs))
            by_seed.append([100 * f1_score(test["label"], each, average="macro") for each in predicted])
        scores[Path(name).name] = list(map(fmean, zip(*by_seed, strict=True)))
    scores["mean"] = list(map(fmean, zip(*scores.values(), strict=True)))
    rows = [
        {"": f"{name}, macro F1", "static": f"{ours:.1f}", "model2vec": f"{theirs:.1f}"}
        for name, (ours, theirs) in scores.items()
    ]
    write_json(arguments.output, {"rows": rows})
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
