"""`duplicates`, `mine` and `search` on a million short rows with the static backbone, against exact answers.

python experiments/million.py DATA_DIR -o experiments/results/million.json
"""

import argparse
import multiprocessing
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scaling import SLOTH, measure

ROWS, SAMPLE, LISTED = 1_000_000, 1000, 100_000


def write_files(data: Path, folder: Path) -> None:
    """Real questions and comments, and then the first half of one before the second half of another."""
    import numpy as np
    import pandas as pd

    quora = pd.read_csv(data / "quora" / "quora-train.csv", sep="\t").dropna()
    others = (pd.read_csv(data / name / "train.csv")["text"] for name in ("goemotions", "banking77"))
    texts = list(pd.concat([quora["sentence1"], quora["sentence2"], *others]).unique())
    words, random = [text.split() for text in texts], np.random.default_rng(0)
    for first, second in (
        (words[a], words[b]) for a, b in random.integers(len(words), size=(ROWS - len(texts), 2))
    ):
        texts.append(" ".join(first[: len(first) // 2 + 1] + second[len(second) // 2 :]))
    table = pd.DataFrame({"text": random.permutation(np.array(texts, object))})
    table.to_csv(folder / "texts.csv", index=False)
    queries = table["text"].map(lambda text: " ".join(text.split()[: max(2 * len(text.split()) // 3, 1)]))
    pd.DataFrame({"query": queries, "positive": table["text"]}).to_csv(folder / "pairs.csv", index=False)


def recalls(data: Path, folder: Path) -> dict[str, str]:
    """Of the listed pairs, over a sample of rows; and of the first ten hits, for Quora's dev questions."""
    import numpy as np
    import pandas as pd

    import sloth
    from sloth.inference.model import loaded_models
    from sloth.inference.search.searcher import SearchOptions

    model, texts = sloth.load("static"), list(pd.read_csv(folder / "texts.csv", na_filter=False)["text"])
    queries = list(pd.read_csv(data / "quora" / "quora-dev.csv", sep="\t")["sentence1"].dropna())[:200]
    found, seconds = [], []
    for exact in (False, True):
        searcher = loaded_models(model).searcher(
            texts, None, SearchOptions(index=folder / "index", exact=exact)
        )
        list(searcher.search(queries[:1], 10))
        began = time.perf_counter()
        found.append([hits.scores for query in queries for hits in searcher.search([query], 10)])
        seconds.append((time.perf_counter() - began) / len(queries))
    hits = np.mean([(ours >= theirs[-1] - 1e-6).mean() for ours, theirs in zip(*found, strict=True)])

    pairs, vectors = (
        pd.read_csv(folder / "found.csv", na_filter=False),
        np.load(folder / "index" / "vectors.npy", mmap_mode="r"),
    )
    keys = [" ".join(text.casefold().split()) for text in texts]
    listed = {frozenset((keys[a - 1], keys[b - 1])) for a, b in zip(pairs["id1"], pairs["id2"], strict=True)}
    floor, exact = pairs["similarity"].min() + 1e-5, set()
    for rows in np.arange(5 * SAMPLE).reshape(-1, 100):
        exact |= {
            frozenset((keys[rows[a]], keys[b]))
            for a, b in zip(*np.nonzero(vectors[rows] @ vectors.T > floor), strict=True)
        }
    exact = {pair for pair in exact if len(pair) == 2}
    share, (ours, theirs) = len(exact & listed) / len(exact), (1000 * each for each in seconds)
    return {
        "mine": mining_recall(model, folder),
        "duplicates": f"{share:.1%} of {len(exact):,} exact pairs above {floor:.2f}",
        "search": f"{ours:.1f} ms a query, at recall {hits:.3f}; exact, {theirs:.0f} ms",
    }


def mining_recall(model: Any, folder: Path) -> str:
    """Against the negatives that an exact search by vectors gives, for a sample of rows."""
    import numpy as np
    import pandas as pd

    from sloth.data.examples import plain
    from sloth.inference.model import loaded_models

    mined = pd.read_csv(folder / "mined.csv", na_filter=False, dtype=str)
    sample = mined[~mined["query"].map(plain).duplicated(keep=False)].sample(SAMPLE, random_state=0)
    documents = list(mined["positive"].unique())
    searcher, found, gaps = loaded_models(model).searcher(documents), [], []
    queries, by_query = searcher.dense_search(list(sample["query"]), 32)
    for (query, positive, *ours), vector, hits in zip(sample.values, queries.numpy(), by_query, strict=True):
        ours = list(filter(None, ours))
        own, *cosines = model.encode([positive, *ours], normalize=True) @ vector
        safe = {
            plain(documents[place]): score
            for place, score in zip(*hits, strict=True)
            if score < own - 0.05 * abs(own)
        }
        exact = [text for text in safe if text not in (plain(query), plain(positive))][:3]
        found += [text in map(plain, ours) for text in exact]
        gaps += [safe[text] - cosine for text, cosine in zip(exact, cosines, strict=False)]
    return (
        f"{np.mean(found):.0%} of {len(found):,} exact negatives, at a mean cosine {np.mean(gaps):.3f} lower"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # so that this process stays small
            pool.apply(write_files, (arguments.data, folder))
        commands = {
            "duplicates": [
                folder / "texts.csv",
                "--top",
                str(LISTED),
                "--no-copies",
                "-o",
                folder / "found.csv",
            ],
            "search": [folder / "texts.csv", "--query", "a question", "--index", folder / "index"],
            "mine": [folder / "pairs.csv", "-o", folder / "mined.csv"],
        }
        spent = {}
        for name, words in commands.items():
            spent[name] = measure(*SLOTH, name, "static", *words)
            print(name, spent[name], flush=True)
        found = recalls(arguments.data, folder)
    from sloth.files import write_json

    rows = [
        {
            "command": name,
            "seconds": round(own["seconds"]),
            "peak MiB": f"{own['peak_mib']:,}",
            "found": found.get(name, ""),
        }
        for name, own in spent.items()
    ]
    write_json(arguments.output, {"rows": rows})
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
