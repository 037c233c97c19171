import csv
import io
import json
import shutil

import pytest
import typer
from fake_runs import Task, similarity, write_run, write_sweep
from rich.console import Console
from typer.testing import CliRunner

from sloth.cli.compare import compare
from sloth.errors import SlothError
from sloth.reports.comparison import compare_runs
from sloth.reports.comparison.formats import print_comparison
from sloth.reports.runs.reading import find_runs

NONE, SMART = {"reg": "none"}, {"reg": "smart"}


def run_compare(*arguments) -> str:
    app = typer.Typer()
    app.command()(compare)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def compared(*arguments) -> dict:
    return json.loads(run_compare(*arguments, "--json"))


def column(table: dict, field: str) -> dict:
    return {setting["name"]: setting[field] for setting in table["settings"]}


@pytest.fixture
def sweep(tmp_path):
    return write_sweep(tmp_path / "sweep", (SMART, Task(skill=0.6)), (NONE, Task()))


def test_seeds_are_grouped_and_a_gain_is_put_in_words(sweep):
    (table,) = compared(sweep)["tables"]
    smart, none = table["settings"]
    assert column(table, "verdict") == {"reg=smart": "better", "reg=none": "baseline"}
    assert (smart["seeds"], smart["train_seconds"]) == ([0, 1, 2], 12.5)
    assert smart["difference"] == pytest.approx(smart["mean"] - none["mean"], abs=2e-5)
    assert 0 < smart["low"] < smart["difference"] < smart["high"]
    assert "Better than reg=none, beyond noise: reg=smart" in run_compare(sweep)
    assert run_compare(sweep, "--json") == run_compare(sweep, "--format", "json")


def test_seeds_are_paired_on_request_where_both_sides_have_the_same(sweep):
    write_run(sweep / "lone", SMART | {"optim.lr": 0.1})
    apart, paired = compared(sweep), compared(sweep, "--pair-seeds")
    before, after = (column(each["tables"][0], "p") for each in (apart, paired))
    assert [name for name in before if before[name] != after[name]] == ["reg=smart optim.lr=0.001"]
    assert set(paired["notes"]) - set(apart["notes"]) == {
        "Runs are paired by seed, but for 1 comparison whose sides have different seeds."
    }


def test_a_preset_hides_only_the_keys_that_follow_from_it(tmp_path):
    tuned = SMART | {"optim.lr": 0.1}
    write_sweep(tmp_path, (NONE,), (tuned,), (tuned | {"reg.siar.epsilon": 1.0},), seeds=[0])
    assert set(column(compared(tmp_path)["tables"][0], "mean")) == {
        "reg=none optim.lr=0.001",
        "reg=smart optim.lr=0.1 reg.siar.epsilon=0.01",
        "reg=smart optim.lr=0.1 reg.siar.epsilon=1",
    }


def test_second_stages_group_by_their_first_stages_setting(tmp_path):
    for seed in range(3):
        stage = {"init_from": f"/runs/first/{seed}", "provenance.init_from_setting": "ab12"}
        write_run(tmp_path / f"second-{seed}", stage | {"seed": seed, "resume": bool(seed)})
        write_run(tmp_path / f"plain-{seed}", {"seed": seed})
    (table,) = compared(tmp_path)["tables"]
    assert column(table, "baseline") == {"init_from=null": None, "init_from=stage-ab12": "init_from=null"}
    assert list(column(table, "seeds").values()) == [[0, 1, 2]] * 2


def test_different_dev_data_is_never_compared(tmp_path):
    write_sweep(tmp_path, (NONE, Task()), (SMART, Task(checksum="other", skill=2)))
    result = compared(tmp_path)
    assert (len(result["tables"]), result["comparisons"]) == (2, 0)
    assert "2 different dev sets for sst" in result["notes"][0]


def test_multitask_runs_are_compared_overall_and_with_single_task_runs(tmp_path):
    multitask = {"dataset": "multitask"}
    write_sweep(
        tmp_path,
        (multitask, Task(), similarity()),
        (multitask | SMART, Task(skill=1), similarity(skill=1)),
        ({"dataset": "sts"}, similarity()),
    )
    result = compared(tmp_path)
    overall = result["tables"][0]
    assert {t["task"]: len(t["settings"]) for t in result["tables"]} == {"overall": 2, "sst": 2, "sts": 3}
    recorded = json.loads((tmp_path / "0/metrics.json").read_text())["overall"]
    assert column(overall, "scores")["reg=none"][0] == pytest.approx(recorded, abs=1e-5)
    assert column(overall, "verdict")["reg=smart"] == "better"
    assert result["comparisons"] == 4


def test_the_correction_grows_with_the_number_of_comparisons(tmp_path):
    write_sweep(tmp_path, *(({"head.layers": layers}, Task(skill=0.1 * layers)) for layers in range(4)))
    tested = [setting for setting in compared(tmp_path)["tables"][0]["settings"] if setting["baseline"]]
    strongest = min(tested, key=lambda setting: setting["p"])
    assert strongest["corrected_p"] == pytest.approx(3 * strongest["p"], rel=0.01)


def test_one_seed_gives_no_verdict(sweep):
    result = compared(sweep / "0", sweep / "3")
    assert column(result["tables"][0], "verdict")["reg=smart"] == "needs seeds"
    assert "one seed" in result["notes"][0]


def test_an_evaluated_ensemble_compares_like_any_run(sweep, tmp_path):
    members = {"models": [str(sweep / "0"), str(sweep / "1")], "data": str(tmp_path / "dev.csv")}
    result = compared(sweep, write_run(tmp_path / "ensemble", members, Task(skill=1.5)))
    best = result["tables"][0]["settings"][0]
    assert (best["name"], best["baseline"]) == ("models=[…/sweep/0,…/sweep/1]", "reg=none")
    assert (best["verdict"], best["train_seconds"], result["left_out"]) == ("better", None, [])


def test_failed_missing_and_repeated_runs_are_listed_without_absolute_paths(tmp_path, monkeypatch):
    cells = [(0, 0.1), (0, 0.3), (1, 0.1)]
    grid = write_sweep(tmp_path / "grid", *(({"head.layers": n, "head.dropout": p},) for n, p in cells))
    for job in "45":
        shutil.rmtree(grid / job)
    write_run(grid / "4", {"head.dropout": 0.3, "seed": 1}, error=f"Could not read {tmp_path}/train.csv")
    shutil.copytree(grid / "0", grid / "copy")
    monkeypatch.chdir(tmp_path)
    result = compared("grid")
    assert [(run["status"], run["setting"], run["folder"]) for run in result["left_out"]] == [
        ("failed", "head.layers=0 head.dropout=0.3 seed=1", "grid/4"),
        ("repeat", "head.layers=0 head.dropout=0.1 seed=0", "grid/copy"),
        ("missing", "head.layers=0 head.dropout=0.3 seed=2", None),
        ("missing", "head.layers=1 head.dropout=0.3", None),
    ]
    assert result["left_out"][0]["reason"] == "Could not read …/train.csv"
    assert str(tmp_path) not in json.dumps(result)
    for form in ("terminal", "csv", "markdown", "latex"):
        assert "failed" in run_compare("grid", "--format", form)


def test_runs_with_no_predictions_or_no_correlation_are_still_shown(tmp_path):
    write_sweep(tmp_path, (NONE, similarity()), (SMART, similarity(constant=True)))
    result = compared(tmp_path)
    assert column(result["tables"][0], "verdict")["reg=smart"] == "worse"
    assert "counts as 0" in result["notes"][-1]
    shutil.rmtree(tmp_path / "0/predictions")
    assert column(compared(tmp_path)["tables"][0], "verdict")["reg=smart"] == "not tested"


def test_a_key_that_no_preset_sets_shows_though_it_varies_with_one(tmp_path):
    apart = {"head": "mlp", "head.layers": 2, "head.pair": "concat"}
    (table,) = compared(write_sweep(tmp_path, ({"head.pair": "auto"},), (apart,), seeds=[0]))["tables"]
    assert set(column(table, "mean")) == {"head=linear head.pair=auto", "head=mlp head.pair=concat"}


def test_a_key_that_only_copies_its_neighbour_is_shown_once(tmp_path):
    def names(folder, *pairs):
        settings = [
            (SMART | {"reg.siar.epsilon": epsilon, "reg.siar.sigma": sigma},) for epsilon, sigma in pairs
        ]
        return set(
            column(compared(write_sweep(tmp_path / folder, *settings, seeds=[0]))["tables"][0], "mean")
        )

    assert names("tied", (0.1, 0.1), (1, 1)) == {"reg.siar.epsilon=0.1", "reg.siar.epsilon=1"}
    assert "reg.siar.epsilon=1 reg.siar.sigma=0.1" in names("apart", (0.1, 0.1), (1, 1), (1, 0.1))


def test_the_baseline_is_a_value_or_a_folder(sweep):
    expected = {"reg=smart": "baseline", "reg=none": "worse"}
    for choice in ["reg=smart", "reg.siar.epsilon=1e-2", sweep / "1"]:
        assert column(compared(sweep, "--baseline", choice)["tables"][0], "verdict") == expected


def test_the_default_baseline_depends_on_neither_scores_nor_folder_names(tmp_path):
    rates = [({"optim.lr": lr}, Task(skill=skill)) for lr, skill in [(0.1, 1), (3e-5, 0), (0.001, -1)]]
    (table,) = compared(write_sweep(tmp_path, *rates, seeds=[0]))["tables"]
    assert column(table, "verdict")["optim.lr=3e-05"] == "baseline"


def test_each_setting_meets_the_baseline_that_is_most_like_it(tmp_path):
    write_sweep(tmp_path, *((reg | {"model": m},) for m in ("cross", "sbert") for reg in (NONE, SMART)))
    matched = column(compared(tmp_path, "--baseline", "reg=none")["tables"][0], "baseline")
    assert matched["model=sbert reg=smart"] == "model=sbert reg=none"
    assert matched["model=cross reg=smart"] == "model=cross reg=none"
    narrowed = compared(tmp_path, "--baseline", "reg=none", "--baseline", "model=sbert")
    assert set(column(narrowed["tables"][0], "baseline").values()) == {None, "model=sbert reg=none"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--baseline reg=smrt", "Choose from: smart, none"),
        ("--baseline regg=none", "Did you mean reg"),
        ("--baseline seed=0", "over all of its seeds"),
        ("--baseline none", "such as reg=none"),
        ("--baseline reg=none --baseline reg=smart", "No finished run fits"),
        ("--format markdwn", "Did you mean markdown"),
        ("--json --format csv", "only one"),
    ],
)
def test_mistakes_come_with_a_cure(sweep, arguments, message):
    with pytest.raises(SlothError, match=message):
        run_compare(sweep, *arguments.split())


def test_nothing_finished_is_an_error_that_says_why(tmp_path):
    with pytest.raises(SlothError, match="Out of memory"):
        run_compare(write_run(tmp_path, error="Out of memory"))


@pytest.mark.parametrize("width", [80, 120])
def test_a_grid_fits_the_terminal_with_no_word_broken(tmp_path, width):
    grid = [{"head.layers": n, "head.dropout": n / 10, "head.layernorm": bool(n)} for n in range(2)]
    runs = find_runs([write_sweep(tmp_path, *((cell,) for cell in grid))])
    console = Console(file=io.StringIO(), width=width)
    print_comparison(compare_runs(runs), console)
    text = console.file.getvalue()
    assert max(map(len, text.splitlines())) <= width
    assert ("\nhead.layers=0 head.dropout=0 head.layernorm=false\n" in text) == (width == 80)
    assert ("\nhead.layers  head.dropout  head.layernorm  seeds" in text) == (width == 120)


def test_users_text_stays_text_in_every_format(tmp_path):
    hostile = "=a|b_ $5% <i>[bold]\\x\x1b"
    write_sweep(tmp_path / "runs", ({"note": "plain"},), ({"note": hostile},))
    for name in ["t.csv", "t.md", "t.tex", "t.txt"]:
        run_compare(tmp_path / "runs", "-o", tmp_path / name)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text())))
    assert {row["note"] for row in rows} == {"plain", "'" + hostile[:-1]}
    assert r"| =a\|b\_ \$5% \<i\>\[bold\]\\x |" in (tmp_path / "t.md").read_text()
    latex = r"=a\textbar{}b\_ \$5\% \textless{}i\textgreater{}{[}bold{]}\textbackslash{}x &"
    assert latex in (tmp_path / "t.tex").read_text()
    for text in [(tmp_path / "t.txt").read_text(), run_compare(tmp_path / "runs")]:
        assert "<i>[bold]" in text
        assert "\x1b" not in text
