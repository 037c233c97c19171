"""Sweeps whose jobs run side by side, and grids in which a key has no effect."""

import os
import signal

import pytest
from helpers import TRAIN, run, start, wait_for

from sloth.config.composing import compose_settings
from sloth.models.planning.idle_keys import IdleKeysError
from sloth.models.planning.plan import read_and_plan
from sloth.reports.runs.reading import find_runs
from sloth.training import parallel
from sloth.training.ledger import KEYS_VARIABLE, PATH_VARIABLE, Ledger
from sloth.training.parallel import SharedMachine, share_machine

JOBLIB = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """Of a sweep on a machine with eight cores."""
    for name in (PATH_VARIABLE, KEYS_VARIABLE, "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "")
    monkeypatch.setattr(parallel, "usable_cpus", lambda: 8)
    monkeypatch.setattr(parallel, "speak_as_a_command", lambda: None)
    monkeypatch.setattr(SharedMachine, "listen_for_stop_signals", lambda self: None)
    return Ledger.create(tmp_path, ["seed"])


@pytest.mark.parametrize(
    ("gpus", "devices", "requested", "waiting", "at_once"),
    [
        (0, 1, -1, 20, 8),
        (0, 1, -1, 3, 3),
        (0, 1, 2, 20, 2),
        (4, 1, -1, 20, 4),
        (4, 2, -1, 20, 2),
        (1, 1, 3, 20, 3),
        (4, "auto", -1, 20, 1),
    ],
)
def test_as_many_jobs_run_as_the_machine_has_room_for(
    ledger, monkeypatch, gpus, devices, requested, waiting, at_once
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    jobs = share_machine(
        ledger, requested_jobs=requested, waiting_jobs=waiting, accelerator="auto", devices=devices
    )
    assert jobs == at_once


def test_a_job_gets_the_gpus_that_no_running_job_holds(ledger, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    share_machine(ledger, requested_jobs=-1, waiting_jobs=3, accelerator="auto", devices=2)
    machine = SharedMachine.current()
    with machine.turn("long", devices=2) as first:
        with machine.turn("short", devices=2) as second:
            pass
        with machine.turn("next", devices=2) as third:
            pass
    assert [job["CUDA_VISIBLE_DEVICES"] for job in (first, second, third)] == ["4,5", "6,7", "6,7"]
    assert first["OMP_NUM_THREADS"] == "2"


@pytest.fixture
def cosine_head(quick):
    return [*quick, "model=sbert", "dataset=files", "+dataset.weights.similarity=1"]


@pytest.mark.parametrize("dropout", [0, 0.4])
def test_a_job_is_told_the_default_of_a_key_without_effect(cosine_head, dropout):
    with pytest.raises(IdleKeysError, match="plain cosine") as refusal:
        read_and_plan(compose_settings([*cosine_head, f"head.dropout={dropout}"]), {}, in_sweep=True)
    assert refusal.value.defaults == {"head.dropout": 0.1}


@pytest.mark.slow
def test_a_parallel_grid_trains_each_distinct_model_once_and_records_its_failures(cosine_head, tmp_path):
    grid = ["head.dropout=0,0.4", "seed=0,1", "max_length=64,4000", "overwrite=true"]
    cores = len(os.sched_getaffinity(0))
    result = run(
        "env",
        "-u",
        "OMP_NUM_THREADS",
        "-u",
        "MKL_NUM_THREADS",
        *TRAIN,
        *JOBLIB,
        *cosine_head,
        *grid,
        f"hydra.sweep.dir={tmp_path}",
        ok=False,
    )
    assert result.stderr.count("Training sbert") == 2
    assert "2 of 4 jobs did not finish" in result.stderr and "Traceback" not in result.stderr

    runs = find_runs([tmp_path])
    statuses = {(job.seed, job.config["max_length"]): job.status for job in runs}
    assert len(runs) == 4
    assert statuses == {(0, 64): "finished", (1, 64): "finished", (0, 4000): "failed", (1, 4000): "failed"}
    for job in runs:
        if job.status == "failed":
            assert "max_length" in job.error
        else:
            assert job.folder.name in result.stdout
            threads = int(job.metrics["hardware"]["device"].split()[1])
            assert threads <= max(1, cores // 2)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGTERM to the launcher", "Ctrl-C"])
def test_a_signal_saves_every_running_job_and_starts_no_other(quick, tmp_path, how):
    keys = ["trainer.max_steps=100000", "seed=0,1,2", f"hydra.sweep.dir={tmp_path}"]
    sweep = start(*TRAIN, *JOBLIB, *quick, *keys)
    wait_for(lambda: len(list(tmp_path.glob("*/history.csv"))) == 2, sweep)
    if how == "Ctrl-C":
        number = signal.SIGINT
        os.killpg(sweep.pid, number)
    else:
        number = signal.SIGTERM
        sweep.send_signal(number)
    output, _ = sweep.communicate(timeout=120)
    assert sweep.returncode == 128 + number and f"hydra.sweep.dir={tmp_path}" in output, output
    assert "Traceback" not in output
    runs = find_runs([tmp_path])
    assert [job.status for job in runs] == ["interrupted", "interrupted"]
    assert all((job.folder / "checkpoints" / "last.ckpt").is_file() for job in runs)
