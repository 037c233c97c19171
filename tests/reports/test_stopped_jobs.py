"""Reports never count a job that `prune` has stopped, and say that it was."""

import pytest
from fake_runs import write_sweep

from sloth.reports.comparison import compare_runs
from sloth.reports.comparison.formats import as_terminal
from sloth.reports.comparison.paper_table import PaperTable
from sloth.reports.dashboard import build_workspace, outline
from sloth.reports.html import write_report
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import find_runs


@pytest.fixture
def sweep(tmp_path):
    """Two settings with two seeds each. The second seed of `reg=smart` is stopped."""
    folder = write_sweep(tmp_path / "sweep", ({"reg": "none"},), ({"reg": "smart"},), seeds=(0, 1))
    RunFolder(folder / "3").record_stop("It was far behind.", is_behind=True)
    return folder


def test_a_setting_is_not_compared_by_its_surviving_seeds(sweep):
    comparison = compare_runs(find_runs([sweep]))
    (table,) = comparison.tables
    assert [(row.group.setting["reg"], row.seeds) for row in table.rows] == [("none", [0, 1])]
    assert [(run.status, run.setting) for run in comparison.left_out] == [
        ("incomplete", "reg=smart seed=0"),
        ("stopped", "reg=smart seed=1"),
    ]
    assert "stopped: reg=smart seed=1" in as_terminal(comparison)
    assert "Left out: 1 run that pruning stopped early" in PaperTable(comparison).caption


def test_the_only_setting_that_finished_is_named(sweep):
    (table,) = compare_runs(find_runs([sweep])).tables
    assert [row.values for row in table.rows] == [{"reg": "none"}]


def test_the_page_of_a_stopped_job_has_its_reason_and_no_score(sweep, tmp_path):
    write_report([sweep / "3"], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Status: stopped. It was far behind." in page
    assert "95%" not in page


def test_the_dashboard_shows_stopped_jobs_apart(sweep):
    pytest.importorskip("wandb_workspaces")
    assert "Stopped by prune" in outline(build_workspace(find_runs([sweep]), "me", "sloth", "sweep"))
