"""`prune`: which jobs it stops, that no report takes them for finished, and that they can be finished."""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
from helpers import TRAIN, best_weights, command, identical, run
from wandb_files import read_offline_run

import sloth
from sloth.errors import Interrupted, SlothError
from sloth.reports.leaderboard import write_leaderboard
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run, find_runs
from sloth.train import main
from sloth.training.pausing import PauseAtMilestone
from sloth.training.pruning import standard_error, why_behind
from sloth.training.run import run as run_here


def paused(lr, score, seed=0, scored_on="dev", later=None, **entries):
    """A job that has paused at the first milestone or, with a `later` score, at the second."""
    noise = {"standard_error": 0.01, "scored_on": scored_on}
    milestones = {"10": {"overall": score} | noise}
    if later is not None:
        milestones["40"] = {"overall": later} | noise
    recorded = {"status": "stopped", "milestones": milestones} | entries
    return Run(Path(f"{lr}-{seed}"), {"optim": {"lr": lr}, "seed": seed}, recorded)


def behind(*jobs):
    """The folders of the jobs that the rule stops."""
    return [job.folder.name for job in jobs if why_behind(job, [other for other in jobs if other is not job])]


def test_only_jobs_beyond_the_noise_of_the_same_dev_set_are_behind():
    assert behind(paused(1, 0.70), paused(2, 0.795), paused(3, 0.80)) == ["1-0"]
    assert behind(paused(1, 0.70, scored_on="other"), paused(3, 0.80)) == []


def test_the_best_share_of_many_settings_goes_on_however_far_it_trails():
    jobs = [paused(lr, lr / 10) for lr in range(1, 10)]
    assert behind(*jobs) == [f"{lr}-0" for lr in range(1, 7)]


def test_the_second_milestone_has_half_the_margin():
    assert behind(paused(1, 0.792), paused(2, 0.80)) == []
    close_jobs = [paused(1, 0.5, later=0.792), paused(2, 0.5, later=0.796), paused(3, 0.5, later=0.80)]
    assert behind(*close_jobs) == ["1-0"]


def test_a_job_is_compared_with_the_scores_that_others_had_at_its_milestone():
    assert behind(paused(1, 0.60), paused(2, 0.60, later=0.90)) == []
    assert behind(paused(1, 0.90), paused(2, 0.90, later=0.60)) == []


def test_the_seeds_of_a_setting_share_its_fate():
    uneven = [paused(1, 0.90, seed=0), paused(1, 0.50, seed=1)]
    steady = [paused(2, 0.80, seed=0), paused(2, 0.70, seed=1)]
    assert behind(*uneven, *steady) == ["1-0", "1-1"]

    assert behind(paused(1, 0.5, is_behind=True), paused(1, 0.9, seed=1), paused(2, 0.6))[-2] == "1-1"
    assert "1-1" not in behind(paused(1, 0.5, status="finished"), paused(1, 0.5, seed=1), paused(2, 0.9))


def test_the_noise_is_the_textbook_standard_error():
    assert standard_error({"a": {"accuracy": 0.8, "rows": 100}}) == pytest.approx(0.04)
    assert standard_error({"a": {"pearson": 0.6, "rows": 100}}) == pytest.approx((1 - 0.6**2) / 10 / 2)


def test_one_run_refuses_prune(train):
    with pytest.raises(SlothError, match="sloth train -m"):
        train("prune=true")


def test_the_early_model_of_a_stopped_job_is_refused(train):
    folder = train()
    RunFolder(folder).record_stop("It was far behind.", is_behind=True)
    with pytest.raises(SlothError, match="prune=false"):
        sloth.load(folder)


@pytest.fixture(scope="module")
def grid(quick, tmp_path_factory):
    """Overrides for one epoch of a task that a high learning rate learns at once, and a tiny one never."""
    file = tmp_path_factory.mktemp("data") / "moods.csv"
    rows = [
        f"{word} {word} {word} number {number},{word}" for number in range(80) for word in ("good", "bad")
    ]
    file.write_text("\n".join(["text,label", *rows]))
    return [
        "-m",
        *quick,
        "dataset=file",
        f"dataset.train={file}",
        "dataset.limit=null",
        "dataset.dev_fraction=0.25",
        "batch_size=4",
        "trainer.max_steps=30",
        "few_shot=false",
        "baselines=report",
        "optim.warmup=0",
    ]


@pytest.fixture
def sweep(grid, tmp_path, monkeypatch):
    """Run the grid in this process, and return its runs by learning rate and seed."""

    def launch_here(job, environment):
        run_here(job)
        return True

    monkeypatch.setattr("sloth.training.sweep.launch", launch_here)
    monkeypatch.setattr("sloth.training.results.write_report", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["sloth"])

    def run_sweep(*overrides, folder="sweep"):
        with mock.patch.dict(os.environ):
            main([*grid, *overrides, f"output_dir={tmp_path / folder}"])
        return {(job.config["optim"]["lr"], job.seed): job for job in find_runs([tmp_path / folder])}

    return run_sweep


def test_a_stopped_job_is_never_taken_for_finished_and_can_be_finished_exactly(sweep, tmp_path):
    rates = "optim.lr=1e-9,3e-3"  # the worse comes first, and so has nothing to be compared with yet
    jobs = sweep(rates, "prune=true")
    stopped = jobs[1e-9, 0]
    assert [job.status for job in (stopped, jobs[3e-3, 0])] == ["stopped", "finished"]
    assert stopped.metrics["steps"] == int(max(stopped.metrics["milestones"])) * 30 / 100
    assert not {"overall", "dev", "baselines"} & stopped.metrics.keys()
    assert not (stopped.folder / "model").exists()

    folder = tmp_path / "sweep"
    comparison = json.loads(command("compare", folder, "--json"))
    assert [len(table["settings"]) for table in comparison["tables"]] == [1]
    assert [(job["status"], job["reason"]) for job in comparison["left_out"]] == [("stopped", stopped.error)]
    assert "and the best scored" in stopped.error
    assert sloth.read_runs(folder).set_index("status")["overall"].isna().to_dict() == {
        "stopped": True,
        "finished": False,
    }
    with pytest.raises(SlothError, match="is stopped"):
        write_leaderboard([stopped], tmp_path / "leaderboard")

    assert sweep("optim.lr=1e-9", "prune=true")[1e-9, 0].metrics == stopped.metrics

    finished = sweep(rates)
    unpruned = sweep(rates, folder="unpruned")
    for key, job in finished.items():
        assert (job.status, job.error) == ("finished", "")
        assert identical(best_weights(job.folder), best_weights(unpruned[key].folder))
        for entry in ("dev", "baselines", "best_step"):
            assert job.metrics[entry] == unpruned[key].metrics[entry]
        assert job.history["loss/total"] == unpruned[key].history["loss/total"]
        assert job.history["dev/overall"] == unpruned[key].history["dev/overall"]

    replaced = sweep(rates, "prune=true", "overwrite=true")
    assert {key: job.status for key, job in replaced.items()} == {
        key: job.status for key, job in jobs.items()
    }
    assert not (stopped.folder / "model").exists()


@pytest.fixture
def scripted_scores(monkeypatch):
    """Make one learning rate trail at the first milestone, and another only at the second."""
    scores = {1e-3: {10: 0.1}, 2e-3: {10: 0.7, 40: 0.2}, 3e-3: {10: 0.7, 40: 0.9}}
    record = PauseAtMilestone._record

    def record_scripted(self, trainer, module):
        record(self, trainer, module)
        milestones = trainer.folder.metrics["milestones"]
        score = scores[module.settings.optim.lr][self.percent]
        milestones[str(self.percent)] |= {"overall": score, "standard_error": 0.02}
        trainer.folder.record_stop("It waits.", milestones=milestones)

    monkeypatch.setattr(PauseAtMilestone, "_record", record_scripted)


def test_each_milestone_stops_its_laggards_even_if_the_sweep_is_interrupted(
    sweep, scripted_scores, monkeypatch
):
    keys = ["optim.lr=3e-3,2e-3,1e-3", "prune=true"]
    launch = sloth.training.sweep.launch

    def launch_until_the_second_laggard(job, environment):
        if job.pause_at == 40 and job.settings.optim.lr == 2e-3:
            raise Interrupted(signal.SIGTERM)
        return launch(job, environment)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("sloth.training.sweep.launch", launch_until_the_second_laggard)
        sweep(*keys)

    jobs = sweep(*keys)
    ends = {lr: (job.status, job.metrics["steps"]) for (lr, _), job in jobs.items()}
    assert ends == {1e-3: ("stopped", 3), 2e-3: ("stopped", 12), 3e-3: ("finished", 30)}
    assert jobs[2e-3, 0].error == (
        "After 40% of the steps its setting scored 20.00 overall, and the best scored 90.00. "
        "It needed 89.00 to go on."
    )


@pytest.mark.slow
def test_parallel_jobs_stop_by_setting_and_wandb_says_so(grid, tmp_path):
    keys = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "wandb.mode=offline", "prune=true"]
    result = run(*TRAIN, *grid, *keys, "optim.lr=1e-9,3e-3", "seed=0,1", cwd=tmp_path)
    assert "prune stopped 2 of 4 jobs" in result.stdout
    (folder,) = (tmp_path / "runs").iterdir()  # every round has used the folder that the first one named
    for job in find_runs([folder]):
        logged = read_offline_run(job.folder)
        is_stopped = job.config["optim"]["lr"] == 1e-9
        assert (job.status == "stopped") == is_stopped
        assert ("stopped" in logged.tags) == is_stopped
        assert ("stopped/overall" in logged.summary) == is_stopped
        assert ("best/overall" not in logged.summary) == is_stopped
        assert (logged.exit_code != 0) == is_stopped


@pytest.mark.slow
def test_a_search_stops_a_later_trial_of_two_processes(grid, tmp_path):
    search = ["search=optuna", "hydra.sweeper.n_trials=1", "prune=true", f"output_dir={tmp_path}"]
    run(*TRAIN, *grid, *search, "optim.lr=interval(3e-3,3.1e-3)")
    run(*TRAIN, *grid, *search, "optim.lr=interval(1e-9,2e-9)", "trainer.devices=2")
    worse, better = sorted(find_runs([tmp_path]), key=lambda job: job.config["optim"]["lr"])
    assert (worse.status, better.status) == ("stopped", "finished")
    assert "best_value: -" in (tmp_path / "optimization_results.yaml").read_text()
