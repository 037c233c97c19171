"""Threads under a container's CPU quota, and across a fork."""

import os
import sys
from pathlib import Path

import pytest
import torch
from families import TEXTS, write_checkpoint
from helpers import run

import sloth
from sloth.models.encoders import Encoder
from sloth.runtime import threads
from sloth.runtime.engine.graph import Graph

CORES = 64
FORKS = """
import os, signal, sys
import numpy, sloth, torch

def answers(word):
    texts = [f"{word} {number} " * 20 for number in range(40)]
    torch.ones(2**20).sum()  # large enough for torch's own threads, as a real model's tensors are
    return numpy.concatenate([each.encode(rows) for each in models for rows in ([word], texts)])

models = [sloth.load(folder, device="cpu", int8=int8) for folder in sys.argv[2:] for int8 in (False, True)]
for word in ("first", "second"):  # before the parent has answered, and after
    if not (child := os.fork()):
        signal.alarm(40)
        numpy.save(sys.argv[1], answers(word))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, f"the {word} child hung or failed"
    numpy.testing.assert_allclose(numpy.load(sys.argv[1]), answers(word), atol=1e-5)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_fork_answers_and_exits(tiny_bert, tmp_path):
    folders = tiny_bert, write_checkpoint(tmp_path, tiny_bert, "mpnet")  # as a graph, and in torch
    run(sys.executable, "-c", FORKS, tmp_path / "answers.npy", *folders, env={"OMP_NUM_THREADS": "2"})


@pytest.fixture
def container(monkeypatch):
    """Two CPUs' worth of time on a large machine. Gives the thread counts that encoders run with."""
    quota, counts = "/sys/fs/cgroup/cpu.max", set()

    def before(owner, name, instead):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: instead(*given) or real(*given, **named))

    before(Path, "read_text", lambda path: path == Path(quota) and "200000 100000\n")
    before(Graph, "session", lambda _, __, threads=1: counts.add(threads))
    before(Encoder, "pool", lambda *_: counts.add(torch.get_num_threads()))
    machine = dict(torch.cpu.get_capabilities(), num_physical_cores=CORES, num_logical_cores=CORES)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: machine)
    monkeypatch.setattr(os, "cpu_count", lambda: CORES)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(CORES)), raising=False)
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    monkeypatch.setattr(os, "environ", variables)
    count_again()
    torch.set_num_threads(CORES)
    yield counts
    torch.set_num_threads(1)
    count_again()


def count_again():
    threads.usable_cpus.cache_clear()
    threads.physical_cores.cache_clear()


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_prediction_keeps_to_the_quota(tiny_bert, tmp_path, container, family, int8):
    sloth.load(write_checkpoint(tmp_path, tiny_bert, family), device="cpu", int8=int8).encode(TEXTS[:1])
    assert max(container) == 2 and torch.get_num_threads() == CORES


@pytest.mark.parametrize("count", [3, CORES])
def test_the_users_own_count_holds(tiny_bert, container, count):
    torch.set_num_threads(count)
    if count == CORES:
        os.environ["OMP_NUM_THREADS"] = str(count)
    sloth.load(tiny_bert, device="cpu").encode(TEXTS[:1])
    assert container == {count}


@pytest.mark.parametrize(("variable", "expected"), [(None, 2), ("5", 5), ("0", 2), ("many", 2)])
def test_the_count_needs_no_torch(container, monkeypatch, variable, expected):
    if variable:
        os.environ["OMP_NUM_THREADS"] = variable
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "torch")
        assert threads.thread_count() == expected


def test_a_runs_processes_share_the_quota(small, container):
    from sloth.config.composing import compose_settings
    from sloth.training.hardware import sharing_the_quota

    keys = [f"backbone.name={small['backbone']}", "trainer.devices=2", "trainer.accelerator=cpu"]
    with sharing_the_quota(compose_settings(keys).trainer):
        assert (torch.get_num_threads(), os.environ["OMP_NUM_THREADS"]) == (1, "1")


def test_training_keeps_to_the_quota(small, tmp_path, container):
    sloth.fit(**small, trainer={"max_steps": 1}, wandb={"mode": "disabled"}, output_dir=tmp_path)
    assert max(container) == 2 and torch.get_num_threads() == CORES
