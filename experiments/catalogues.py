"""Measure `sloth duplicates --against` on two catalogues that are built from a file of labelled pairs.

    python experiments/catalogues.py walmart-amazon/train.csv abt-buy/train.csv

The first catalogue has 400 left records, of which 100 have no match. The second has the matches of the
others, and up to 500 records that are labelled as near misses. It takes under a minute on two cores.
"""

import csv
import random
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from typer.testing import CliRunner

from sloth.cli.app import app

MATCHED = 300
UNMATCHED = 100
NEAR_MISSES = 500
SERIALIZED_CELL = re.compile(r"COL (\w+) VAL(.*?)(?=COL \w+ VAL|$)")

Record = tuple[tuple[str, str], ...]


def read_record(row: dict[str, str], side: str) -> Record:
    """Read one side of a pair: columns such as left_name, or one text in Ditto's `COL name VAL ...` form."""
    if side in row:
        return tuple((name, cell.strip()) for name, cell in SERIALIZED_CELL.findall(row[side]))
    return tuple((name.removeprefix(f"{side}_"), cell) for name, cell in row.items() if name.startswith(side))


def build_catalogues(path: str) -> tuple[list[Record], list[Record], set[tuple[Record, Record]]]:
    """Draw the two catalogues, and list the pairs that match."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    pairs = {(read_record(row, "left"), read_record(row, "right")): row["label"] for row in rows}
    matches = {pair for pair, label in pairs.items() if label == "1"}

    draw = random.Random(1)
    lefts = draw.sample(sorted({left for left, _ in matches}), MATCHED + UNMATCHED)
    kept = {right for left, right in matches if left in lefts[:MATCHED]}
    withheld = {right for left, right in matches if left in lefts[MATCHED:]}
    near_misses = sorted({right for left, right in pairs if left in lefts} - kept - withheld)
    rights = sorted(kept) + draw.sample(near_misses, min(NEAR_MISSES, len(near_misses)))
    draw.shuffle(rights)
    return lefts, rights, matches


def write_catalogue(path: Path, records: list[Record]) -> str:
    """Write records as a CSV file, and return its path."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict(records[0])))
        writer.writeheader()
        writer.writerows(map(dict, records))
    return str(path)


def measure(path: str, folder: Path) -> None:
    """Print how many of the matches that MiniLM finds are right and wrong."""
    lefts, rights, matches = build_catalogues(path)
    ours = write_catalogue(folder / "ours.csv", lefts)
    theirs = write_catalogue(folder / "theirs.csv", rights)
    output = folder / "joined.csv"
    words = ["duplicates", "minilm", ours, "--against", theirs, "--groups", "-o", str(output)]
    CliRunner().invoke(app, words, catch_exceptions=False)

    with output.open(newline="", encoding="utf-8") as file:
        match_ids = [row["match_id"] for row in csv.DictReader(file)]
    found = [(left, rights[int(number) - 1]) for left, number in zip(lefts, match_ids, strict=True) if number]
    right_count = len(matches.intersection(found))
    possible = len({left for left, right in matches if left in lefts and right in rights})
    print(f"{path}: {right_count} of {possible} matches found, and {len(found) - right_count} wrong ones")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with TemporaryDirectory() as temporary:
            measure(argument, Path(temporary))
