"""Sweeps through the real command, with the real launchers and W&B's real offline files."""

import json
import os
from pathlib import Path

import pytest
from helpers import TRAIN, metrics, run, start, wait_for
from wandb_files import read_offline_run

from sloth.reports.runs.reading import find_runs

pytestmark = pytest.mark.slow


def test_a_grid_trains_each_distinct_model_once_and_only_what_is_unfinished(quick, tmp_path):
    grid = ["head.layers=0,2", "head.layernorm=false,true", "wandb.mode=offline", "wandb.tags=[grid]"]
    command = [
        *TRAIN,
        "-m",
        *quick,
        *grid,
        "trainer.log_every_n_steps=2",
        f"hydra.sweep.dir={tmp_path}/heads",
    ]
    result = run(*command)
    runs = find_runs([tmp_path])
    assert sorted((each.config["head"]["layers"], each.config["head"]["layernorm"]) for each in runs) == [
        (0, False),
        (2, False),
        (2, True),
    ]
    assert result.stderr.count("Training cross") == 3
    ranked = sorted(runs, key=lambda each: -each.metrics["overall"])
    places = [result.stdout.index(each.folder.name) for each in ranked]
    assert places == sorted(places)

    logged = [read_offline_run(each.folder) for each in runs]
    assert len({each.id for each in logged}) == 3
    for ours, theirs in zip(runs, logged, strict=True):
        assert (theirs.exit_code, set(theirs.tags)) == (0, {"grid", "cross", "sample"})
        assert theirs.group.startswith(f"heads head.layers={ours.config['head']['layers']}")
        assert theirs.config["head.layers"] == ours.config["head"]["layers"]
        assert theirs.config["head.layernorm"] == ours.config["head"]["layernorm"]
        assert theirs.summary["best/overall"] == ours.metrics["overall"]
        assert theirs.summary["best/similarity/pearson"] == ours.metrics["dev"]["similarity"]["pearson"]
        losses = [row["loss/total"] for row in theirs.history if "loss/total" in row]
        assert losses == pytest.approx([value for _, value in ours.history["loss/total"]])
        assert all(row["tokens_per_second"] > 0 for row in theirs.history if "loss/total" in row)
        confusion = theirs.tables["confusion/sentiment"]["data"]
        right = sum(count for label, guess, count in confusion if label == guess)
        assert right / 24 == pytest.approx(ours.metrics["dev"]["sentiment"]["accuracy"])
        assert len(theirs.tables["mistakes/sentiment"]["data"]) == 24 - right
        assert (ours.folder / "report.html").stat().st_size > 10_000

    runs[0].folder.joinpath("metrics.json").write_text(
        json.dumps(runs[0].metrics | {"status": "interrupted"})
    )
    again = run(*command, "wandb.mode=disabled")
    assert again.stderr.count("Training cross") == 1
    assert metrics(runs[0].folder)["dev"] == runs[0].metrics["dev"]


def test_failed_jobs_keep_their_cause_and_the_rest_go_on(quick, tmp_path):
    sweep = ["head.dropout=7,0.1", "max_length=4000,64", f"output_dir={tmp_path}"]
    result = run(*TRAIN, "-m", *quick, *sweep, ok=False)
    assert "3 of 4 jobs did not finish" in result.stderr and "Traceback" not in result.stderr
    failed = [each for each in find_runs([tmp_path]) if each.status == "failed"]
    assert sorted(each.error.split("=")[0] for each in failed) == [
        "head.dropout",
        "head.dropout",
        "max_length",
    ]
    assert all("Traceback" in (each.folder / "error.txt").read_text() for each in failed)


def test_sigterm_saves_the_job_and_ends_the_sweep(quick, tmp_path):
    sweep = start(*TRAIN, "-m", *quick, "trainer.max_steps=100000", "seed=0,1", f"hydra.sweep.dir={tmp_path}")
    wait_for(lambda: list(tmp_path.glob("*/history.csv")), sweep)
    sweep.terminate()
    output, _ = sweep.communicate(timeout=120)
    assert sweep.returncode == 143 and f"hydra.sweep.dir={tmp_path}" in output, output
    assert [each.status for each in find_runs([tmp_path])] == ["interrupted"]


def test_optuna_searches(quick, tmp_path):
    search = ["search=optuna", "hydra.sweeper.n_trials=3", "optim.lr=tag(log,interval(1e-4,1e-2))"]
    run(*TRAIN, "-m", *quick, *search, f"hydra.sweep.dir={tmp_path}")
    runs = find_runs([tmp_path])
    assert len({each.config["optim"]["lr"] for each in runs}) == 3
    best = max(runs, key=lambda each: each.metrics["overall"])
    assert f"best_value: {best.metrics['overall']}" in (tmp_path / "optimization_results.yaml").read_text()


def test_submitit_runs_jobs_and_reports_the_failed_one(quick, tmp_path):
    jobs = ["hydra/launcher=submitit_local", "max_length=64,4000", f"hydra.sweep.dir={tmp_path}"]
    result = run(*TRAIN, "-m", *quick, *jobs, ok=False)
    assert "1 of 2 jobs did not finish" in result.stderr
    assert {each.config["max_length"]: each.status for each in find_runs([tmp_path])} == {
        64: "finished",
        4000: "failed",
    }
    assert list(Path(tmp_path).glob(".submitit/*/*_result.pkl"))


def test_submitits_warning_saves_the_job_and_it_goes_on_from_the_queue(quick, tmp_path):
    (tmp_path / "warned.py").write_text(
        "import os, signal, time, pytorch_lightning as pl\n"
        "class AtStepTwo(pl.Callback):\n"
        "    def on_train_batch_end(self, trainer, *_):\n"
        "        if trainer.global_step == 2:\n"
        "            os.kill(int(os.environ['JOB_PROCESS']), signal.SIGUSR2)\n"
        "            time.sleep(2)\n"
        "os.environ.setdefault('JOB_PROCESS', str(os.getpid()))\n"
    )
    keys = [
        "hydra/launcher=submitit_local",
        "+callbacks.a._target_=warned.AtStepTwo",
        "hydra.sweep.dir=sweep",
    ]
    run(
        *TRAIN,
        "-m",
        *quick,
        *keys,
        cwd=tmp_path,
        env={"PYTHONPATH": f"{tmp_path}:{os.getenv('PYTHONPATH', '')}"},
    )
    (job,) = find_runs([tmp_path / "sweep"])
    said = "".join(log.read_text() for log in tmp_path.glob("sweep/.submitit/*/*.err"))
    assert (job.status, job.metrics["steps"]) == ("finished", 4) and "at step 2" in said


@pytest.mark.parametrize(
    ("launcher", "limit"), [("slurm", "max_num_timeout: 1000"), ("local", "timeout_min: 525600")]
)
def test_submitits_hour_ends_no_job(launcher, limit):
    assert limit in run(*TRAIN, f"hydra/launcher=submitit_{launcher}", "--cfg", "hydra").stdout
