"""A new kind of task, with a metric of its own, needs no change in analysis/."""

import json

import numpy as np
import pytest
from fake_runs import Task, write_sweep

from sloth.data.labels.kinds import KINDS
from sloth.reports.comparison import compare_runs
from sloth.reports.comparison.findings import findings, notes
from sloth.reports.html import write_report
from sloth.reports.intervals import score_interval
from sloth.reports.runs.reading import find_runs
from sloth.reports.summary import print_summary
from sloth.reports.tracking_tables import tracking_tables


def closeness(labels, choices, sample_weight=None):
    return 1 - np.average(np.abs(labels - choices), weights=sample_weight) / 4


class Graded(KINDS["multiclass"]):
    own_metrics = {"closeness": closeness}  # noqa: RUF012


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    settings = (
        ({"objective": "labels", "reg": "none"}, Task()),
        ({"objective": "labels", "reg": "smart"}, Task(skill=1)),
    )
    folder = write_sweep(tmp_path_factory.mktemp("graded"), *settings)
    for run in find_runs([folder]):
        found = run.predictions("sst")
        score = closeness(found.labels, found.predicted)
        run.metrics["tasks"]["sst"]["kind"] = "graded"
        run.metrics["dev"]["sst"] |= {"metric": "closeness", "closeness": score, "steps_off": 0.375}
        (run.folder / "metrics.json").write_text(json.dumps(run.metrics))
    return find_runs([folder])


@pytest.fixture
def graded(monkeypatch):
    monkeypatch.setitem(KINDS, "graded", Graded)


def test_its_metric_gets_a_verdict(runs, graded):
    (table,) = compare_runs(runs).tables
    best = table.rows[0]
    assert (table.metric, best.verdict) == ("closeness", "better")
    assert best.difference.low < best.gain < best.difference.high


def test_its_run_gets_an_interval_a_page_a_summary_and_tables(runs, graded, tmp_path, capsys):
    run, found = runs[0], runs[0].predictions("sst")
    low, high = score_interval("closeness", found.labels, found.predicted)
    assert low < run.main_score("sst") < high
    write_report([run.folder], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for shown in (f"{100 * low:.2f} to {100 * high:.2f}", ">0.375<", "Confusion matrix", "Scores by slice"):
        assert shown in page
    print_summary(run.folder)
    assert "closeness" in capsys.readouterr().out
    assert set(tracking_tables(run, with_rows=True)) == {"mistakes/sst", "confusion/sst"}


def test_a_metric_that_no_kind_brings_is_not_taken_for_another(runs):
    (table,) = (comparison := compare_runs(runs)).tables
    assert not table.can_resample and "reg=smart (+16.29)" in next(findings(table))
    assert "For closeness, intervals cover the seeds, not the choice of rows." in notes(comparison)
    assert score_interval("closeness", [0, 1, 2], [0, 1, 1]) is None
