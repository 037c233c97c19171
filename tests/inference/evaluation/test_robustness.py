import json

import pytest
from helpers import command, rows

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.inference.evaluation.robustness import NOISES, noisy

DEV = SAMPLE_DIR / "similarity-dev.csv"
TEXT = " ".join(f"word{letter}" for letter in "abcdefghijklmnopqrst")


def test_each_noise_changes_a_tenth_of_the_words_or_the_case():
    ((typos,),), ((case,),), ((dropped,),) = (noisy([(TEXT,)], noise) for noise in NOISES)
    assert sum(a != b for a, b in zip(TEXT.split(), typos.split(), strict=True)) == 2
    assert case != TEXT == case.lower()
    assert len(dropped.split()) == 18 and set(dropped.split()) < set(TEXT.split())
    assert all(noisy([("", "42")], noise) == [("", "42")] for noise in NOISES)


def test_evaluate_scores_the_noisy_rows_and_the_report_shows_them(train, tmp_path):
    run, table = train(), rows(DEV)
    flags = ["--task", "similarity", "--robustness"]
    found = json.loads(command("evaluate", run, DEV, *flags, "--json", "-o", tmp_path / "scored"))
    texts = noisy([(row["text1"], row["text2"]) for row in table], "typos")
    misspelt = [(*pair, float(row["label"])) for pair, row in zip(texts, table, strict=True)]
    typos = found["robustness"]["typos"]
    assert typos["score"] == pytest.approx(
        sloth.load(run).evaluate(misspelt, "similarity")["pearson"], abs=1e-4
    )
    assert typos["interval"][0] < typos["change"] == pytest.approx(typos["score"] - found["pearson"])
    assert found["robustness"]["case"]["change"] == 0  # the model is uncased
    assert "dropped words" in command("evaluate", run, DEV, *flags)
    command("report", tmp_path / "scored", "--pair-seeds", "-o", tmp_path / "page.html")
    assert "<h3>Robustness</h3>" in (tmp_path / "page.html").read_text()
