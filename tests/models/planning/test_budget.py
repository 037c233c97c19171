"""A time budget: what it chooses, and how it is kept on a clock that each step moves by a second."""

import csv
import random
from dataclasses import replace

import pytest
import pytorch_lightning as pl
from helpers import metrics
from made_up import fit, keyword_rows
from pytorch_lightning.demos.boring_classes import BoringModel
from pytorch_lightning.strategies import SingleDeviceStrategy

import sloth
from sloth.config.composing import compose_settings
from sloth.config.legacy.plans import PLAN_VERSION
from sloth.data.datasets.from_settings import read_datasets
from sloth.lightning.module import SlothModule
from sloth.models.planning.plan import plan, read_and_plan
from sloth.models.planning.start import choose_start
from sloth.models.store.hub import presets
from sloth.models.store.pretrained import starting_spec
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


# What a budget chooses, at the speed of two cores with bf16. Tiny checkpoints stand in for the presets.

TWO_CORES = 4e11


@pytest.fixture
def plan_at(tiny_bert, tmp_path_factory, monkeypatch):
    """Plans a run at a given speed, with presets that have their real sizes but no weights to download."""
    sizes = {"minilm": (384, 6), "e5-small": (384, 12), "multilingual": (384, 12)}
    tiny = starting_spec(str(tiny_bert), None)

    def spec_of(name, _):
        preset = next(preset for preset, checkpoint in presets().items() if checkpoint == name)
        width, layers = sizes.get(preset, (768, 12))
        architecture = tiny.architecture.model_copy(
            update={"hidden_size": width, "num_hidden_layers": layers}
        )
        return tiny.replace(backbone=name, architecture=architecture)

    for module in ("start", "plan"):
        monkeypatch.setattr(f"sloth.models.planning.{module}.starting_spec", spec_of)
    monkeypatch.setattr("sloth.models.planning.start.locate", lambda _: tiny_bert)
    monkeypatch.setattr("sloth.models.planning.start.not_english", lambda *_: None)

    def make(speed, rows, *keys, earlier=None):
        monkeypatch.setattr("sloth.models.planning.plan.machine_speed", lambda _: speed)
        splits = {"train": rows[200:], "dev": rows[:200]}
        return read_and_plan(compose_settings(["dataset=file", *keys]), splits, earlier=earlier)

    return make


def scored_pairs(count):
    texts = [row["text"] for row in keyword_rows(2 * count, words=10)]
    return [(texts[2 * row], texts[2 * row + 1], row % 50 / 10) for row in range(count)]


def chosen(made):
    settings = made.settings
    return settings.presets["backbone"], settings.model.name, settings.backbone.top_layers


def test_more_time_buys_a_better_model_and_more_of_its_layers(plan_at):
    pairs = scored_pairs(3400)
    plans = [
        plan_at(TWO_CORES, pairs, "dataset.symmetric=true", f"budget={time}") for time in ("1m", "3m", "1h")
    ]
    assert list(map(chosen, plans)) == [
        ("minilm", "sbert", 6),
        ("mpnet", "sbert", 6),
        ("roberta-base", "cross", 12),
    ]
    assert plans[-1].settings.pairs.swap and plans[-1].settings.trainer.max_epochs == 4


@pytest.mark.parametrize("key", ["model=cross", "backbone=minilm", "reg=smart", "optim.lr=1e-4"])
def test_a_budget_leaves_a_named_model_all_its_layers(plan_at, key):
    made = plan_at(TWO_CORES, keyword_rows(600), "budget=1h", key)
    assert made.settings.backbone.top_layers is None


def test_a_budget_with_room_for_the_default_run_on_long_texts_keeps_its_backbone(plan_at):
    rows = keyword_rows(800, words=800)
    default = plan_at(TWO_CORES, rows)
    seconds = default.cost.seconds(default.settings.trainer.max_epochs)
    assert chosen(plan_at(TWO_CORES, rows, f"budget={seconds:.0f}s"))[0] == chosen(default)[0] == "e5-small"


def test_a_resumed_run_keeps_what_its_budget_chose_on_a_faster_machine(plan_at):
    rows = keyword_rows(1000, words=20)
    first = plan_at(TWO_CORES, rows, "budget=60s")
    assert chosen(first)[0] == "e5-base" and first.settings.caches_frozen_layers
    assert chosen(plan_at(10 * TWO_CORES, rows, "budget=60s")) != chosen(first)

    earlier = first.settings.as_dict() | {"provenance": {"plan": PLAN_VERSION}}
    resumed = plan_at(10 * TWO_CORES, rows, "budget=60s", earlier=earlier)
    assert resumed.settings.recipe() == first.settings.recipe()


def test_the_estimate_follows_the_layers_that_run(plan_at):
    def epoch(*keys):
        made = plan_at(TWO_CORES, keyword_rows(1400, words=40), "backbone=bert-base", *keys)
        return made.cost.seconds(3) - made.cost.seconds(2)

    every_layer = epoch()
    assert epoch("backbone.top_layers=4") == pytest.approx(every_layer / 3, rel=0.1)
    assert 0.5 < epoch("backbone.top_layers=4", "backbone.frozen_dropout=true") / every_layer < 0.6
    assert epoch("backbone.freeze=true") < every_layer / 100


def test_the_estimate_counts_the_trees_of_a_wide_table(plan_at):
    draw = random.Random(0)
    rows = [row | {f"x{column}": draw.random() for column in range(60)} for row in keyword_rows(1200)]
    fields = ",".join(f"x{column}" for column in range(60))
    wide = plan_at(TWO_CORES, rows, "dataset.text=text", f"dataset.fields=[{fields}]")
    assert wide.cost.baseline_seconds > 3 * plan_at(TWO_CORES, keyword_rows(1200)).cost.baseline_seconds


def test_the_estimate_counts_the_rows_that_joint_sampling_repeats(quick):
    def cost(sampling):
        settings = compose_settings([*quick, "dataset.limit=null", f"dataset.sampling={sampling}"])
        datasets = read_datasets(settings.dataset, {}, True)
        datasets[0] = replace(datasets[0], train=datasets[0].train.take(range(8)))
        return plan(settings, datasets, choose_start(settings, datasets, None, 1e8)).cost

    assert cost("proportional").trained_share == pytest.approx(1)
    assert cost("joint").trained_share > 1.1 and cost("joint").steps < cost("proportional").steps
