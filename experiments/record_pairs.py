"""Time a run with no options on pairs of records, and print its dev F1 beside that of each of its parts.

    python experiments/record_pairs.py walmart-amazon

The folder has train.csv and dev.csv. Use an idle machine. Ditto (Li et al. 2020) reports an F1 of about 87 on
Walmart-Amazon's test split, with a larger model on a GPU.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def main(data: Path) -> None:
    """Train in a process of its own, so that the time includes everything that a user waits for."""
    with TemporaryDirectory() as temporary:
        run = Path(temporary) / "run"
        keys = [f"dataset.train={data / 'train.csv'}", f"dataset.dev={data / 'dev.csv'}", f"output_dir={run}"]
        started_at = time.perf_counter()
        subprocess.run([sys.executable, "-m", "sloth", "train", "dataset=file", *keys], check=True)
        minutes = (time.perf_counter() - started_at) / 60
        metrics = json.loads((run / "metrics.json").read_text(encoding="utf-8"))

    blend = metrics["blend"]["file"]
    for name, scores in metrics["baselines"].items():
        print(f"{name}: F1 {100 * scores['file']['f1']:.1f}")
    print(f"encoder: F1 {100 * blend['encoder']['f1']:.1f}")
    print(f"saved model, {blend['shares']}: F1 {100 * metrics['dev']['file']['f1']:.1f} in {minutes:.1f} min")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
