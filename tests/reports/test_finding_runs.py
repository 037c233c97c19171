import io
import subprocess
import sys

import pytest
from fake_runs import Task, write_run, write_sweep
from rich.console import Console

from sloth.config.keys import flatten
from sloth.errors import SlothError
from sloth.reports.runs.reading import find_runs
from sloth.reports.summary import sweep_table


def test_runs_are_found_once_each_in_counting_order(tmp_path):
    for name in ["sweep/10", "sweep/2", "sweep/2/.hydra", "sweep/2/wandb/files", "alone"]:
        write_run(tmp_path / name)
    (tmp_path / "sweep/up").symlink_to(tmp_path)
    (tmp_path / "config.yaml").write_text("of: another program")
    assert [run.folder.name for run in find_runs([tmp_path / "alone", tmp_path])] == ["alone", "2", "10"]


def test_a_run_killed_before_its_metrics_is_missing(tmp_path):
    (write_run(tmp_path / "run") / "metrics.json").unlink()
    assert [run.status for run in find_runs([tmp_path])] == ["missing"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metrics.json", "{", "damaged"),
        ("metrics.json", '{"format": 99}', "Upgrade sloth"),
        ("config.yaml", "a: [", "damaged"),
        ("history.csv", "epoch,lr\n1,fast", "damaged"),
        ("predictions/sst-dev.csv", "id,label,prediction\n1,1,1", "1 rows, and metrics.json says 200"),
        ("predictions/sst-dev.csv", "", "damaged"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content, message):
    (write_run(tmp_path) / name).write_text(content)
    with pytest.raises(SlothError, match=f"{name}.*{message}"):
        [(run.history, run.predictions("sst")) for run in find_runs([tmp_path])]


def test_a_wrong_folder_is_explained(tmp_path):
    with pytest.raises(SlothError, match="no run in"):
        find_runs([tmp_path])
    with pytest.raises(SlothError, match="not a folder"):
        find_runs([tmp_path / "typo"])


@pytest.mark.parametrize("classes", [(False, True), (-1, 1), (0.5, 1.0), ("-", "=good", "'quoted", "true")])
def test_predictions_come_back_in_the_users_own_terms(tmp_path, classes):
    (run,) = find_runs([write_run(tmp_path, {}, Task(classes=classes, text='=1+1,"\n'))])
    predictions = run.predictions("sst")
    assert (predictions.labels == predictions.predicted).mean() == run.main_score("sst")
    assert predictions.texts[0][0].startswith('=1+1,"\n')


def test_flatten():
    assert flatten({"a": {"b": {"c": [1]}, "d": None}, "empty": {}}) == {"a.b.c": [1], "a.d": None}


def test_a_sweeps_table_puts_the_best_first_and_failures_last(tmp_path):
    write_run(tmp_path / "broken", {"reg": "smart", "seed": 1}, error="[red]Out of memory\x1b[2J")
    write_sweep(tmp_path, ({"reg": "none"}, Task()), ({"reg": "smart"}, Task(skill=1)), seeds=[0])
    console = Console(file=io.StringIO(), width=80)
    console.print(sweep_table(find_runs([tmp_path])))
    text = console.file.getvalue()
    assert [line.split()[:3] for line in text.splitlines()[3:6]] == [
        ["smart", "0", "finished"],
        ["none", "0", "finished"],
        ["smart", "1", "failed"],
    ]
    assert "broken failed: [red]Out of memory" in text
    assert "\x1b" not in text
    assert "siar" not in text


def test_analysis_loads_no_training_library_and_its_commands_load_nothing_heavy():
    code = """if True:
        import sys, sloth.cli.compare, sloth.cli.report, sloth.cli.dashboard
        print({"numpy", "scipy", "matplotlib", "wandb"} & set(sys.modules))
        import sloth.reports.html, sloth.reports.comparison.formats
        import sloth.reports.summary, sloth.reports.dashboard
        print({"torch", "pytorch_lightning", "hydra", "wandb"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "set()"]
