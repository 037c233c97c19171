"""A clearly named pair is found among further text columns, as in GLUE's and SNLI's files."""

import random

import pytest
from helpers import load_user_dataset
from made_up import filler

import sloth

PARSES = "sentence1_binary_parse sentence2_binary_parse sentence1_parse sentence2_parse"
LAYOUTS = {
    "mnli": (f"index promptID pairID genre {PARSES} sentence1 sentence2 label1 gold_label", "gold_label"),
    "snli": (f"gold_label {PARSES} sentence1 sentence2 captionID pairID label1 label2", "gold_label"),
    "hub mnli": ("premise premise_parse hypothesis hypothesis_parse genre label", "label"),
    "e-snli": ("premise hypothesis label explanation_1 explanation_2 explanation_3", "label"),
    "anli": ("uid premise hypothesis label reason", "label"),
    "qnli": ("index question sentence label", "label"),
    "short names": ("s1_tokens s2_tokens s1 s2 label", "label"),
}
PAIRS = [("sentence1", "sentence2"), ("premise", "hypothesis"), ("question", "sentence"), ("s1", "s2")]


def write(path, header):
    draw = random.Random(0)
    lines = ["\t".join(header.split())]
    for number in range(60):
        label = ["entailment", "neutral", "contradiction"][number % 3]
        cells = []
        for name in header.split():
            if "label" in name:
                cells.append(label)
            elif name in ("index", "uid") or name.endswith("ID"):
                cells.append(str(number))
            elif name == "genre":
                cells.append(draw.choice(["fiction", "travel"]))
            elif "parse" in name:
                cells.append(f"(ROOT (S (NP {filler(draw, 6)}) (VP {filler(draw, 6)})))")
            else:
                cells.append(filler(draw, 8))
        lines.append("\t".join(cells))
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_pair_and_its_gold_label_are_read_alone(layout, tmp_path):
    header, label = LAYOUTS[layout]
    (pair,) = [pair for pair in PAIRS if set(pair) <= set(header.split())]
    task = load_user_dataset(write(tmp_path / "train.tsv", header), fields="auto").task
    assert (task.text_columns, task.label_column, task.fields) == (pair, label, ())


def test_half_of_a_pair_is_not_read_as_a_single_text(tmp_path):
    file = write(tmp_path / "train.tsv", "claim1_raw claim2_raw claim1_clean claim2_clean label")
    with pytest.raises(sloth.SlothError, match=r"dataset\.text"):
        load_user_dataset(file, fields="auto")
