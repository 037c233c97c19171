"""The peak memory of a default fit, under a cap. On Linux.

python experiments/memory.py reviews.csv -o experiments/results/memory.json
"""

import argparse
import json
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling import SLOTH, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--cap", type=float, default=4, help="in GB; an allocation past it fails")
    parser.add_argument("-o", "--output", type=Path)
    arguments = parser.parse_args()

    resource.setrlimit(resource.RLIMIT_DATA, (int(arguments.cap * 1e9),) * 2)
    with TemporaryDirectory() as folder:
        keys = ["dataset=file", f"dataset.train={arguments.file}", *arguments.keys]
        peak = measure(*SLOTH, "train", *keys, f"output_dir={folder}")["peak_mib"]
        record = json.loads(Path(folder, "metrics.json").read_text())
    run = {key: record[key] for key in ("train_rows", "train_tokens", "hardware")}
    found = {"peak_mib": peak, "cap_gb": arguments.cap, **run}
    print(text := json.dumps(found, indent=2))
    if arguments.output:
        arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
