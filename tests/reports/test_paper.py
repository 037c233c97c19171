"""From a sweep to a paper's table and figure."""

import io
import itertools
import json
import shutil

import pandas as pd
import pytest
from fake_runs import Task, similarity, write_sweep
from helpers import absent, command, run

import sloth
from sloth.errors import SlothError


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    settings = [
        ({"dataset": task.name, "reg": reg}, task)
        for reg, skill in (("none", 0), ("smart", 1.5))
        for task in (Task(skill=skill), similarity(skill=0.5))
    ]
    return write_sweep(tmp_path_factory.mktemp("sweep"), *settings)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """The papers' grid. With no layers there is no layer norm."""
    cells = itertools.product([(0, False), (2, False), (2, True)], (0.1, 0.4))
    settings = [({"head.layers": n, "head.layernorm": norm, "head.dropout": p},) for (n, norm), p in cells]
    return write_sweep(tmp_path_factory.mktemp("grid"), *settings, seeds=(0, 1))


def table(folder, path, *more):
    command("compare", folder, "--table", path, *more)
    return path.read_text(encoding="utf-8")


def test_settings_by_tasks(sweep, tmp_path):
    header, _, none, smart = table(sweep, tmp_path / "t.md").splitlines()[:4]
    assert header == "| reg | sst accuracy | sts Pearson |" and none.startswith("| none |")
    runs = sloth.read_runs(sweep)
    scores = 100 * runs[runs["reg"] == "smart"]["dev/sst/accuracy"].dropna()
    assert len(runs) == 12 and smart.startswith(f"| smart | **{scores.mean():.2f}** ± {scores.std():.2f}↑ |")
    assert "↑" not in smart.split("|")[3]
    found = pd.read_csv(io.StringIO(table(sweep, tmp_path / "t.csv")))
    assert found["sst accuracy mean"][1] == pytest.approx(scores.mean() / 100)
    assert list(found["sst accuracy verdict"]) == ["baseline", "better"]


def test_any_logged_metric(sweep, tmp_path):
    header, _, none, *_ = table(
        sweep, tmp_path / "t.md", "--metric", "train_seconds", "--metric", "pearson"
    ).splitlines()
    assert header.count("train_seconds") == 2 and "sst Pearson" not in header and "**12.50** ± 0.00" in none
    assert "different dev sets" not in command(
        "compare", sweep, "--metric", "dev/sst/accuracy", "--metric", "train_seconds"
    )
    with pytest.raises(SlothError, match="Did you mean accuracy"):
        command("compare", sweep, "--metric", "acuracy")


def test_the_history_is_a_frame_too(sweep):
    steps = sloth.read_runs(sweep, history=True)
    assert (
        steps.groupby("folder")["epoch"].is_monotonic_increasing.all() and steps["dev/overall"].notna().any()
    )


def test_the_head_grid_has_no_holes_and_a_heat_map(grid, tmp_path):
    assert json.loads(command("compare", grid, "--json", "--figure", tmp_path / "f.svg"))["left_out"] == []
    drawn = (tmp_path / "f.svg").read_text(encoding="utf-8")
    assert "QuadMesh" in drawn and "FillBetween" in drawn
    command("compare", grid, "--figure", tmp_path / "f.pdf")
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_wide_and_long_tables_compile_and_fit_a_page(tmp_path):
    if not shutil.which("pdflatex"):
        absent("pdflatex is not installed")
    tasks = [Task(name=f"task_{number}&%", rows=20) for number in range(7)]
    folder = write_sweep(
        tmp_path / "runs", *(({"optim.lr": rate + 1.0}, *tasks) for rate in range(50)), seeds=(0, 1)
    )
    table(folder, tmp_path / "paper.tex", "-o", tmp_path / "full.tex")
    for name in ("paper", "full"):
        body = rf"\usepackage{{booktabs,graphicx}}\begin{{document}}\input{{{name}}}\end{{document}}"
        (tmp_path / "main.tex").write_text(r"\documentclass{article}" + body)
        said = run("pdflatex", "-interaction=nonstopmode", "main.tex", cwd=tmp_path).stdout
        assert "too large" not in said and (name == "full" or "Overfull" not in said)


@pytest.mark.parametrize(("way", "verdict"), [("max", "better"), ("min", "worse"), (None, "differs")])
def test_an_added_metric_is_judged_only_in_the_direction_that_it_names(sweep, tmp_path, way, verdict):
    runs = shutil.copytree(sweep, tmp_path / "runs")
    for number, file in enumerate(sorted(runs.rglob("metrics.json"))):
        metrics, is_smart = json.loads(file.read_text()), "smart" in file.with_name("config.yaml").read_text()
        for scores in metrics["dev"].values():
            scores |= {"own": 0.3 + 0.4 * is_smart + number / 1000, "added": {"own": way}}
        file.write_text(json.dumps(metrics))
    assert ("**" in table(runs, tmp_path / "t.md", "--metric", "own", "-o", tmp_path / "c.json")) == bool(way)
    for found in json.loads((tmp_path / "c.json").read_text())["tables"]:
        assert {each["verdict"] for each in found["settings"]} == {"baseline", verdict}


def test_settings_without_the_named_metric_are_listed(sweep, tmp_path):
    command("compare", sweep, "--metric", "pearson", "-o", tmp_path / "c.json")
    left_out = json.loads((tmp_path / "c.json").read_text())["left_out"]
    assert [each["reason"] for each in left_out] == ["It has no pearson."] * 2
    assert all("dataset=sst" in each["setting"] for each in left_out)
