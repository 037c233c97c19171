"""Scores on `dataset.eval` sets and from `sloth evaluate -o`, over seeds."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from fake_runs import config_with, similarity, write_run, write_sweep
from helpers import command

import sloth
from sloth.errors import SlothError
from sloth.reports.runs.evaluations import training_record
from sloth.reports.runs.reading import find_runs

SETS = ("onwn", "news", "belief")


def evaluation_sets(skill, names=SETS):
    return [similarity(eval_name=name, checksum=name, rows=60, skill=skill) for name in names]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    files = {f"dataset.eval.{name}": f"{name}.csv" for name in SETS}
    return write_sweep(
        tmp_path_factory.mktemp("sweep"),
        ({"reg": "none"} | files, similarity(rows=60), *evaluation_sets(skill=-0.5)),
        ({"reg": "smart"} | files, similarity(rows=60), *evaluation_sets(skill=1)),
    )


@pytest.fixture(scope="module")
def smart_scores(sweep):
    """SMART's Pearson correlation, with a row for each seed and a column for each set."""
    runs = sloth.read_runs(sweep)
    return runs[runs["reg"] == "smart"][[f"eval/{name}/pearson" for name in SETS]].to_numpy()


def tables_of(*arguments):
    tables = json.loads(command("compare", *arguments, "--json"))["tables"]
    return {table.get("set", "dev"): table for table in tables}


def as_cell(scores):
    return f"{100 * scores.mean():.2f} ± {100 * scores.std(ddof=1):.2f}"


def test_each_set_has_a_table_and_their_mean_is_taken_seed_by_seed(sweep, smart_scores):
    tables = tables_of(sweep)
    assert list(tables) == ["dev", *SETS, "mean"]
    smart, _ = tables["mean"]["settings"]
    assert (smart["name"], smart["verdict"]) == ("reg=smart", "better")
    assert smart["scores"] == pytest.approx(smart_scores.mean(axis=1), abs=1e-5)
    assert [smart["sets"][name]["mean"] for name in SETS] == pytest.approx(
        smart_scores.mean(axis=0), abs=1e-5
    )

    # The sets' rows are independent, so their mean is known more closely than a single set's score.
    widths = {
        name: table["settings"][0]["high"] - table["settings"][0]["low"]
        for name, table in tables.items()
        if name != "dev"
    }
    assert widths["mean"] == pytest.approx(np.linalg.norm([widths[name] for name in SETS]) / 3, rel=0.2)


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex"])
def test_the_means_table_has_a_column_for_each_set(sweep, smart_scores, form, tmp_path):
    command("compare", sweep, "--format", form, "-o", tmp_path / "out")
    text = (tmp_path / "out").read_text(encoding="utf-8").replace(r"$\pm$", "±")
    assert "mean of onwn, news and belief, Pearson" in text
    assert any(all(as_cell(scores) in line for scores in smart_scores.T) for line in text.splitlines())


def test_the_csv_has_a_column_for_each_set(sweep, smart_scores):
    lines = pd.read_csv(io.StringIO(command("compare", sweep, "--format", "csv")))
    smart = lines.set_index(["set", "reg"]).loc["mean", "smart"]
    assert [smart[f"{name} mean"] for name in SETS] == pytest.approx(smart_scores.mean(axis=0), abs=1e-5)
    assert smart["mean"] == pytest.approx(smart_scores.mean(), abs=1e-5)


def test_a_papers_table_has_each_set_and_then_their_mean(sweep, smart_scores, tmp_path):
    command("compare", sweep, "--metric", "eval/pearson", "--table", tmp_path / "t.md")
    header, _, _, smart, _, caption = (tmp_path / "t.md").read_text(encoding="utf-8").splitlines()
    assert header == "| reg | onwn Pearson | news Pearson | belief Pearson | mean Pearson |"
    cells = [as_cell(scores) + "↑" for scores in (*smart_scores.T, smart_scores.mean(axis=1))]
    assert smart.replace("**", "") == f"| smart | {' | '.join(cells)} |"
    assert "over onwn, news and belief" in caption
    assert "on dev" not in caption


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (["mse"], ["dev", *SETS, "mean"]),
        (["dev/mse"], ["dev"]),
        (["news/pearson"], ["news"]),
        (["eval/news/pearson", "onwn/pearson"], ["onwn", "news", "mean"]),
    ],
)
def test_a_metrics_prefix_chooses_the_sets(sweep, metrics, expected):
    assert list(tables_of(sweep, *(f"--metric={name}" for name in metrics))) == expected


def test_a_misspelt_set_is_corrected(sweep):
    with pytest.raises(SlothError, match="Did you mean onwn/pearson"):
        command("compare", sweep, "--metric", "onwm/pearson")


def test_only_the_seeds_that_have_a_set_count_for_it(tmp_path):
    dev = similarity(rows=60)
    write_run(
        tmp_path / "0", {"seed": 0, "dataset.eval.onwn": "onwn.csv"}, dev, *evaluation_sets(0, ["onwn"])
    )
    write_run(
        tmp_path / "1", {"seed": 1, "dataset.eval.news": "news.csv"}, dev, *evaluation_sets(0, SETS[:2])
    )
    write_run(tmp_path / "2", {"seed": 2}, dev)
    seeds = {name: [row["seeds"] for row in table["settings"]] for name, table in tables_of(tmp_path).items()}
    assert seeds == {"dev": [[0, 1, 2]], "onwn": [[0, 1]], "news": [[1]], "mean": [[1]]}


def test_sets_of_one_name_with_different_rows_are_not_compared(tmp_path):
    for reg in ("none", "smart"):
        write_run(tmp_path / reg, {"reg": reg}, similarity(), similarity(eval_name="onwn", checksum=reg))
    result = json.loads(command("compare", tmp_path, "--metric", "eval/pearson", "--json"))
    assert (len(result["tables"]), result["comparisons"]) == (2, 0)
    assert "2 different evaluation sets called onwn" in result["notes"][0]


def test_evaluations_group_by_their_models_setting_and_are_titled_by_their_file(tmp_path):
    for reg in ("none", "smart"):
        for seed in (0, 1):
            training = config_with({"reg": reg, "seed": seed})
            for name in SETS[:2]:
                config = {
                    "models": [f"{reg}-{seed}"],
                    "data": f"sets/{name}.csv",
                    "seed": seed,
                    "training": training,
                }
                write_run(tmp_path / f"{reg}-{seed}-{name}", config, similarity(checksum=name, rows=60))
    tables = tables_of(tmp_path)
    assert sorted(tables) == ["mean", "news", "onwn"]
    for table in tables.values():
        assert {row["name"]: row["seeds"] for row in table["settings"]} == {
            "reg=none": [0, 1],
            "reg=smart": [0, 1],
        }
    assert "onwn, Pearson × 100 on 60 rows" in command("compare", tmp_path)


def test_an_evaluation_keeps_the_config_of_a_single_trained_model(tmp_path):
    run = write_run(tmp_path / "run", {"seed": 7, "trainer.max_epochs": 1})
    (run / "model").mkdir()
    shutil.copytree(run / "model", run / "export")
    record = training_record([run])
    assert (record["seed"], record["training"]["trainer"]["max_epochs"]) == (7, 1)
    assert training_record([run / "model"]) == record
    assert training_record([run, run]) == training_record([run / "export"]) == {}


def test_a_runs_report_shows_its_test_and_evaluation_scores_and_further_curves(sweep, tmp_path):
    folder = shutil.copytree(sweep / "0", tmp_path / "run")
    metrics = json.loads((folder / "metrics.json").read_text())
    metrics["test"] = {"sts": {"pearson": 0.4321, "rows": 10}}
    (folder / "metrics.json").write_text(json.dumps(metrics))
    history = pd.read_csv(folder / "history.csv")
    history.assign(**{"grad_norm": history["lr"], "dev/sts/loss": history["dev/sts/mse"]}).to_csv(
        folder / "history.csv", index=False
    )
    command("report", folder, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    scores = find_runs([folder])[0].final_scores()
    assert scores["test/sts/pearson"] == 0.4321
    for text in ("43.21", f"{100 * scores['eval/belief/pearson']:.2f}", "Gradient norm", "Dev loss"):
        assert text in page


def test_a_sweeps_report_has_the_mean(sweep, tmp_path):
    command("report", sweep, "-o", tmp_path / "page.html")
    assert "mean of onwn, news and belief" in (tmp_path / "page.html").read_text(encoding="utf-8")
