"""How many of `sloth suggest`'s labels match 1,000 random ones, and how faithful `--explain` is.

python experiments/labelling.py suggest DATA_DIR -o experiments/results/suggest.json
python experiments/labelling.py explain MODEL FILE -o experiments/results/explain.json
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import sloth
from sloth.files import write_json
from sloth.inference.explaining import WORD
from sloth.inference.labelling import covering, uncertain

SETS = ["banking77", "everyday/en-subjectivity", "everyday/en-offensive"]
ROUND, RANDOM, SEEDS = 100, 1000, 3


def simulate(folder: Path) -> dict[str, str]:
    """The learner is logistic regression on MiniLM's vectors. A seed orders the pool."""
    train, test = (pd.read_csv(folder / f"{split}.csv") for split in ("train", "test"))
    pool, held = map(sloth.load("minilm").encode, (train["text"], test["text"]))
    labels, curves, random = train["label"].to_numpy(), [], []

    def fitted(rows: list[int]) -> LogisticRegression:
        return LogisticRegression(C=30, max_iter=500).fit(pool[rows], labels[rows])

    def score(rows: list[int]) -> float:
        return 100 * f1_score(test["label"], fitted(rows).predict(held), average="macro")

    for seed in range(SEEDS):
        order = np.random.default_rng(seed).permutation(len(pool)).tolist()
        chosen = [order[row] for row in covering(torch.from_numpy(pool[order]), len(order), ROUND)]
        while len(chosen) < RANDOM:
            done = set(chosen)
            rest = [row for row in order if row not in done]
            probabilities = torch.from_numpy(fitted(chosen).predict_proba(pool[rest]))
            chosen += [rest[row] for row in uncertain(torch.from_numpy(pool[rest]), probabilities, ROUND)]
        curves.append([score(chosen[:count]) for count in range(ROUND, RANDOM + 1, ROUND)])
        random.append([score(order[:count]) for count in (700, RANDOM)])
    curve, (at_700, goal) = np.mean(curves, 0), np.mean(random, 0)
    return {
        "set": folder.name,
        "pool": f"{len(pool):,}",
        "700 random": f"{at_700:.1f}",
        "1,000 random": f"{goal:.1f}",
        "700 suggested": f"{curve[6]:.1f}",
        "suggested to match 1,000": next(
            (f"{ROUND * (at + 1):,}" for at, each in enumerate(curve) if each >= goal), "more"
        ),
    }


def faithfulness(model: sloth.Model, texts: list[str]) -> list[dict[str, str]]:
    before, random = model.predict_proba(texts), np.random.default_rng(0)
    answers, rows = before.argmax(1), []
    strongest = [[each["word"] for each in reasons] for reasons in model.explain(texts)]
    any_words = [random.permutation(sorted({*WORD.findall(text.lower())})).tolist() for text in texts]
    for count in (1, 3):
        for name, words in (("strongest", strongest), ("random", any_words)):
            shortened = [
                WORD.sub(lambda word, own=own[:count]: "" if word[0].lower() in own else word[0], text)
                for text, own in zip(texts, words, strict=True)
            ]
            after = model.predict_proba(shortened)
            fall, changed = (
                (before - after)[np.arange(len(texts)), answers].mean(),
                (after.argmax(1) != answers).mean(),
            )
            rows.append(
                {
                    "deleted": f"{count} {name}",
                    "fall in probability": f"{fall:.2f}",
                    "answers changed": f"{changed:.0%}",
                }
            )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["suggest", "explain"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    if arguments.what == "suggest":
        found = [simulate(arguments.paths[0] / name) for name in SETS]
    else:
        sample = pd.read_csv(arguments.paths[1])["text"].sample(300, random_state=0)
        found = faithfulness(sloth.load(arguments.paths[0]), list(sample))
    write_json(arguments.output, {"rows": found})
    print(*found, sep="\n")
