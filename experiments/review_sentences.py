"""Writes sentences of CFIMDB's train reviews, without labels, for the SST student's teacher to label."""

import argparse
import csv
import random
import re
from pathlib import Path

from sloth.data.datasets.catalog import load_named

SENTENCES, WORDS = 12_000, range(5, 46)  # about as long as SST's


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    # The file holds runs of stray quotation marks.
    reviews = (review.replace('"', "") for (review,) in load_named("cfimdb").train.texts)
    # The reviews are tokenised, as SST is, so a mark that stands alone ends a sentence.
    sentences = (each.split() for review in reviews for each in re.split(r"(?<= [.!?]) +(?![.!?])", review))
    fitting = sorted({" ".join(words) for words in sentences if len(words) in WORDS})
    drawn = random.Random(0).sample(fitting, SENTENCES)
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["sentence"], *([each] for each in drawn)])


if __name__ == "__main__":
    main()
