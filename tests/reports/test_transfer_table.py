"""The manual's recipe: a parallel sweep over seeds ends in a LaTeX table over three evaluation sets."""

import json
import re

import pandas as pd
import pytest
from helpers import TRAIN, command, run

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR

SETS = ("forum", "news", "glosses")
METHODS = {
    "plain": "",
    "dropout": "head:\n  pooling: cls\nbackbone:\n  dropout: 0.3\n",
}


def write_inputs(folder):
    """Write a user's config group, and split the sample's pairs into train, dev and the three sets."""
    (folder / "my_conf/method").mkdir(parents=True)
    for name, keys in METHODS.items():
        (folder / f"my_conf/method/{name}.yaml").write_text(f"# @package _global_\n{keys}")
    pairs = pd.read_csv(SAMPLE_DIR / "similarity-train.csv")[["text1", "text2", "label"]]
    names = ("train", "dev", *SETS)
    for start, name in enumerate(names):
        pairs[start :: len(names)].head(32).to_csv(folder / f"{name}.csv", index=False)


@pytest.mark.slow
def test_a_parallel_sweep_ends_in_a_latex_table_over_three_sets(tiny_bert, tmp_path):
    write_inputs(tmp_path)
    run(
        *TRAIN,
        "-m",
        "--config-dir=my_conf",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "model=sbert",
        f"backbone.name={tiny_bert}",
        "dataset=file",
        "dataset.train=train.csv",
        "dataset.dev=dev.csv",
        *(f"+dataset.eval.{name}={name}.csv" for name in SETS),
        "baselines=none",
        "trainer.max_steps=2",
        "wandb.mode=disabled",
        "+method=plain,dropout",
        "seed=0,1",
        "hydra.sweep.dir=sweep",
        cwd=tmp_path,
    )
    sweep = tmp_path / "sweep"
    table = tmp_path / "table.tex"
    command("compare", sweep, "--metric=eval/spearman", "--name=method=plain: BERT & co", "--table", table)

    latex = table.read_text(encoding="utf-8").replace("$-$", "-")
    header, plain, dropout = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert header == r"setting & forum Spearman & news Spearman & glosses Spearman & mean Spearman \\"
    assert plain.startswith(r"BERT \& co &")
    assert dropout.startswith("method=dropout &")

    runs = sloth.read_runs(sweep)
    runs = runs[runs["method"] == "plain"]
    scores = 100 * runs[[f"eval/{name}/spearman" for name in SETS]]
    scores["mean"] = scores.mean(axis=1)
    expected = [value for name in scores for value in (scores[name].mean(), scores[name].std())]
    assert [float(number) for number in re.findall(r"-?\d+\.\d+", plain)] == pytest.approx(
        expected, abs=0.006
    )

    # Scoring the saved models afterwards gives the same rows of the table.
    for folder, seed in zip(runs["folder"], runs["seed"], strict=True):
        command("evaluate", folder, tmp_path / "news.csv", "-o", tmp_path / f"later/{seed}")
    (later,) = json.loads(command("compare", tmp_path / "later", "--metric=spearman", "--json"))["tables"]
    (row,) = later["settings"]
    assert (later["set"], row["seeds"]) == ("news", [0, 1])
    assert 100 * row["mean"] == pytest.approx(scores["eval/news/spearman"].mean(), abs=0.01)
