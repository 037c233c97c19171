"""The papers' first tables: sizes.py DATA_SET..."""

import sys

from sloth.data.datasets.catalog import load_named

print("| data set | task | train | dev | test |\n| --- | --- | ---: | ---: | ---: |")
for name in sys.argv[1:]:
    dataset = load_named(name)
    sizes = (f"{len(split):,}" if split else "" for split in (dataset.train, dataset.dev, dataset.test))
    print(f"| {name} | {dataset.task.kind} | {' | '.join(sizes)} |")
