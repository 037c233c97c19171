"""What the rows of a comparison are called: after a user's own config group, or as `--name` says."""

import csv
import io
import json

import pytest
from fake_runs import Task, similarity, write_sweep
from helpers import command

from sloth.errors import SlothError

METHODS = [
    {"method": "sum", "module._target_": "lab.Sum", "dataset.sampling": "joint"},
    {"method": "pcgrad", "module._target_": "lab.PCGrad", "dataset.sampling": "joint"},
    {"method": "vanilla", "dataset.sampling": "proportional"},
]


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    settings = [(method, Task(rows=40)) for method in METHODS]
    return write_sweep(tmp_path_factory.mktemp("methods"), *settings, seeds=(0, 1))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    settings = [
        ({"model": model, "reg": reg}, Task(rows=40))
        for model in ("cross", "sbert")
        for reg in ("none", "smart")
    ]
    return write_sweep(tmp_path_factory.mktemp("grid"), *settings, seeds=[0])


def baselines(*arguments):
    (table,) = json.loads(command("compare", *arguments, "--json"))["tables"]
    return {row["name"]: row["baseline"] for row in table["settings"]}


def first_column(path):
    return [
        line.split(" | ")[0].removeprefix("| ") for line in path.read_text(encoding="utf-8").splitlines()[:-2]
    ]


def test_a_users_own_group_names_the_rows_and_draws_no_heat_map(methods, tmp_path):
    command("compare", methods, "--table", tmp_path / "t.md", "--figure", tmp_path / "f.svg")
    assert first_column(tmp_path / "t.md") == ["method", "---", "vanilla", "pcgrad", "sum"]
    figure = (tmp_path / "f.svg").read_text(encoding="utf-8")
    assert "method=pcgrad" in figure
    assert "QuadMesh" not in figure


def test_the_option_that_sets_least_is_the_default_baseline(methods):
    assert baselines(methods)["method=pcgrad"] == "method=vanilla"


def test_a_users_own_module_is_not_plainer_for_having_an_argument_of_zero(tmp_path):
    modules = [{"module._target_": "lab.SAM", "module.rho": rho} for rho in (0, 0.05)]
    settings = [(setting, Task(rows=40)) for setting in [*modules, {}]]
    (table,) = json.loads(command("compare", write_sweep(tmp_path, *settings, seeds=[0]), "--json"))["tables"]
    (baseline,) = [row["name"] for row in table["settings"] if row["baseline"] is None]
    assert "lab.SAM" not in baseline


@pytest.mark.parametrize("choice", ["method=sum", "+method=sum"])
def test_a_users_own_group_chooses_the_baseline(methods, choice):
    assert baselines(methods, "--baseline", choice)["method=pcgrad"] == "method=sum"


def test_a_key_that_is_swept_beside_the_group_still_shows(tmp_path):
    settings = [(method | {"optim.lr": lr}, Task(rows=40)) for method in METHODS for lr in (0.1, 0.2)]
    assert "method=sum optim.lr=0.2" in baselines(write_sweep(tmp_path, *settings, seeds=[0]))


def test_named_rows_come_in_the_users_order(methods, tmp_path):
    names = ["--name", "method=pcgrad: PCGrad: ours", "--name", f"{methods / '0'}:Sum"]
    command("compare", methods, *names, "--table", tmp_path / "t.md")
    assert first_column(tmp_path / "t.md") == ["setting", "---", "PCGrad: ours", "Sum", "method=vanilla"]


def test_rows_that_would_share_a_name_are_told_apart(grid):
    assert set(baselines(grid, "--name", "reg=smart: SMART", "--name", "model=cross reg=none: BERT")) == {
        "BERT",
        "model=sbert reg=none",
        "SMART model=cross",
        "SMART model=sbert",
    }
    assert "Siamese, SMART" in baselines(grid, "--name", "model=sbert: Siamese", "--name", "reg=smart: SMART")


def test_a_name_stays_text_in_every_format(methods, tmp_path):
    name = ["--name", r"method=sum: =λ & <b>50%</b> \input{x}"]
    command("compare", methods, *name, "--table", tmp_path / "t.tex", "-o", tmp_path / "t.csv")
    command("report", methods, *name, "-o", tmp_path / "t.html")
    latex = (
        r"=$\lambda$ \& \textless{}b\textgreater{}50\%\textless{}/b\textgreater{} "
        r"\textbackslash{}input\{x\} &"
    )
    assert latex in (tmp_path / "t.tex").read_text(encoding="utf-8")
    lines = csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text(encoding="utf-8")))
    assert r"'=λ & <b>50%</b> \input{x}" in [line["name"] for line in lines]
    page = (tmp_path / "t.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;50%" in page
    assert "<b>50%" not in page


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("SMART", "reg=smart: SMART"),
        ("reg=smart:", "reg=smart: SMART"),
        ("reg=smrt: SMART", "Choose from: none, smart"),
        ("reg=smart reg=none: Both", "No finished run fits"),
    ],
)
def test_a_name_that_fits_no_row_is_an_error(grid, name, message):
    with pytest.raises(SlothError, match=message):
        command("compare", grid, "--name", name)


def test_a_cell_whose_key_has_no_effect_is_not_called_missing(tmp_path):
    def left_out(folder, task):
        cells = [("sbert", 0.1), ("cross", 0.1), ("cross", 0.4)]
        settings = [({"model": model, "head.dropout": dropout}, task) for model, dropout in cells]
        sweep = write_sweep(tmp_path / folder, *settings, seeds=[0])
        return [run["setting"] for run in json.loads(command("compare", sweep, "--json"))["left_out"]]

    assert left_out("cosine", similarity(rows=40)) == []
    assert left_out("classes", Task(rows=40)) == ["model=sbert head.dropout=0.4"]
