"""A time budget, on a clock that each step moves by a second."""

import csv

import pytest
import pytorch_lightning as pl
from helpers import metrics
from made_up import fit, keyword_rows
from pytorch_lightning.demos.boring_classes import BoringModel
from pytorch_lightning.strategies import SingleDeviceStrategy

import sloth
from sloth.config.composing import compose_settings
from sloth.data.datasets.from_settings import read_datasets
from sloth.lightning.module import SlothModule
from sloth.models.planning.plan import plan
from sloth.models.planning.start import choose_start
from sloth.training.clock import time_callbacks


@pytest.fixture
def slow_steps(monkeypatch):
    now, step = [0.0], SlothModule.training_step

    def training_step(self, batch, batch_idx):
        now[0] += 1
        return step(self, batch, batch_idx)

    monkeypatch.setattr(SlothModule, "training_step", training_step)
    monkeypatch.setattr(pl.callbacks.timer, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    for module in ("clock", "run"):
        monkeypatch.setattr(f"sloth.training.{module}.monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("keys", [{"budget": "46s"}, {"trainer.max_time": "00:00:00:40"}])
def test_the_schedule_ends_within_the_time(tiny_bert, tmp_path, slow_steps, keys):
    usual = {"trainer.max_steps": 2000, "trainer.log_every_n_steps": 1, "optim.lr": 1e-3}
    fit(keyword_rows(), tmp_path, tiny_bert, **usual | keys)
    with (tmp_path / "history.csv").open() as file:
        rates = [float(row["lr"]) for row in csv.DictReader(file) if row["lr"]]
    assert 36 <= metrics(tmp_path)["steps"] <= 40
    assert max(rates) == pytest.approx(1e-3, rel=0.1) and rates[-1] < 1e-4


class WithASlowerPeer(SingleDeviceStrategy):
    """Stands for one of two processes, and notes the steps at which it has to wait for the other."""

    def __init__(self, peers_last_step):
        super().__init__("cpu")
        self.world_size = 2
        self.peers_last_step = peers_last_step
        self.waited_at = []

    def reduce(self, tensor, *_, **__):
        self.waited_at.append(self.lightning_module.global_step)
        return tensor.clamp(max=self.peers_last_step)

    def broadcast(self, value, src=0):
        self.waited_at.append(self.lightning_module.global_step)
        return value


@pytest.mark.parametrize(("peers_last_step", "last_steps"), [(10_000, range(570, 601)), (333, [333])])
def test_two_processes_agree_on_the_time_only_now_and_then(slow_steps, peers_last_step, last_steps):
    class OneSecondSteps(BoringModel):
        def on_train_batch_start(self, *_):
            slow_steps[0] += 1

    strategy = WithASlowerPeer(peers_last_step)
    trainer = pl.Trainer(
        strategy=strategy,
        callbacks=time_callbacks("00:00:10:00"),
        max_steps=2000,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(OneSecondSteps())
    assert trainer.global_step in last_steps
    assert len(set(strategy.waited_at)) < 30


def test_the_folds_share_the_budget(tiny_bert, tmp_path, slow_steps):
    keys = {"trainer.max_steps": 2000, "dataset.folds": 2, "few_shot": True, "budget": "1m30s"}
    fit(keyword_rows(), tmp_path, tiny_bert, **keys)
    assert 70 <= slow_steps[0] <= 90 and 25 <= metrics(tmp_path)["steps"] <= 35


def test_no_fold_trains_further_than_the_model_that_it_scores(tiny_bert, tmp_path, slow_steps):
    fit(
        keyword_rows(),
        tmp_path,
        tiny_bert,
        few_shot=True,
        budget="46s",
        **{"trainer.max_steps": 2000, "dataset.folds": 5},
    )
    assert slow_steps[0] <= 6 * metrics(tmp_path)["steps"]


def test_more_time_buys_more_folds_and_epochs(tiny_bert):
    def planned(*keys):
        settings = compose_settings(["dataset=file", f"backbone.name={tiny_bert}", "few_shot=true", *keys])
        datasets = read_datasets(settings.dataset, {"train": keyword_rows(800)}, True)
        made = plan(settings, datasets, choose_start(settings, datasets, None, 1e8), speed=1e8)
        return made.folds, made.settings.trainer.max_epochs

    assert [planned("budget=40s"), planned(), planned("budget=1h")] == [(1, 1), (1, 4), (5, 8)]


@pytest.mark.parametrize("budget", ["90", "0s", "soon", "-1m"])
def test_a_budget_is_a_time(budget):
    with pytest.raises(sloth.SlothError, match="such as 90s"):
        compose_settings([f"budget={budget}"])
