"""The results in experiments/results/NAME are whole, and their commands and predictions bear them out."""

import csv
import shutil

import numpy as np
import pytest
from headline import LISTED, RESULTS, is_ensemble, overrides
from helpers import planned
from publish import WITH_PREDICTIONS, publish, published

from sloth.config.settings import parse_settings
from sloth.data.datasets.catalog import load_named
from sloth.errors import SlothError

RUNS = published()


def each_run(where):
    return pytest.mark.parametrize("run", list(filter(where, RUNS)), ids=lambda run: run.folder.name)


def leaderboard_file(path):
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = ([cell.strip() for cell in line] for line in csv.reader(file))
    assert header == ["id", "prediction"]
    return [id for id, _ in lines], np.array([float(prediction) for _, prediction in lines])


def test_every_published_run_is_on_the_results_page():
    listed = [(task, name) for task, runs in LISTED.items() for name in runs]
    assert sorted(listed) == sorted((*run.tasks, run.folder.name) for run in RUNS)
    page = (RESULTS.parents[1] / "docs" / "results.md").read_text(encoding="utf-8")
    assert all(f"<!-- table: headline/{task} -->" in page for task in LISTED)


@pytest.mark.parametrize("task", sorted(WITH_PREDICTIONS))
def test_the_best_is_the_run_with_the_highest_dev_score(task):
    def files(folder):
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    scores = {run.folder: run.main_score(task) for run in RUNS if task in run.tasks}
    assert files(RESULTS / f"best-{task}") == files(max(scores, key=scores.get))


@pytest.mark.slow
@each_run(lambda run: not is_ensemble(run))
def test_the_command_still_gives_the_published_settings(run, hub):
    hub(run.config["backbone"]["name"])
    stored = {key: value for key, value in run.config.items() if key != "provenance"}
    assert planned(overrides(run)).recipe() == parse_settings(stored).recipe()


@each_run(lambda run: WITH_PREDICTIONS.issuperset(run.tasks))
def test_the_predictions_give_the_dev_score_and_cover_the_test_set(run, real_data):
    (task,) = run.tasks
    dataset = load_named(task)
    ids, predicted = leaderboard_file(run.folder / f"{task}-dev.csv")
    assert ids == list(dataset.dev.ids)
    labels = np.array(dataset.dev.labels, dtype=float)
    score = np.corrcoef(predicted, labels)[0, 1] if task == "sts" else np.mean(predicted == labels)
    assert score == pytest.approx(run.main_score(task), abs=1e-4)

    ids, predicted = leaderboard_file(run.folder / f"{task}-test.csv")
    assert ids == list(dataset.test.ids)
    assert labels.min() <= predicted.min() < predicted.max() <= labels.max()


def test_publishing_takes_no_weights_no_text_and_no_absolute_path(train, tiny_bert, tmp_path, monkeypatch):
    with pytest.raises(SlothError, match=r"absolute path in backbone\.name"):
        publish(train(), tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bert, "tiny")
    (results := tmp_path / "results").mkdir()
    publish(train("backbone.name=tiny", "output_dir=small"), results)
    assert sorted(file.name for file in (results / "small").iterdir()) == ["config.yaml", "metrics.json"]


def test_publishing_replaces_nothing_unasked_and_mixes_no_dev_sets(train, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bert, "tiny")
    (results := tmp_path / "results").mkdir()
    first = train("backbone.name=tiny", "output_dir=small")
    publish(first, results)
    with pytest.raises(SlothError, match="small is published already"):
        publish(first, results)
    other_seed = train("backbone.name=tiny", "output_dir=again/small", "seed=1")
    publish(other_seed, results, replace=True)
    with pytest.raises(SlothError, match="rows than small"):
        publish(train("backbone.name=tiny", "output_dir=fewer", "dataset.limit=7"), results)
    assert [run.seed for run in published(results)] == [1]
