"""Do reading, inspecting and predicting grow linearly with a file's rows, and is prediction's memory flat?

    python experiments/scaling.py                                about three minutes, on Linux or macOS
    python experiments/scaling.py --rows 4000 -o try.json   a quick try

Every figure is from a process of its own. Its time on a tiny file counts as start-up, and is left out of
the time for a row.
"""

import argparse
import csv
import json
import os
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

RESULTS = Path(__file__).parent / "results" / "scaling.json"
SLOTH = [sys.executable, "-m", "sloth"]
READ = (
    "import sys; from sloth.data.datasets import from_tables; from sloth.data.splits import dev_set; "
    "dev_set.with_dev(*from_tables.load_user_datasets(sys.argv[1]))"
)
TINY_FILE = 100
WORDS_IN_A_TEXT = 3


def distinct_texts() -> Iterator[str]:
    """No text comes twice, so no cache can help. Each is a different number, with words for digits."""
    sample = Path(find_spec("sloth").origin).parent / "data" / "sample" / "similarity-train.csv"
    words = sorted(set(re.findall(r"\b[a-z]{3,6}\b", sample.read_text(encoding="utf-8"))))
    base = len(words)
    for number in count():
        scattered = number * 2_654_435_761  # a prime, so that no two numbers leave the same remainder
        yield " ".join(words[scattered // base**place % base] for place in range(WORDS_IN_A_TEXT))


def write_pairs(path: Path, rows: int) -> Path:
    texts, chance = distinct_texts(), random.Random(0)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text1", "text2", "label"])
        writer.writerows([row, next(texts), next(texts), chance.randrange(2)] for row in range(rows))
    return path


def measure(*command: str | Path) -> dict[str, float]:
    """Wall time and peak resident memory. A child starts at its parent's peak, so this one stays small."""
    with TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read().decode()}")
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": round(seconds, 2), "peak_mib": round(usage.ru_maxrss * unit / 2**20)}


def benchmark(folder: Path, largest: int) -> list[dict]:
    model, out = folder / "run", folder / "out.csv"
    print("Training bert-tiny.", file=sys.stderr)
    overrides = ["backbone=bert-tiny", "model=sbert", "trainer.max_steps=5", "wandb.mode=disabled"]
    measure(*SLOTH, "train", *overrides, f"output_dir={model}")
    on_cpu = ["--device", "cpu", "-o", out]
    commands = {
        "read and split": [sys.executable, "-c", READ],
        "sloth inspect": [*SLOTH, "inspect"],
        "sloth predict": [*SLOTH, "predict", "--task", "paraphrase", *on_cpu, model],
    }
    sizes = [TINY_FILE, largest // 10, largest // 4, largest]
    files = {rows: write_pairs(folder / f"{rows}.csv", rows) for rows in sizes}

    results = []
    for step, command in commands.items():
        print(f"Timing {step}.", file=sys.stderr)
        start_up, *runs = ({"step": step, "rows": rows} | measure(*command, files[rows]) for rows in sizes)
        for run in runs:
            for_a_row = (run["seconds"] - start_up["seconds"]) / (run["rows"] - TINY_FILE)
            run["microseconds_a_row"] = round(1e6 * for_a_row, 1)
        results += [start_up, *runs]
    print("Timing sloth duplicates.", file=sys.stderr)
    search = measure(*SLOTH, "duplicates", model, files[largest // 4], "--text", "text1", *on_cpu)
    return [*results, {"step": "sloth duplicates", "rows": largest // 4} | search]


def markdown(results: list[dict]) -> str:
    lines = ["| step | rows | seconds | µs a row, after start-up | peak MiB |", "| --- |" + " ---: |" * 4]
    lines += [
        f"| {run['step']} | {run['rows']:,} | {run['seconds']:.1f} | {run.get('microseconds_a_row', '')} "
        f"| {run['peak_mib']:,} |"
        for run in results
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=400_000, help="of the largest file")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    if arguments.rows < 20 * TINY_FILE:
        parser.error(f"--rows must be at least {20 * TINY_FILE}")

    with TemporaryDirectory() as folder:
        results = benchmark(Path(folder), arguments.rows)
    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
        "python": platform.python_version(),
    }
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(json.dumps({"machine": machine, "results": results}, indent=2) + "\n")
    print(markdown(results))


if __name__ == "__main__":
    main()
